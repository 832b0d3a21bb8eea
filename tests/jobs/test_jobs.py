"""Jobs that live on the nodes: `run -d`, `jobs`, `logs` and `cancel`, against real SSH servers."""

import json
import os
import signal
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from jobs.loopback import finish, node, until, wait_for_file
from lodger.node.log import PART_BYTES, PARTS_KEPT

WAIT = "touch ~/up; until [ -e ~/go ]; do sleep 0.05; done"


def listed(loopback):
    return json.loads(loopback.lodger("jobs", "dev", "--json").stdout)


def outcomes(loopback):
    return [(job["state"], job["exit_code"]) for job in listed(loopback)]


def detach(loopback, run):
    return loopback.lodger("run", "dev", "-d", "--set", f"task.run={run}").stdout.strip()


def test_a_detached_job_is_seen_by_a_teammate_and_by_status_and_the_next_run(loopback):
    servers = loopback.cluster(2)
    loopback.configure(task={"setup": f"echo one; {WAIT}"})
    job = detach(loopback, "echo two")
    for server in servers:
        wait_for_file(server, "up")
    teammate = loopback.folder / "teammate"
    (teammate / ".ssh").mkdir(parents=True)
    (teammate / ".ssh" / "config").symlink_to(loopback.home / ".ssh" / "config")
    (seen,) = json.loads(loopback.lodger("jobs", "dev", "--json", HOME=str(teammate)).stdout)
    assert (seen["id"], seen["state"], seen["exit_code"]) == (job, "running", None)
    assert abs(datetime.fromisoformat(seen["started"]) - datetime.now(UTC)) < timedelta(minutes=5)
    assert json.loads(loopback.lodger("status", "dev", "--json").stdout)["jobs"] == [seen]
    assert f"Job {job} has been running" in loopback.lodger("status", "dev").stdout
    assert loopback.lodger("logs", "dev").stdout == "main-0 | one\nmain-1 | one\n"
    second = loopback.lodger("run", "dev", "--skip-setup", "--set", "task.run=echo later; exit 4", status=1)
    assert f"Job {job} is still running" in second.stderr
    assert f"lodger cancel dev {job}" in loopback.lodger("cancel", "dev").stderr
    follower = loopback.spawn_lodger("logs", "dev", job, "-f")
    for server in servers:
        (server.home / "go").touch()
    assert sorted(finish(follower).stdout.splitlines()) == [
        f"main-{rank} | {word}" for rank in (0, 1) for word in ("one", "two")
    ]
    assert outcomes(loopback) == [("succeeded", 0), ("failed", 4)]
    assert loopback.lodger("jobs", "dev").stdout.splitlines()[1].split()[:3] == [job, "succeeded", "0"]
    assert "later" in loopback.lodger("logs", "dev", "-f", status=1).stdout
    assert "is not a job" in loopback.lodger("logs", "dev", "nosuch", status=2).stderr
    until(lambda: not any(server.processes() for server in servers), "nothing of Lodger's is left running")


def test_a_cluster_without_jobs_says_so(loopback):
    loopback.cluster()
    assert listed(loopback) == []
    for command in ("logs", "cancel"):
        assert "lodger run dev" in loopback.lodger(command, "dev", status=1).stderr


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGHUP, signal.SIGTERM, "the connection drops"])
def test_a_job_goes_on_without_its_client(loopback, how):
    servers = loopback.cluster(2)
    loopback.configure(task={"setup": WAIT, "run": "echo finished"})
    client = loopback.spawn_lodger("run", "dev")
    for server in servers:
        wait_for_file(server, "up")
    if how == "the connection drops":
        for server in servers:
            server.drop_connections()
        assert "Detached from job" in finish(client, 1).stderr
    else:
        os.killpg(client.pid, how)
        finish(client, 128 + how if how == signal.SIGTERM else -how)
    for server in servers:
        (server.home / "go").touch()
    assert sorted(loopback.lodger("logs", "dev", "-f").stdout.splitlines()) == [
        "main-0 | finished",
        "main-1 | finished",
    ]


def test_cancel_stops_every_rank_and_shows_only_its_last_words(loopback):
    servers = loopback.cluster(2)
    detach(loopback, "echo early; trap 'echo saving; exit 1' TERM; touch ~/up; sleep 600 & wait")
    for server in servers:
        wait_for_file(server, "up")
    cancelled = loopback.lodger("cancel", "dev")
    assert "early" not in cancelled.stdout
    assert "was cancelled" in cancelled.stderr
    assert loopback.lodger("logs", "dev").stdout.count("saving") == 2
    assert outcomes(loopback) == [("cancelled", None)]
    assert not [server for server in servers if "sleep 600" in server.processes().values()]


@pytest.mark.parametrize("rank", [0, 2])
def test_with_nobody_attached_a_failed_rank_stops_the_others(loopback, rank):
    servers = loopback.cluster(3)
    detach(loopback, f"{WAIT}; exit 3")
    for server in servers:
        wait_for_file(server, "up")
    (servers[rank].home / "go").touch()
    until(lambda: not any(server.processes() for server in servers), "all ranks stop")
    assert outcomes(loopback) == [("failed", 3)]
    assert loopback.lodger("logs", "dev").stderr.endswith(f"The task failed:\n  - main-{rank}: run: exit status 3\n")


def test_a_node_that_goes_away_makes_the_job_lost(loopback):
    first, second = loopback.cluster(2)
    detach(loopback, WAIT)
    wait_for_file(first, "up")
    second.stop()
    until(lambda: not first.processes(), "the other rank stops")
    shown = loopback.lodger("jobs", "dev", "--json")
    assert [job["state"] for job in json.loads(shown.stdout)] == ["lost"]
    assert "main-1 does not answer" in shown.stderr
    first.stop()
    assert "lodger status dev" in loopback.lodger("jobs", "dev", status=1).stderr


def test_nodes_that_cannot_reach_each_other_still_run_and_an_attached_client_stops_them(loopback):
    first, second = loopback.server(), loopback.server()
    # The first node does not have this address, so it cannot listen on it, and nothing is sent there.
    apart = node(first, public_ip=first.address, private_ip="192.0.2.1")
    loopback.deploy(apart, node(second, index=1, public_ip=second.address))
    result = loopback.lodger("run", "dev", "--set", "task.run=echo $SKYPILOT_NODE_RANK")
    assert sorted(result.stdout.splitlines()) == ["main-0 | 0", "main-1 | 1"]
    assert "warning: main-1 cannot reach main-0" in result.stderr
    assert "stops no other node" in result.stderr
    loopback.lodger("run", "dev", "--set", "task.run=[ $SKYPILOT_NODE_RANK = 0 ] || exit 3; sleep 600", status=1)
    assert outcomes(loopback) == [("succeeded", 0), ("failed", 3)]
    second.stop()
    assert outcomes(loopback)[0] == ("lost", None)


def test_a_flood_of_output_cannot_fill_the_disk(loopback):
    (server,) = loopback.cluster()
    detach(loopback, "echo first; yes $(printf %0999d) | head -c 100M; echo; echo last")
    until(lambda: not server.processes(), "the job ends")
    size = sum(file.stat().st_size for file in server.home.glob(".lodger/jobs/*/log.*"))
    assert size < (PARTS_KEPT + 1) * PART_BYTES < 100 << 20
    shown = loopback.lodger("logs", "dev")
    assert shown.stdout.startswith("main-0 | first\n")
    assert shown.stdout.endswith("main-0 | last\n")
    assert "MiB of the log were dropped" in shown.stderr


def test_ctrl_c_on_a_terminal_detaches_and_gives_the_cancel_command(loopback):
    (server,) = loopback.cluster()
    loopback.configure(task={"run": f"{WAIT}; echo finished"})
    keyboard, terminal = os.openpty()
    # The first terminal that a session's leader opens becomes the session's.
    client = loopback.spawn("bash", "-c", f"exec 7<>{os.ttyname(terminal)}; exec {sys.executable} -m lodger run dev")
    wait_for_file(server, "up")
    os.write(keyboard, b"\x03")
    said = finish(client, 130).stderr
    os.close(terminal)
    os.close(keyboard)
    (job,) = listed(loopback)
    assert job["state"] == "running"
    assert said.endswith(f"Stop it with: lodger cancel dev {job['id']}\n")
    (server.home / "go").touch()
    assert loopback.lodger("logs", "dev", "-f").stdout == "main-0 | finished\n"


def test_a_task_id_is_unique_to_a_job_and_recorded_and_a_later_attempt_can_take_it(loopback):
    loopback.cluster(2)
    loopback.configure(task={"run": "echo $SKYPILOT_TASK_ID"})
    parallel = [loopback.spawn_lodger("run", "dev") for _ in range(2)]
    (first,), (second,) = ({line.split()[-1] for line in finish(each).stdout.splitlines()} for each in parallel)
    assert first != second
    assert loopback.lodger("run", "dev", "--task-id", first).stdout.count(first) == 2
    assert sorted(job["task_id"] for job in listed(loopback)) == sorted([first, first, second])
    assert "is not a task id" in loopback.lodger("run", "dev", "--task-id", "", status=2).stderr


@pytest.mark.parametrize("presses", [1, 2])
def test_sigint_without_a_terminal_cancels_also_when_it_ends_the_reader_of_the_output_or_comes_twice(loopback, presses):
    (server,) = loopback.cluster()
    loopback.configure(task={"run": "touch ~/up; while :; do echo busy; sleep 0.01; done"})
    pipeline = loopback.spawn("bash", "-c", f"{sys.executable} -m lodger run dev 2>&1 | tee ~/out")
    until(lambda: (loopback.home / "out").exists() and "busy" in (loopback.home / "out").read_text(), "it prints")
    for _ in range(presses):
        os.killpg(pipeline.pid, signal.SIGINT)
        time.sleep(0.02)
    until(lambda: not server.processes(), "the job ends")
    assert outcomes(loopback) == [("cancelled", None)]


def test_a_reader_that_has_seen_enough_leaves_the_job_running_and_is_told(loopback):
    loopback.cluster()
    loopback.configure(task={"run": "while :; do echo busy; sleep 0.01; done"})
    said = finish(loopback.spawn("bash", "-c", f"{sys.executable} -m lodger run dev | head -n 1")).stderr
    assert "is running.\nFollow it with" in said
    assert outcomes(loopback) == [("running", None)]


@pytest.mark.parametrize(("grace", "saves"), [("1s", False), ("1m", True)])
def test_a_script_gets_its_grace_period_and_a_kill_is_reported(loopback, grace, saves):
    (server,) = loopback.cluster()
    loopback.configure(task={"grace_period": grace})
    detach(loopback, "trap 'sleep 11; touch ~/saved; exit' TERM; touch ~/up; sleep 600 & wait")
    wait_for_file(server, "up")
    assert ("was killed, 1 s after SIGTERM" in loopback.lodger("cancel", "dev").stderr) != saves
    assert (server.home / "saved").exists() == saves
