"""What the stand-in knows of machine types. It shares nothing with Lodger's own table, which it checks."""

_ARM = ("a4x-", "c4a-", "n4a-", "t2a-")
_BUILT_IN_GPUS = ("a2-", "a3-", "a4-", "a4x-", "g2-", "g4-")
_SCSI = ("a2-", "c2-", "c2d-", "custom-", "e2-", "f1-", "g1-", "g2-", "m1-", "m2-", "n1-", "n2-", "n2d-", "t2d-")
_ALWAYS_LOCAL_SSD = ("a2-ultragpu-", "a3-", "a4-", "a4x-", "z3-")


def has_built_in_gpus(machine_type: str) -> bool:
    return machine_type.startswith(_BUILT_IN_GPUS)


def has_local_ssd(machine_type: str) -> bool:
    return not machine_type.endswith("-nolssd") and (
        machine_type.startswith(_ALWAYS_LOCAL_SSD) or "lssd" in machine_type
    )


def can_resize(old: str, new: str) -> bool:
    """An instance keeps its processor architecture and its disk interface, and neither gains nor loses GPUs."""
    return all(old.startswith(series) == new.startswith(series) for series in (_ARM, _SCSI, _BUILT_IN_GPUS))
