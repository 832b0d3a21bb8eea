"""What `lodger stop` does for the jobs, uploads and local disks of real nodes."""

import json
import os
import sys

import pytest

from jobs.isolated import cluster
from jobs.loopback import finish, node, until, wait_for_file, write
from jobs.services import ENDPOINTS, MIRRORS, S3_KEYS
from lodger.gcp.deployed.live import DEPLOYED
from lodger.jobs import health

TRAIN = "trap 'sleep 1; echo saved >{}; exit' TERM; touch ~/up; sleep 600 & wait"


@pytest.fixture
def stops(loopback):
    """What gcloud was told to stop, followed by the checkpoints that existed by then."""
    log = loopback.folder / "stops"
    log.touch()
    note = f"echo $4 $(cat {loopback.folder}/server*/home/checkpoint 2>/dev/null) >>{log}"
    loopback.program("gcloud", f"[[ $3 == stop ]] || exit 1; {note}")
    return lambda: log.read_text().splitlines()


def start_job(loopback, servers, checkpoint="~/checkpoint", **variables):
    loopback.lodger("run", "dev", "-d", f"--set=task.run={json.dumps(TRAIN.format(checkpoint))}", **variables)
    for server in servers:
        wait_for_file(server, "up")
    return jobs(loopback)[-1]["id"]


def jobs(loopback):
    return json.loads(loopback.lodger("jobs", "dev", "--json").stdout)


class Asked:
    """`lodger stop` on a terminal, while it waits for its answer."""

    def __init__(self, loopback):
        self._keyboard, terminal = os.openpty()
        command = ["sh", "-c", f'exec "$@" <{os.ttyname(terminal)}', "sh", sys.executable, "-m", "lodger"]
        self._terminal, self._process, self.shown = terminal, loopback.spawn(*command, "stop", "dev"), ""
        while "Stop?" not in self.shown:
            chunk = os.read(self._process.stderr.fileno(), 4096).decode()
            assert chunk, f"it never asked: {self.shown}"
            self.shown += chunk

    def answer(self, text, status):
        os.write(self._keyboard, f"{text}\n".encode())
        said = finish(self._process, status).stderr
        os.close(self._keyboard)
        os.close(self._terminal)
        return said


def test_a_running_job_is_named_needs_a_yes_and_saves_its_checkpoint_before_the_stop(loopback, stops):
    job = start_job(loopback, loopback.cluster(2))
    asked = Asked(loopback)
    assert f"Job {job} is running on main-0, main-1" in asked.shown
    asked.answer("n", 1)
    assert (stops(), jobs(loopback)[0]["state"]) == ([], "running")

    Asked(loopback).answer("y", 0)
    assert stops() == ["vm-main-0 saved saved"]
    assert jobs(loopback)[0]["state"] == "cancelled"
    assert "because lodger stop stopped its node" in loopback.lodger("logs", "dev", "-f", status=1).stderr


def test_a_yes_covers_neither_a_job_that_started_since_nor_another_node(loopback, stops):
    [server] = loopback.cluster()
    start_job(loopback, [server])
    asked = Asked(loopback)
    later = start_job(loopback, [server])
    assert f"Job {later} has started on main-0 meanwhile" in asked.answer("y", 1)

    asked = Asked(loopback)
    loopback.deploy(node(server, uid="2"))
    assert "nodes have changed meanwhile" in asked.answer("y", 1)
    assert (stops(), [job["state"] for job in jobs(loopback)]) == ([], ["running"] * 2)


def test_a_connection_that_breaks_does_not_cut_the_wind_up_short(loopback, stops):
    [server] = loopback.cluster()
    task = "trap 'touch ~/told; until [ -e ~/go ]; do sleep 0.1; done; echo saved >~/checkpoint; exit' TERM"
    loopback.configure(task={"run": f"{task}; touch ~/up; sleep 600 & wait", "grace_period": "5m"})
    loopback.lodger("run", "dev", "-d")
    wait_for_file(server, "up")
    stopping = loopback.spawn_lodger("stop", "dev", "--yes")
    wait_for_file(server, "told")

    def logins():
        return (server.folder / "sshd.log").read_text().count("Accepted publickey")

    before = logins()
    server.drop_connections()
    until(lambda: logins() > before or stopping.poll() is not None, "it logs in again")
    (server.home / "go").touch()
    finish(stopping)
    assert stops() == ["vm-main-0 saved"]


@pytest.mark.parametrize(
    ("files", "is_mounted", "filesystem", "is_used"),
    [
        (["results"], True, "ext4", True),
        (["lost+found/x", "DATALOSS_WARNING_README.txt"], True, "ext4", False),
        ([], False, "ext4", True),
        ([], False, "", False),
    ],
)
def test_a_local_disk_is_in_use_if_it_may_hold_files(loopback, monkeypatch, files, is_mounted, filesystem, is_used):
    server = loopback.server()
    # The record says the opposite, so only the node's answer gives the expected result.
    record = loopback.deploy(node(server, local_ssd=not is_used))
    write(server.home, {"local-0": "", **{f"my scratch/{name}": "" for name in files}})
    folder = rf"{server.home}/my\x20scratch" if is_mounted else ""
    server.program("lsblk", f"echo; [[ $2 == FSTYPE ]] && echo {filesystem} || echo '{folder}'")
    monkeypatch.setattr(DEPLOYED, "ERASED_DEVICES", [f"{server.home}/local-*"])
    monkeypatch.setenv("HOME", str(loopback.home))
    assert health.in_use(record, record.nodes, []) == [*record.nodes] * is_used


@pytest.mark.tasks
def test_uploads_arrive_before_the_stop_and_only_a_second_flag_drops_those_that_cannot(loopback, services, stops):
    services.mirror()
    services.s3()
    task = {"mounts": {"~/out": {"source": "s3://things"}}}
    loopback.configure(mirrors=MIRRORS, buckets={"endpoints": ENDPOINTS, "keys": "s3"}, task=task)
    servers = cluster(loopback, 1)
    start_job(loopback, servers, "~/out/checkpoint", **S3_KEYS)
    loopback.lodger("ssh", "dev", "--", "echo by hand >~/out/notes")
    loopback.lodger("stop", "dev", "--yes")
    assert [services.rclone("cat", f"s3:things/{name}") for name in ("checkpoint", "notes")] == ["saved\n", "by hand\n"]
    assert len(stops()) == 1

    holder = loopback.spawn_lodger("ssh", "dev", "--", "exec >~/out/open; echo half; touch ~/holds; sleep 600")
    wait_for_file(servers[0], "holds")
    assert "open: a process has it open" in loopback.lodger("stop", "dev", "--yes", status=1).stderr
    assert (len(stops()), holder.poll()) == (1, None)
    assert "will not reach their bucket" in loopback.lodger("stop", "dev", "--yes", "--drop-uploads").stderr
    assert len(stops()) == 2
