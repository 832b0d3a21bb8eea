"""`lodger run` and `status` on the hosts of a TPU, which are real SSH servers. Their `curl` is a mock."""

import json
from itertools import cycle

import pytest

from jobs.account import account
from jobs.loopback import SYSTEM_PATH, finish, node, until, write, write_program
from jobs.test_launch import launch_line
from lodger.model.record import TpuRecord
from lodger.node import agent
from support.engine import grant_all

TWO_HOSTS = {"tpu": "v6e-8", "machine": "ct6e-standard-4t"}
REPORT = 'echo "$SKYPILOT_NODE_RANK|$TPU_WORKER_ID|$TPU_WORKER_HOSTNAMES|$JAX_COORDINATOR_ADDRESS" >~/seen'
SPOT = """\
cloud: gcp
zone: us-east1-d
gcp: {project: my-project}
pools:
  main: {tpu: v6e-8, machine: ct6e-standard-4t, spot: true}
task:
  run: |
    if [ -e ~/checkpoint ]; then echo resumed; else touch ~/checkpoint; sleep 600; fi
"""


def slice_beside_a_head(loopback, *answers, **task):
    head, *hosts = (loopback.server() for _ in range(3))
    for server, answer in zip(hosts, answers, strict=True):
        server.program("curl", answer)
    facts = {"machine": TWO_HOSTS["machine"], "tpu": TpuRecord(chips=4, hosts=2)}
    loopback.deploy(node(head), *(node(server, "train", index, **facts) for index, server in enumerate(hosts)))
    loopback.configure(head="main", pools={"train": TWO_HOSTS}, task={"run": REPORT, **task})
    return head, *hosts


def test_ranks_follow_googles_numbers_and_only_the_slice_gets_jaxs_variables(loopback):
    head, second, first = slice_beside_a_head(loopback, "printf 1", "printf 0")
    assert "train-0 sees 0 of 4 TPU chips" in loopback.lodger("run", "dev").stderr
    peers = f"{first.address},{second.address}|{first.address}:8482\n"
    assert [each.read("seen") for each in (head, first, second)] == ["0|||\n", f"1|0|{peers}", f"2|1|{peers}"]

    status = loopback.lodger("status", "dev", status=1)
    assert [line.split()[-1] for line in status.stdout.splitlines()] == ["CHIPS", "-", "0/4", "0/4"]
    facts = json.loads(loopback.lodger("status", "dev", "--json", status=1).stdout)["nodes"][1]
    assert (facts["tpu_chips_seen"], facts["tpu_chips_expected"]) == (0, 4)


def test_without_numbers_the_names_decide_and_the_tasks_own_variables_win(loopback):
    _, first, second = slice_beside_a_head(loopback, "exit 22", "printf 0", envs={"JAX_COORDINATOR_ADDRESS": "mine"})
    loopback.lodger("run", "dev", "--pool", "train")
    assert second.read("seen") == f"1|1|{first.address},{second.address}|mine\n"


def test_a_task_file_gets_the_whole_slice_that_it_names_and_no_other(loopback):
    head, *hosts = slice_beside_a_head(loopback, "printf 0", "printf 1")
    write(
        loopback.project, {f"{n}.yaml": f"resources: {{accelerators: tpu-v6e-{n}}}\nrun: touch ~/ran" for n in (4, 8)}
    )
    assert "does not offer a TPU v6e-4" in loopback.lodger("run", "dev", "--task", "4.yaml", status=2).stderr
    loopback.lodger("run", "dev", "--task", "8.yaml")
    assert [(each.home / "ran").exists() for each in (head, *hosts)] == [False, True, True]
    write(loopback.project, {"any.yaml": "run: echo $TPU_WORKER_ID"})
    done = loopback.lodger("run", "dev", "--task", "any.yaml", "--pool", "train")
    assert sorted(done.stdout.splitlines()) == ["train-0 | 0", "train-1 | 1"]


def test_recover_makes_a_preempted_slice_anew(loopback):
    servers = [loopback.server(), loopback.server()]
    for number, server in enumerate(servers):
        server.program("curl", f"printf {number}")
    with account(loopback, None) as (world, variables):
        addresses = cycle(server.address for server in servers for _ in ("private", "public"))
        world.store.new_address = lambda *, public: next(addresses)
        write(loopback.project, {"task.yaml": SPOT})
        launch = loopback.spawn_lodger(*launch_line(loopback, "--recover"), **variables)

        def grant_once_queued():
            def is_queued():
                with world.lock:
                    return [each.state["bulk"] for each in world.gcp().requests()] == ["queued"]

            until(lambda: is_queued() or launch.poll() is not None, "the slice is queued", 240)
            with world.lock:
                grant_all(world)

        grant_once_queued()
        checkpoints = [server.home / "checkpoint" for server in servers]
        until(lambda: all(each.exists() for each in checkpoints) or launch.poll() is not None, "the job runs", 240)
        assert launch.poll() is None, launch.communicate()
        with world.lock:
            world.evict("main")
        for server in servers:
            server.stop()
            server.start()
        grant_once_queued()
        done = finish(launch)
        assert "Evicted: main-0, main-1" in done.stderr
        assert sorted(done.stdout.splitlines()) == ["main-0 | resumed", "main-1 | resumed"]


@pytest.mark.parametrize(
    ("devices", "chips"),
    [
        ({"0000:00:04.0": "6F", "0000:00:05.0": "6F", "0000:00:06.0": "42"}, "2"),
        ({"0000:00:04.0": "76", "0000:00:04.1": "76"}, "1"),
        ({"0000:00:04.0": "1F"}, "0"),
    ],
    ids=["v6e beside gVNIC", "two functions of one TPU7x chip", "NVMe alone"],
)
def test_a_node_counts_its_chips_and_one_host_asks_for_no_number(tmp_path, monkeypatch, devices, chips):
    write(tmp_path, {f"{slot}/modalias": f"pci:v00001AE0d000000{id_}sv00001AE0\n" for slot, id_ in devices.items()})
    for name in ("curl", "cloud-init", "nvidia-smi", "lodger-upkeep"):
        write_program(tmp_path / "bin" / name, "true")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{SYSTEM_PATH}")
    monkeypatch.setattr(agent, "PCI_DEVICES", str(tmp_path))
    facts = agent.Agent().probe("127.0.0.1", tpu_hosts=1)
    assert (facts["tpu_chips"], "tpu_worker" in facts) == (chips, False)
