"""Looks at the node, and readies it for a copy and for a job that outlives the login.

A link that a copy made is the next copy's to change, and any other link is the node's own. A record tells them apart.
"""

import json
import os
import pwd
import resource
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Dict, Optional, Set

from lodger.node.background import home, succeeds

#: The kernel lists AMD's GPUs beside the CPUs, whose id is 0.
_PROBE = r"""
PATH=$PATH:/usr/sbin
command -v nvidia-smi >/dev/null || PATH=$PATH:$(. /etc/profile >/dev/null; echo "$PATH")
echo "boot=$(cloud-init status | sed -n 's/^status: //p')"
nvidia=$(timeout 30 nvidia-smi -L | grep -c '^GPU ')
amd=$(cat /sys/class/kfd/kfd/topology/nodes/*/gpu_id | grep -cv '^0$')
echo "gpus=$((nvidia + amd))"
read -r _ card _ < <(ip -o -4 address show to "$1")
echo "card=$card"
echo "script=$(lodger-upkeep)"
"""
#: These are the device ids of v5p, v6e and TPU7x. A TPU7x chip is two functions of one device.
_PROBE_TPU = r"""
chips=$(grep -lE '^pci:v00001AE0d000000(62|6F|76)' "$2"/*/modalias | sed 's,\.[0-7]/modalias$,,' | sort -u | wc -l)
echo "tpu_chips=$chips"
number=http://metadata.google.internal/computeMetadata/v1/instance/attributes/agent-worker-number
[[ $3 ]] && echo "tpu_worker=$(curl -fs --noproxy '*' --max-time 10 -H 'Metadata-Flavor: Google' "$number")"
"""
PCI_DEVICES = "/sys/bus/pci/devices"
#: More would slow down the programs that walk over every possible descriptor.
OPEN_FILES = 1 << 20
_FEW_OPEN_FILES = 1 << 16
#: With less room than this, a disk counts as full.
_FEW_BYTES, _FEW_FILES = 1 << 20, 16
_NO_LINGER = (
    "systemd will delete this user's shared memory at logout, which crashes PyTorch's data loaders. "
    "An administrator prevents that with: loginctl enable-linger {}"
)
FOLDER, LINK, FILE, MOUNT = "folder", "link", "file", "mount"
_RECORD = "copied-links.json"


def probe(address: str, tpu_hosts: int = 0) -> Dict[str, str]:
    """Returns cloud-init's status, the GPUs or TPU, the network card with `address`, and the node script's report."""
    script = _PROBE + _PROBE_TPU if tpu_hosts else _PROBE
    done = subprocess.run(
        ["bash", "-c", script, "probe", address, PCI_DEVICES, "slice" if tpu_hosts > 1 else ""],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    return {key: value for key, _, value in (line.partition("=") for line in os.fsdecode(done.stdout).splitlines())}


def is_disk_full() -> bool:
    """Looks at the disk that holds the home folder, as this user finds it."""
    disk = os.statvfs(Path.home())
    return disk.f_bavail * disk.f_frsize < _FEW_BYTES or (disk.f_files > 0 and disk.f_favail < _FEW_FILES)


def keep_shared_memory() -> Optional[str]:
    """logind removes the shared memory of a user with no login, unless the user lingers. Returns a warning."""
    user = pwd.getpwuid(os.getuid()).pw_name
    if not Path("/run/systemd/system").is_dir() or Path("/var/lib/systemd/linger", user).exists():
        return None
    command = ["loginctl", "--no-ask-password", "enable-linger", user]
    if not shutil.which("loginctl") or succeeds(command) or succeeds(["sudo", "-n", *command]):
        return None
    return _NO_LINGER.format(user)


def raise_hard_limits() -> None:
    """Raises a login's hard limits where they are too low and sudo allows it. supervise.sh raises the soft ones."""
    wanted = []
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < _FEW_OPEN_FILES:
        wanted.append(f"--nofile=:{OPEN_FILES}")
    # RDMA pins the memory that it sends from.
    if Path("/dev/infiniband").exists() and resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] != resource.RLIM_INFINITY:
        wanted.append("--memlock=:unlimited")
    if wanted:
        succeeds(["sudo", "-n", "prlimit", f"--pid={os.getpid()}", *wanted])


def raise_own_limit() -> None:
    """The first node has a link to each of the others."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, OPEN_FILES), hard))


def in_the_way(target: str, kinds: Dict[str, str], links: Dict[str, str], mounted: Set[str]) -> Dict[str, str]:
    """Returns what a copy would delete or write through, with its kind. `kinds` lists each folder before its files."""
    found: Dict[str, str] = {}
    entered, folder, copied = {""}, Path(target).expanduser(), _copied_links()
    for name, kind in kinds.items():
        with suppress(OSError):
            if name.rpartition("/")[0] in entered:
                path = folder / name
                mode = path.lstat().st_mode
                own = FOLDER if stat.S_ISDIR(mode) else LINK if stat.S_ISLNK(mode) else FILE
                if own == FOLDER and mounted and os.path.realpath(path) in mounted:
                    found[name] = MOUNT
                elif own == LINK:
                    if os.readlink(str(path)) not in (links.get(name), copied.get(str(path))):
                        found[name] = LINK
                elif own != kind:
                    found[name] = own
                elif own == FOLDER:
                    entered.add(name)
    return found


def note_links(target: str, links: Dict[str, str]) -> None:
    """Records those of `links` that a copy has just made."""
    folder, before = Path(target).expanduser(), _copied_links()
    known = {**before, **{str(folder / name): to for name, to in links.items()}}
    present = {path: to for path, to in known.items() if Path(path).is_symlink() and os.readlink(path) == to}
    # Without the record, as on a full disk, a link only passes for the node's own.
    with suppress(OSError):
        if present != before:
            home().mkdir(exist_ok=True)
            draft = home() / f"{_RECORD}.{os.getpid()}"
            draft.write_text(json.dumps(present))
            draft.replace(home() / _RECORD)


def _copied_links() -> Dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads((home() / _RECORD).read_text()))
    return {}
