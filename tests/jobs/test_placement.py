"""Which nodes a task runs on: `task.pools`, `--pool` and `--task`."""

import json

import pytest

from jobs.loopback import node, write

REPORT = "echo $SKYPILOT_NODE_RANK/$SKYPILOT_NUM_NODES $SKYPILOT_NUM_GPUS_PER_NODE $SKYPILOT_NODE_IPS"


@pytest.fixture
def servers(loopback):
    head, *workers = servers = [loopback.server() for _ in range(3)]
    for server in workers:
        server.program("nvidia-smi", "echo GPU 0: L4; echo GPU 1: L4")
    on_gpus = [
        node(server, "main", index, machine="g2-standard-24", gpus=2, disk_gb=100)
        for index, server in enumerate(workers)
    ]
    loopback.deploy(node(head, "head", disk_gb=100), *on_gpus)
    loopback.configure(
        pools={"head": {"machine": "n2-standard-2"}, "main": {"gpus": "L4:2", "count": 2}},
        task={"setup": "echo the stack's setup", "secrets": "TOKEN", "envs": {"FROM": "stack"}},
    )
    return servers


def lines(result):
    return sorted(result.stdout.splitlines())


def test_a_skypilot_task_runs_on_its_own_pool_and_needs_no_other(loopback, servers):
    write(loopback.project, {"task.yaml": f"num_nodes: 2\nresources: {{accelerators: 'L4:2'}}\nrun: {REPORT}"})
    loopback.configure(pools={"head": {"cpus": "2+"}})
    assert lines(loopback.lodger("run", "dev", "--from", "task.yaml", "--pool", "head")) == [
        "head-0 | 0/1 0 127.0.0.11"
    ]
    servers[0].stop()
    ran = loopback.lodger("run", "dev", "--from", "task.yaml")
    assert lines(ran) == [f"main-{rank} | {rank}/2 2 127.0.0.12 127.0.0.13" for rank in (0, 1)]
    assert "Did you mean 'main'?" in loopback.lodger("run", "dev", "--pool", "mian", status=2).stderr
    assert "Did you mean 'main'?" in loopback.lodger("run", "dev", "--set", "task.pools=mian", status=2).stderr


@pytest.mark.parametrize(
    ("asked", "flags", "expected"),
    [
        ("", [], ["head-0 | 0/1 0 127.0.0.11"]),
        ("", ["--pool", "main"], ["main-0 | 0/1 2 127.0.0.12"]),
        ("resources: {cpus: 4, memory: 16}", [], ["main-0 | 0/1 2 127.0.0.12"]),
        ("resources: {accelerators: [H100, L4]}", [], ["main-0 | 0/1 1 127.0.0.12"]),
        ("num_nodes: 2", [], [f"main-{rank} | {rank}/2 2 127.0.0.12 127.0.0.13" for rank in (0, 1)]),
    ],
)
def test_a_task_file_replaces_the_task_and_takes_the_first_pool_that_fits(loopback, servers, asked, flags, expected):
    write(loopback.project, {"other.yaml": f"{asked}\nrun: {REPORT} $FROM"})
    assert lines(loopback.lodger("run", "dev", "--task", "other.yaml", *flags)) == expected


@pytest.mark.parametrize(
    ("asked", "lack"),
    [
        ("num_nodes: 3", "does not offer 3 nodes"),
        ("resources: {accelerators: 'L4:4'}", "does not offer L4:4"),
        ("resources: {accelerators: A100}", "does not offer A100:1"),
        ("resources: {memory: 500+}", "does not offer 500+ GB of memory"),
        ("resources: {disk_size: 1000}", "does not offer a disk of 1000 GB"),
        ("resources: {instance_type: n2-standard-64}", "does not offer as much as a n2-standard-64"),
    ],
)
def test_a_task_file_that_asks_for_more_is_refused(loopback, servers, asked, lack):
    write(loopback.project, {"other.yaml": f"{asked}\nrun: touch ~/ran"})
    assert f"(24 vCPUs, 96 GB, L4:2), {lack}." in loopback.lodger("run", "dev", "--task", "other.yaml", status=2).stderr


def test_a_task_file_must_fit_the_disk_that_is_deployed_and_not_that_of_a_new_pool(loopback, servers):
    write(loopback.project, {"other.yaml": "resources: {disk_size: 256}\nrun: echo fits"})
    assert "disk of 256 GB" in loopback.lodger("run", "dev", "--task", "other.yaml", status=2).stderr
    state = json.loads((loopback.folder / "state.json").read_text())
    parent = (resources := state["deployment"]["resources"])[1]["urn"].replace("cluster0", "cluster")
    resources[1]["urn"] = parent
    resources.append(
        {
            "urn": parent.replace("::cluster", "$gcp:compute/instance:Instance::cluster-head-0"),
            "id": "projects/my-project/zones/us-central1-a/instances/head-0",
            "parent": parent,
            "inputs": {"machineType": "n2-standard-2", "bootDisk": {"initializeParams": {"size": 256}}},
        }
    )
    (loopback.folder / "state.json").write_text(json.dumps(state))
    assert loopback.lodger("run", "dev", "--task", "other.yaml").stdout == "head-0 | fits\n"


def test_what_a_run_cannot_change_gets_a_note(loopback, servers):
    write(
        loopback.project, {"other.yaml": "resources: {ports: 80, use_spot: true}\nrun: echo $RAY_HEAD_IP $GROUPS $UID"}
    )
    sets = ["ssh.user=x", "pools.main.count=5", "task.envs.RAY_HEAD_IP=x", "task.envs.GROUPS=x", "task.envs.UID=x"]
    result = loopback.lodger("run", "dev", "--task", "other.yaml", *(f"--set={each}" for each in sets))
    assert result.stdout.startswith("head-0 | 127.0.0.11 ")
    notes = [line for line in result.stderr.splitlines() if line.startswith("note:") and "no effect" in line]
    for name in ("ssh.user", "pools.main.count", "RAY_HEAD_IP", "GROUPS", "UID", "ports", "spot"):
        assert [note for note in notes if name in note], name
