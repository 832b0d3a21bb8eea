"""The parts of the node script that a booted test machine cannot show."""

import os
import re
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from jobs.loopback import write, write_program
from lodger.node.background import claim
from lodger.node.upkeep import activity, stopping
from lodger.node.upkeep.setup import RULE_FILE, hold_drivers
from lodger.node.upkeep.stopping import next_time
from lodger.node.upkeep.system import UnmetError


@pytest.mark.usefixtures("_own_time_zone")
@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ("2026-07-01T18:59", "2026-07-01T19:00"),
        ("2026-07-01T19:00", "2026-07-02T19:00"),
        ("2026-03-28T20:00", "2026-03-29T19:00"),
        ("2026-10-24T20:00", "2026-10-25T19:00"),
    ],
)
def test_the_daily_time_follows_the_zones_clocks(now, expected):
    def in_paris(text):
        return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("Europe/Paris")).timestamp()

    assert next_time("19:00", "Europe/Paris", in_paris(now)) == in_paris(expected)


def test_only_a_machine_with_an_nvidia_card_holds_the_driver_and_the_kernel(tmp_path):
    rule, vendor = tmp_path / RULE_FILE, tmp_path / "sys/bus/pci/devices/0001:00:00.0/vendor"
    for file in (rule, vendor):
        file.parent.mkdir(parents=True)
    vendor.write_text("0x8086\n")
    hold_drivers(tmp_path)
    assert not rule.exists()

    vendor.write_text("0x10de\n")
    hold_drivers(tmp_path)
    # unattended-upgrades matches each pattern against the start of a package's name.
    patterns = re.findall(r'"(.+?)";', rule.read_text())
    held = ["libnvidia-compute-580", "nvidia-fabricmanager-580", "cuda-drivers", "linux-image-gcp"]
    names = [*held, "openssh-server", "util-linux"]
    assert [name for name in names if any(re.match(pattern, name) for pattern in patterns)] == held


@pytest.mark.usefixtures("_own_time_zone")
def test_the_node_powers_off_when_the_daily_time_comes_and_not_because_it_has_passed(monkeypatch):
    commands = []
    monkeypatch.setattr(stopping, "run", lambda *command: commands.append(command))
    monkeypatch.setattr(activity, "homes", list)
    stopper = stopping.Stopper(None, {})
    for now, expected in (("01T19:30", []), ("02T18:59", []), ("02T19:00", [("systemctl", "poweroff")])):
        monkeypatch.setattr(time, "time", datetime.fromisoformat(f"2026-07-{now}+02:00").timestamp)
        stopper.keep({"at": "19:00", "time_zone": "Europe/Paris"})
        assert commands == expected


def test_an_unknown_time_zone_is_reported_and_the_other_rules_still_hold(monkeypatch):
    commands = []
    monkeypatch.setattr(stopping, "run", lambda *command: commands.append(command))
    monkeypatch.setattr(activity, "homes", list)
    with pytest.raises(UnmetError, match="Install tzdata"):
        stopping.Stopper(None, {}).keep({"at": "19:00", "time_zone": "Mars/Olympus", "after": 0})
    assert commands == [("systemctl", "poweroff")]


def test_a_gpu_process_and_the_pending_upload_of_a_live_mount_keep_a_node_busy(tmp_path, monkeypatch):
    monkeypatch.setattr(activity, "homes", lambda: [tmp_path])
    for check in ("_has_login", "_is_booting"):
        monkeypatch.setattr(activity, check, lambda: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    for answer, expected in (("echo 4242", "a GPU process"), ("echo No devices were found", None), ("exit 9", None)):
        write_program(tmp_path / "nvidia-smi", answer)
        assert activity.busy_with() == expected

    write(tmp_path, {"mounts/one/cache/vfsMeta/mounted/model": '{"Dirty": true}'})
    assert activity.busy_with() is None
    with os.fdopen(claim(tmp_path / "mounts" / "one")):
        assert activity.busy_with() == "an upload"


LOGIN, CONTAINER = "/user.slice/user-0.slice/session-3.scope", "/system.slice/docker-1f.scope"


@pytest.mark.parametrize(
    ("cgroup", "seconds", "of_children", "megabytes", "is_work"),
    [
        (f"0::{LOGIN}", 9, 0, 0, True),
        (f"0::{LOGIN}", 0, 9, 0, True),
        (f"0::{LOGIN}", 0, 0, 50, True),
        ("0::/user.slice/user-0.slice/user@0.service/app.slice/tmux-spawn-1.scope", 9, 0, 0, True),
        (f"0::{CONTAINER}", 9, 0, 0, True),
        ("2:cpu:/\n1:name=systemd:/docker/1f\n0::/system.slice/containerd.service", 9, 0, 0, True),
        (f"0::{LOGIN}", 1, 0, 1, False),
        ("0::/system.slice/google-osconfig-agent.service", 9, 0, 50, False),
        ("0::/azure.slice/walinuxagent.service", 9, 0, 0, False),
        ("0::/init.scope", 0, 9, 0, False),
        ("0::/", 9, 0, 0, False),
    ],
)
def test_a_node_is_not_idle_while_a_process_outside_any_job_works(
    tmp_path, monkeypatch, cgroup, seconds, of_children, megabytes, is_work
):
    commands, tick = [], os.sysconf("SC_CLK_TCK")
    monkeypatch.setattr(stopping, "run", lambda *command: commands.append(command))
    monkeypatch.setattr(stopping, "Load", lambda: activity.Load(tmp_path))
    monkeypatch.setattr(activity, "_PEOPLE_START_AT", os.getuid() + 1)
    monkeypatch.setattr(activity, "homes", list)
    monkeypatch.setattr(activity, "busy_with", lambda: None)
    stopper = stopping.Stopper(None, {})
    for passes in range(7):
        monkeypatch.setattr(time, "monotonic", lambda now=10.0 * passes: now)
        times = f"{passes * seconds * tick} 0 {passes * of_children * tick} 0"
        files = {
            "7/stat": f"7 (a) b) R 1 7 7 0 -1 0 0 0 0 0 {times} 20 0 1 0 500 0 0",
            "7/io": f"rchar: {passes << 30}\nread_bytes: 0\nwrite_bytes: {passes * megabytes << 20}\n",
            "7/cgroup": f"{cgroup}\n",
        }
        write(tmp_path, files)
        stopper.keep({"idle": 60})
    assert commands == ([] if is_work else [("systemctl", "poweroff")])
