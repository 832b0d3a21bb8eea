"""A Debian machine under QEMU, as the one node of a stack that the real `lodger` commands work on."""

import hashlib
import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from functools import cache

from jobs.loopback import Loopback, finish, until
from lodger.model import clouds
from lodger.model.record import COMPONENT_TYPES, ClusterRecord, NodeRecord
from lodger.settings.layers import merge
from support.common import AZURE, GCP, ROOT, plan_of

IMAGE = ROOT / ".tools" / "boot"
GB = 1 << 30
USER = "ubuntu"
#: A minute is the least that `auto_stop` takes. The rest is for two passes of the script.
PAST_A_MINUTE = 85
_QEMU = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-m", "1024", "-kernel", IMAGE / "vmlinuz"]
#: The kernel has NVMe and ext4 built in, so it needs no initrd.
_KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off no_timer_check cryptomgr.notests "
    "systemd.journald.forward_to_console=1"
)
_BOOTED = "Reached target cloud-init.target"
_KVM, _TCG = ["-accel", "kvm", "-cpu", "host"], ["-accel", "tcg"]


@cache
def _accelerator():
    """A /dev/kvm that opens may still run nothing. With one that works, a kernel with no root panics at once."""
    with suppress(subprocess.SubprocessError):
        command = [*_QEMU, *_KVM, "-no-reboot", "-serial", "stdio", "-append", "console=ttyS0 panic=-1"]
        if b"Unable to mount root" in subprocess.run(command, input=b"", capture_output=True, timeout=5).stdout:
            return _KVM
    return _TCG


def content_of(file):
    """A digest of a sparse file."""
    digest, end = hashlib.sha256(), 0
    with file.open("rb", buffering=0) as data, suppress(OSError):
        while True:
            start = data.seek(end, os.SEEK_DATA)
            end = data.seek(start, os.SEEK_HOLE)
            digest.update(b"%d" % start + os.pread(data.fileno(), end - start, start))
    return digest.hexdigest()


class Guest:
    def __init__(self, folder, cloud):
        self.folder, self.cloud, self.client = folder, cloud, Loopback(folder)
        self.public_key = self.client.key.with_suffix(".pub").read_text().strip()
        self.process, self.drives, self.generation = None, {}, 0
        self.booted_with = ""

    def up(self, **changes):
        """Does to the metadata, the state and the stack file what `pulumi up` would."""
        name = self.cloud.name
        config = merge({"azure": AZURE, "gcp": GCP}[name], {"ssh": {"public_key": self.public_key, "user": USER}})
        self.config = merge(config, changes)
        self.cloud.change(self.config, self.booted_with)
        stack = {"config": {"lodger:cluster": self.config}}
        (self.client.project / "Pulumi.dev.yaml").write_text(json.dumps(stack))
        self._write_state()

    def _write_state(self):
        name, spec = self.cloud.name, plan_of(self.config).spec
        facts = {"machine": "any", "gpus": 0, "private_ip": "127.0.0.1", "id": "vm", "uid": str(self.generation)}
        record = ClusterRecord(
            name="dev", cloud=name, head="main", user=USER, project="my-project", zone="us-central1-a",
            nodes=[NodeRecord(name="vm", pool="main", index=0, **facts)],
            node_script=spec.node_script, auto_stop=spec.auto_stop.rules,
        )  # fmt: skip
        type_ = COMPONENT_TYPES[name]
        resources = [
            {"type": "pulumi:pulumi:Stack", "urn": "urn:pulumi:dev::lodger::pulumi:pulumi:Stack::lodger-dev"},
            {
                "type": type_,
                "urn": f"urn:pulumi:dev::lodger::{type_}::dev",
                "outputs": {"cluster": record.model_dump()},
            },
            {
                "type": clouds.deployed(name).VM_TYPE,
                "urn": f"urn:pulumi:dev::lodger::{type_}${clouds.deployed(name).VM_TYPE}::dev-main-0",
                "id": "vm",
                "inputs": self.cloud.inputs,
                "outputs": {},
            },
        ]
        (self.folder / "state.json").write_text(json.dumps({"deployment": {"resources": resources}}))

    def create(self, *, has_boot_data=True):
        """Starts on a fresh boot disk, with the other disks as they are."""
        self.stop()
        self.generation += 1
        self._write_state()
        subprocess.run(["cp", "--sparse=always", IMAGE / "disk", self.folder / "boot"], check=True)
        instance = {"instance-id": f"vm-{self.generation}", "local-hostname": "node", "public-keys": [self.public_key]}
        self._put("/etc/default/lodger-upkeep", f"LODGER_METADATA={self.cloud.address}\n")
        self._put("/var/lib/cloud/seed/nocloud/meta-data", json.dumps(instance))
        self.booted_with = self.cloud.boot_data if has_boot_data else ""
        self._put("/var/lib/cloud/seed/nocloud/user-data", self.booted_with)
        self.start()

    def _put(self, path, text):
        (self.folder / "file").write_text(text)
        for request in (f"write file {path}", f"cat {path}"):
            done = subprocess.run(["debugfs", "-w", "-R", request, "boot"], cwd=self.folder, capture_output=True)
        # Its exit status tells nothing.
        assert done.stdout.decode() == text, done.stderr

    def start(self):
        (self.folder / "console").write_text("")
        options = [
            *("-append", _KERNEL_OPTIONS, "-serial", "file:console", "-qmp", "unix:monitor,server=on,wait=off"),
            *("-drive", "file=boot,format=raw,if=none,id=boot,cache=unsafe", "-device", "nvme,drive=boot,serial=boot"),
            *("-nic", f"user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:127.0.0.1:{self.client.port}-:22"),
            # As on Azure, the guest is not told that a disk has grown.
            *("-device", "virtio-scsi-pci,param_change=off"),
        ]
        for name, device in self.drives.items():
            options += ["-blockdev", json.dumps(self._backend(name)), "-device", json.dumps(device)]
        command = [*_QEMU, *_accelerator(), *options]
        self.process = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.DEVNULL, start_new_session=True)
        until(lambda: not self.is_on or _BOOTED in self.console, "the guest boots", 600, pause=1)
        assert self.is_on

    def reboot(self):
        self.login("sudo systemctl poweroff").wait()
        self.process.wait(180)
        self.start()

    def press_power_button(self):
        """As a cloud does when it stops, deletes or evicts a node."""
        self._monitor("system_powerdown", {})
        self.process.wait(300)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def is_on(self):
        return self.process is not None and self.process.poll() is None

    @property
    def console(self):
        return (self.folder / "console").read_text(errors="replace")

    def new_disk(self, name, gb, data=b"", at=0):
        with (self.folder / name).open("wb") as file:
            file.truncate(gb * GB)
            file.seek(at)
            file.write(data)
        return self.folder / name

    def attach(self, name, **device):
        self.drives[name] = {"id": name, "drive": name, **(device or self.cloud.drive(name))}
        if self.is_on:
            self._monitor("blockdev-add", self._backend(name))
            self._monitor("device_add", self.drives[name])

    def detach(self, name):
        del self.drives[name]
        self._monitor("device_del", {"id": name})
        until(lambda: name not in str(self._monitor("query-block", {})), "the disk is gone")
        self._monitor("blockdev-del", {"node-name": name})

    def grow(self, name, gb):
        self._monitor("block_resize", {"node-name": name, "size": gb * GB})

    def _backend(self, name):
        return {"driver": "file", "node-name": name, "filename": name, "cache": {"no-flush": True}}

    def _monitor(self, command, arguments):
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(str(self.folder / "monitor"))
            answers = (each for each in map(json.loads, link.makefile()) if each.keys() & {"return", "error"})
            for request in ({"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}):
                link.sendall(json.dumps(request).encode())
                answer = next(answers)
                assert "return" in answer, answer
        return answer["return"]

    def login(self, command, key=None):
        options = ["BatchMode=yes", "IdentityAgent=none", "IdentitiesOnly=yes", "ConnectTimeout=30", "LogLevel=ERROR"]
        options += ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "KexAlgorithms=curve25519-sha256"]
        ssh = ["ssh", "-F", "none", "-i", key or self.client.key, "-p", str(self.client.port)]
        return self.client.spawn(*ssh, *(f"-o{each}" for each in options), f"{USER}@127.0.0.1", command)

    def admits(self, key, command="true"):
        return self.login(command, key).wait() == 0

    def sh(self, command):
        return finish(self.login(f"set -e; {command}")).stdout.strip()

    def lodger(self, command, *arguments, status=0):
        return self.client.lodger(command, "dev", *arguments, status=status)

    def status(self, status=0):
        done = self.lodger("status", "--json", status=status)
        return json.loads(done.stdout), " ".join(done.stderr.split())

    def settle(self):
        """Waits, without a login, until the node script has made a whole pass that began after now."""
        wanted = self.cloud.reads + 2
        until(lambda: self.cloud.reads >= wanted, "the node script makes a pass", 180)

    def problems(self):
        self.settle()
        return json.loads(self.sh("lodger-upkeep"))["problems"]

    def stays_on(self, seconds):
        time.sleep(seconds)
        return self.is_on and "Stopping, because" not in self.console
