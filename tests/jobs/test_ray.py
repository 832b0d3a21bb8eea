"""A Ray cluster file, run on two nodes with real Ray. They share a network namespace that has only loopback."""

import json

import pytest

from jobs.isolated import own_network
from jobs.loopback import node
from support.common import ROOT, need

pytestmark = pytest.mark.ray

RAY_BIN = ROOT / ".tools" / "ray" / "bin"
SMALL = "--node-ip-address=$(cat ~/address) --object-store-memory=100000000"
CLUSTER_FILE = {
    "cluster_name": "dev",
    "provider": {"type": "gcp", "region": "us-central1", "availability_zone": "us-central1-a"},
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": {"CPU": 0}, "node_config": {"machineType": "n2-standard-2"}},
        "worker": {"resources": {"CPU": 1}, "min_workers": 1, "node_config": {"machineType": "n2-standard-2"}},
    },
    "file_mounts": {"~/job.py": "job.py"},
    "setup_commands": [f"echo 'export PATH={RAY_BIN}:$PATH RAY_TMPDIR=/mnt RAY_USAGE_STATS_ENABLED=0' >>~/.bashrc"],
    "head_start_ray_commands": [
        "ray stop",
        f"ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml {SMALL}",
    ],
    "worker_start_ray_commands": [
        "ray stop",
        f"ray start --address=$RAY_HEAD_IP:6379 --min-worker-port=20000 --max-worker-port=20100 {SMALL}",
    ],
}  # fmt: skip
JOB = """
import os, ray
ray.init(address=os.environ["RAY_HEAD_IP"] + ":6379")
where = ray.remote(num_cpus=1)(lambda: os.environ["HOME"])
print("nodes", sum(each["Alive"] for each in ray.nodes()), "ran in", ray.get(where.remote(), timeout=120))
"""


@pytest.fixture
def isolated(loopback):
    need((RAY_BIN / "ray").exists(), "Ray in .tools/ray")
    with own_network(loopback):
        # `ray stop` ends every Ray process that it can see, so each node gets processes and scratch space of its own.
        own = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", 'mount -t tmpfs none /mnt && exec "$@"']
        loopback.server_prefix = [*loopback.client_prefix, *own, "sh"]
        yield loopback


def test_a_head_and_a_worker_form_a_cluster_that_outlives_the_run(isolated):
    loopback = isolated
    head, worker = loopback.server(), loopback.server()
    for server in (head, worker):
        (server.home / "address").write_text(server.address)
        # Without this file Ray asks the clouds' metadata services where it is, even with usage stats off.
        (server.home / "ray_bootstrap_config.yaml").write_text("{}")
    loopback.deploy(node(head, "head"), node(worker, "worker"))
    (loopback.project / "job.py").write_text(JOB)
    (loopback.project / "ray.yaml").write_text(json.dumps(CLUSTER_FILE))
    (loopback.project / "Pulumi.dev.yaml").write_text("config:\n  lodger:from: [ray.yaml]\n")

    loopback.lodger("run", "dev")
    assert not [command for command in head.processes().values() if "--autoscaling-config" in command]
    result = loopback.lodger("run", "dev", "--skip-setup", "--set", "pools.head.task.run=python ~/job.py")
    assert f"nodes 2 ran in {worker.home}" in result.stdout
