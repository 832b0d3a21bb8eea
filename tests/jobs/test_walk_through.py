"""Follows docs/walk-through.md. Its commands, files and excerpts are read from the page, and each is used once."""

import json
import re
import sys
import sysconfig
from base64 import b64decode
from importlib import metadata
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

from jobs.guest_account import DISK, GROUP, contributor
from jobs.loopback import finish, until, write
from jobs.services import ENDPOINTS, MIRRORS
from lodger.sandbox import services as endpoints
from lodger.sandbox.azure.kinds import ASSIGNMENT, SCHEDULE, VM
from support.common import ROOT

pytestmark = pytest.mark.tasks
#: Holds train.py after its second epoch, so that the eviction finds it there however slow the other steps are.
_HOLD = """
import os, sys, time

def sleep(seconds, real=time.sleep):
    real(3600 if os.path.exists(os.path.expanduser("~/checkpoints/epoch-002.json")) else seconds)

if getattr(sys, "orig_argv", [])[1:] == ["train.py"]:
    time.sleep = sleep
"""


class Reader:
    """Goes down the page in one shell, with Azurite's account in place of `myaccount`, and says yes when asked."""

    def __init__(self, loopback, variables):
        self.loopback, self.variables = loopback, variables
        page = (ROOT / "docs" / "walk-through.md").read_text().replace("myaccount", "acct")
        self.blocks = re.findall(r"(?:Save this as `(.+?)`.*?)?^```(\w+)\n(.*?)^```", page, re.S | re.M)
        self.exports = loopback.folder / "exports"
        self.open_terminal()

    def open_terminal(self):
        self.exports.write_text("")

    def _next(self, kind):
        name, found, text = self.blocks.pop(0)
        assert found == kind, text
        return name, text

    def save(self, kind):
        name, text = self._next(kind)
        (self.loopback.project / name).write_text(text)
        return self.loopback.project / name

    def run_block(self, status=0):
        """Returns each line's result. `status` is that of the last."""
        *first, last = self._next("sh")[1].splitlines()
        return [*map(self.run, first), self.run(last, status)]

    def run(self, line, status=0):
        script = f'. "$0"; trap \'export -p >"$0"\' EXIT; {{ {line}; }} <<<y'
        return finish(self.loopback.spawn("bash", "-c", script, self.exports, **self.variables), status)

    def sees_excerpt_in(self, output):
        for line in self._next("text")[1].splitlines():
            assert re.search("^" + ".*".join(map(re.escape, line.split(" ... "))), output, re.M), output


@pytest.fixture
def offline_pip(loopback):
    """Builds the wheel, and returns the variables with which pip finds its locked dependencies already installed."""
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", loopback.home / "Downloads", ROOT]
    finish(loopback.spawn(*build))
    packages, ours = loopback.folder / "packages", {Path(file).parts[0] for file in metadata.files("lodger")}
    packages.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name not in ours:
            (packages / entry.name).symlink_to(entry)
    return {"PYTHONPATH": str(packages), "PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def test_a_contributor_trains_overnight_on_a_spot_gpu_and_tears_down(loopback, network, services, offline_pip):
    with contributor(loopback, network, services, PYTHONPATH="/mnt/hold") as (world, node, variables):
        write(node.folder, {"hold/sitecustomize.py": _HOLD})
        (loopback.home / ".ssh" / "id_ed25519.pub").write_text(Path(f"{loopback.key}.pub").read_text())
        loopback.program("python3", f'exec {sys.executable} "$@"')
        del variables["PULUMI_PYTHON_CMD"]
        reader, store = Reader(loopback, variables | offline_pip), world.store

        def checkpoints():
            return sorted(services.rclone("lsf", "--include=epoch-*", "azure:checkpoints").split())

        reader.run_block()
        installed = reader.run("python -c 'import lodger; print(lodger.__file__)'").stdout
        assert Path(installed).is_relative_to(loopback.project / ".venv")
        group = world.azure().group_id(GROUP)
        world.azure().seed(f"{group}/providers/Microsoft.Storage/storageAccounts/acct")
        there_before = set(store.records)
        with reader.save("yml").open("a") as file:
            yaml.safe_dump({"mirrors": MIRRORS, "buckets": {"endpoints": {"azure": ENDPOINTS["azure"]}}}, file)
        reader.save("py")

        # The evening.
        (launched,) = reader.run_block()
        before_yes = launched.stderr.partition("Go on?")[0]
        assert "an hour" in before_yes
        assert "needs 24 regional spot vCPUs" in before_yes
        assert "warning" not in launched.stderr
        made = sorted(call.type.rpartition(":")[2] for call in store.calls if call.is_write)
        assert made == [
            *("Disk", "GlobalSchedule", "NetworkInterface", "NetworkSecurityGroup", "PublicIPAddress"),
            *("VirtualMachine", "VirtualNetwork"),
        ]
        (vm,), (schedule,) = store.of_type(VM), store.of_type(SCHEDULE)
        assert (vm.inputs["priority"], vm.inputs["evictionPolicy"]) == ("Spot", "Deallocate")
        assert [disk["path"] for disk in json.loads(b64decode(vm.inputs["userData"]))["disks"]] == [DISK]
        assert schedule.inputs["dailyRecurrence"] == {"time": "0600"}
        (status,) = reader.run_block()
        reader.sees_excerpt_in(status.stdout)
        assert f"Job {launched.stdout.strip()} has been running" in status.stdout

        # The eviction.
        until(lambda: "epoch-002.json" in checkpoints(), "the checkpoint arrives", 240, pause=0.5)
        with world.lock:
            world.evict("gpu-0")
        node.stop()
        (node.folder / "hold" / "sitecustomize.py").unlink()
        calls = len(store.calls)
        (resumed,) = reader.run_block()
        assert not [call for call in store.calls[calls:] if call.is_write]
        assert "gpu-0 | starting after epoch 2\n" in resumed.stdout
        assert re.findall(r"epoch (\d+):", resumed.stdout) == [str(epoch) for epoch in range(3, 11)]

        # 06:00, and the morning.
        with world.lock:
            store.get(schedule.inputs["targetResourceId"]).state["powerState"] = "deallocated"
        node.stop()
        reader.open_terminal()
        reader.sees_excerpt_in(reader.run_block(status=1)[-1].stdout)
        reader.run_block()
        assert json.loads((loopback.project / "model.json").read_text()) == [10, pytest.approx(3, abs=1e-3)]
        assert "which bills again, run: lodger start ft" in reader.run("lodger logs ft", status=1).stderr
        with patch.object(endpoints, "OWN_ADDRESS", "203.0.113.99"):
            _, jobs, logs = reader.run_block()
        (rules,) = store.of_type("azure-native:network:NetworkSecurityGroup")
        assert "203.0.113.99/32" in json.dumps(rules.inputs)
        assert re.findall(r"lost|succeeded", jobs.stdout) == ["lost", "succeeded"]
        reader.sees_excerpt_in(logs.stdout)
        assert logs.stdout == resumed.stdout

        reader.sees_excerpt_in(reader.run_block()[-1].stderr)
        assert set(store.records) == there_before
        assert checkpoints() == [f"epoch-{epoch:03}.json" for epoch in range(1, 11)]
        assert not [call for call in store.calls if call.type == ASSIGNMENT or (call.is_write and call.refused)]
        assert reader.blocks == []
