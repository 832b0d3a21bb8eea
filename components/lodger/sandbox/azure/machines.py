"""What the stand-in knows of VM sizes. It shares nothing with Lodger's own table, which it checks."""

import re

_ARM = re.compile(r"standard_[a-z]+\d+[a-z]*p[a-z]*_v\d+|.*_gb\d00_.*")
_NVME_ONLY = re.compile(r".*_v[6-9]")


def can_resize(old: str, new: str) -> bool:
    """A VM keeps its processor architecture and its disk controller."""
    return all(bool(kind.fullmatch(old.lower())) == bool(kind.fullmatch(new.lower())) for kind in (_ARM, _NVME_ONLY))
