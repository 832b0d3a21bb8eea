"""What keeps a stored stack's instances and groups from being replaced by an upgrade."""

from collections.abc import Sequence


def later_attempt(attempt: int) -> int | None:
    """None for the first, which is in no hash."""
    return None if attempt == 1 else attempt


def keys_as_deployed(lines: Sequence[str], deployed: str) -> str:
    """Deployed nodes may have been given an SSH certificate too, which admits nobody, and is in their hash."""
    is_same = list(lines) == [line for line in deployed.splitlines() if "-cert-" not in line]
    return deployed if lines and is_same else "\n".join(lines)
