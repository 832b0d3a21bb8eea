"""Sets the node up from its settings: data disks, scratch space, extra SSH keys and the GPU driver's packages."""

import os
import pwd
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Collection, Dict, Iterator, List, Sequence

from lodger.node.upkeep.system import UnmetError, account, run

#: For each mounted path, this holds its setting's name and the size that its filesystem was last grown to.
Mounted = Dict[str, Dict[str, Any]]

_GB = 1 << 30
_BYTES_LOOKED_AT = 16 << 20
_SCRATCH = "lodger-scratch"
_NO_SIGNATURE = 2
_FILE = ".ssh/authorized_keys2"
_MARK = b" lodger-extra-key"
_NVIDIA = "0x10de"
#: The kernel is held too, since the modules for a new one need the new libraries. An upgrade by hand still works.
_RULE = r"""// Written by Lodger's node script.
Unattended-Upgrade::Package-Blacklist { ".*nvidia"; "cuda"; "libcuda"; "libnccl"; "libxnvctrl"; "linux-"; };
"""
RULE_FILE = "etc/apt/apt.conf.d/52lodger-nvidia"


def release_others(wanted: Collection[Dict[str, Any]], mounted: Mounted) -> None:
    names = {each["path"]: each["name"] for each in wanted}
    for path in [path for path, facts in mounted.items() if names.get(path) != facts["name"]]:
        _release(path, mounted)


def keep_data_disk(disk: Dict[str, Any], user: str, mounted: Mounted) -> None:
    found = _devices(disk["devices"])
    if len(found) != 1:
        raise UnmetError("is not attached. If that lasts, run pulumi up.")
    device, size = found[0], disk["gb"] * _GB
    rescan = _in_sysfs(device) / "device" / "rescan"
    if _size(device) < size and rescan.exists():
        rescan.write_text("1")
    signature = _signature(device)
    if not signature:
        # Another size means another disk, and data need not have a signature.
        if _size(device) != size or not _has_only_zeros(device):
            raise UnmetError(f"{device} has no filesystem, but is not the blank disk that the stack made.")
        _format(device)
    elif signature.get("USAGE") != "filesystem":
        kind = signature.get("TYPE", "a partition table")
        raise UnmetError(f"{device} holds {kind}, so it is left alone. Mount what is in it yourself.")
    _mount(device, disk, user, mounted)
    _grow(device, disk["path"], signature.get("TYPE", "ext4"), mounted)
    if _size(device) < size:
        raise UnmetError(f"{device} is still smaller than {disk['gb']} GB. If that lasts, run pulumi up.")


def keep_scratch(scratch: Dict[str, Any], user: str, mounted: Mounted) -> None:
    members = _devices(scratch["devices"])
    if not members:
        raise UnmetError("this machine has no local NVMe disk.")
    device = members[0] if len(members) == 1 else _array_of(members)
    signature = _signature(device)
    if not signature:
        _format(device, "-L", _SCRATCH)
    elif signature.get("LABEL") != _SCRATCH:
        raise UnmetError(f"{device} holds something else, so it is left alone. To erase it: wipefs --all {device}")
    _mount(device, scratch, user, mounted)


def _array_of(members: List[str]) -> str:
    for member in members:
        signature = _signature(member)
        if signature and not signature.get("LABEL", "").endswith(_SCRATCH):
            raise UnmetError(f"{member} holds something else, so it is left alone. To erase it: wipefs --all {member}")
    # After a reboot, the kernel has put the array together again.
    for holder in (_in_sysfs(members[0]) / "holders").iterdir():
        if _size(f"/dev/{holder.name}"):
            return f"/dev/{holder.name}"
        raise UnmetError(f"/dev/{holder.name} lacks a disk. To make it anew: mdadm --stop /dev/{holder.name}")
    array = f"/dev/md/{_SCRATCH}"
    run("mdadm", "--create", array, "--run", "--level=0", "--homehost=any", f"--raid-devices={len(members)}", *members)
    _format(array, "-L", _SCRATCH)
    return os.path.realpath(array)


def _devices(patterns: List[str]) -> List[str]:
    links = (link for pattern in patterns for link in Path("/").glob(pattern.lstrip("/")))
    devices = {str(link.resolve()) for link in links if link.is_block_device()}
    return sorted(device for device in devices if not (_in_sysfs(device) / "partition").exists())


def _in_sysfs(device: str) -> Path:
    return Path("/sys/class/block", Path(device).name)


def _size(device: str) -> int:
    return int((_in_sysfs(device) / "size").read_text()) * 512


def _signature(device: str) -> Dict[str, str]:
    lines = run("blkid", "--probe", "--output", "export", device, also_fine=_NO_SIGNATURE).splitlines()
    found = {key: value for key, _, value in (line.partition("=") for line in lines)}
    return found if found.keys() & {"TYPE", "PTTYPE"} else {}


def _has_only_zeros(device: str) -> bool:
    """Reads both ends. This also tells a device that cannot be read from a blank one, which blkid does not."""
    with Path(device).open("rb") as file:
        start = file.read(_BYTES_LOOKED_AT)
        file.seek(-_BYTES_LOOKED_AT, os.SEEK_END)
        return start == file.read() == bytes(_BYTES_LOOKED_AT)


def _format(device: str, *options: str) -> None:
    run("mkfs.ext4", "-q", "-m", "0", "-E", "nodiscard", *options, device)


def _mount(device: str, setting: Dict[str, Any], user: str, mounted: Mounted) -> None:
    # Asked first: a path in a home that is yet to be made would leave that home to root.
    owner, path = account(user), setting["path"]
    folder = Path(path)
    # Not by the folder's device number, which btrfs makes up.
    if device not in run("findmnt", "--nofsroot", "-no", "SOURCE", "--mountpoint", path, also_fine=1).split():
        if path in mounted:
            _release(path, mounted)
        # Those in a home are the user's. The last is root's, so that nothing is written there without the disk.
        for parent in (each for each in reversed(folder.parents) if not each.exists()):
            parent.mkdir()
            os.chown(parent, parent.parent.stat().st_uid, parent.parent.stat().st_gid)
        folder.mkdir(exist_ok=True)
        if os.path.ismount(path) or any(folder.iterdir()):
            raise UnmetError(f"{path} holds files, which a mount would hide. Move them away, or choose another path.")
        run("mount", device, path)
    mounted.setdefault(path, {"name": setting["name"]})
    if folder.stat().st_uid == 0 and all(each.name == "lost+found" for each in folder.iterdir()):
        os.chown(path, owner.pw_uid, owner.pw_gid)


def _release(path: str, mounted: Mounted) -> None:
    # Lazily, so that a job keeps the files that it has open.
    with suppress(UnmetError):
        run("umount", "--lazy", path)
    del mounted[path]


def _grow(device: str, path: str, filesystem: str, mounted: Mounted) -> None:
    size = _size(device)
    if mounted[path].get("size") != size:
        commands = {"xfs": ("xfs_growfs", path), "btrfs": ("btrfs", "filesystem", "resize", "max", path)}
        if filesystem in commands or filesystem.startswith("ext"):
            run(*commands.get(filesystem, ("resize2fs", device)))
        mounted[path]["size"] = size


def keep_keys(user: str, keys: Sequence[str]) -> None:
    owner = account(user) if keys else None
    # With the last key, the user's name may have left the settings.
    for other in pwd.getpwall():
        if Path(other.pw_dir, _FILE).is_file() and not (owner and other.pw_dir == owner.pw_dir):
            _write(other, ())
    if owner:
        _write(owner, keys)
        if _FILE not in _sshd_config(user):
            raise UnmetError(f"sshd does not read {_FILE}. Add it to AuthorizedKeysFile in /etc/ssh/sshd_config.")


def _sshd_config(user: str) -> str:
    command = ("sshd", "-T", "-C", f"user={user},host=,addr=")
    try:
        return run(*command)
    except UnmetError:
        # It needs this folder, which systemd keeps only while sshd runs. Ubuntu starts that at the first login.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        return run(*command)


def _write(owner: pwd.struct_passwd, keys: Sequence[str]) -> None:
    file = Path(owner.pw_dir, _FILE)
    before = file.read_bytes().splitlines() if file.is_file() else []
    lines = [line for line in before if not line.endswith(_MARK)] + [key.encode() + _MARK for key in keys]
    if lines != before:
        with _acting_as(owner):
            file.parent.mkdir(mode=0o700, exist_ok=True)
            draft = file.with_suffix(".new")
            draft.write_bytes(b"".join(line + b"\n" for line in lines))
            draft.chmod(0o600)
            draft.replace(file)


@contextmanager
def _acting_as(owner: pwd.struct_passwd) -> Iterator[None]:
    """A link in the user's folder must not lead root anywhere."""
    user, group = os.geteuid(), os.getegid()
    os.setegid(owner.pw_gid)
    os.seteuid(owner.pw_uid)
    try:
        yield
    finally:
        os.seteuid(user)
        os.setegid(group)


def hold_drivers(root: Path = Path("/")) -> None:
    file = root / RULE_FILE
    vendors = (each.read_text().strip() for each in root.glob("sys/bus/pci/devices/*/vendor"))
    if not file.exists() and file.parent.is_dir() and _NVIDIA in vendors:
        file.write_text(_RULE)
