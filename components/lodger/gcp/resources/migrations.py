"""What keeps a stored stack's instances and groups from being replaced by an upgrade or by a larger boot disk.

The provider plans any change of a boot disk's size as an update, GCP refuses to shrink one, and a program cannot see
the old size. So each node carries marks of its size in its metadata, and asks to be replaced when it loses a mark that
only a larger disk would have. The marks are the running sums of the size's binary digits: 300 has 256, 288, 296, 300.
"""

from collections.abc import Sequence

MAX_DISK_GB = 65536
_BITS = [1 << shift for shift in range(MAX_DISK_GB.bit_length())]


def later_attempt(attempt: int) -> int | None:
    """Returns None for the first attempt, which is in no hash."""
    return None if attempt == 1 else attempt


def keys_as_deployed(lines: Sequence[str], deployed: str) -> str:
    """Deployed nodes may have been given an SSH certificate too, which admits nobody, and is in their hash."""
    is_same = list(lines) == [line for line in deployed.splitlines() if "-cert-" not in line]
    return deployed if lines and is_same else "\n".join(lines)


def _mark(size_gb: int) -> str:
    return f"lodger_disk_gb_{size_gb}"


def marks(size_gb: int) -> list[str]:
    return [_mark(size_gb & -bit) for bit in _BITS if size_gb & bit]


def marks_of_larger_disks(size_gb: int) -> list[str]:
    """Every larger disk has one of these, and no other disk has any."""
    return [_mark(size_gb & -bit | bit) for bit in _BITS if not size_gb & bit]
