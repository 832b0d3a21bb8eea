"""`lodger down` with the real engine, the sandbox's clouds and real SSH servers."""

import json

from jobs.account import account
from jobs.loopback import finish, wait_for_file, write

TRAIN = "trap 'touch ~/told; until [ -e ~/go ]; do sleep 0.1; done; echo saved >~/checkpoint; exit' TERM"


def test_a_job_is_named_and_saves_its_work_before_its_node_goes_and_a_silent_node_does_not_block(loopback):
    servers = [loopback.server(), loopback.server()]
    with account(loopback, (each.address for each in servers)) as (world, variables):
        task = {"run": f"{TRAIN}; touch ~/up; sleep 600 & wait", "grace_period": "5m"}
        cluster = {"cloud": "gcp", "region": "us-central1", "pools": {"main": {"count": 2}}, "task": task}
        write(loopback.project, {"cluster.yaml": json.dumps(cluster)})
        sets = (f"--set=ssh.private_key={loopback.key}", "--set=gcp.project=my-project", "--allow-from=192.0.2.0/24")
        job = loopback.lodger("launch", "dev", "--from=cluster.yaml", *sets, "--yes", "-d", **variables).stdout.strip()
        for server in servers:
            wait_for_file(server, "up")

        asked = loopback.lodger("down", "dev", status=1, **variables)
        assert f"Job {job} is running on main-0, main-1" in asked.stderr
        assert not any((each.home / "told").exists() for each in servers)

        head, silent = servers
        silent.stop()
        down = loopback.spawn_lodger("down", "dev", "--yes", **variables)
        wait_for_file(head, "told")
        assert not [call for call in world.store.calls if call.verb == "delete"]
        (head.home / "go").touch()
        said = finish(down).stderr
        assert any(f"main-{index} could not be reached" in said for index in (0, 1))
        assert head.read("checkpoint") == "saved\n"
        assert not [record.id for record in world.store.records.values() if not record.foreign]
