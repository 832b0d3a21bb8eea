"""`lodger status`, and the finding of flex-start nodes: real SSH servers, with a `gcloud` that prints set answers."""

import json

import pytest

from jobs.loopback import node
from lodger.model.record import QueuedPoolRecord

POOL = QueuedPoolRecord(pool="main", count=2, machine="a3-highgpu-1g", gpus=0, group="mig")


def cloud_holds(loopback, instances, members=(), request="SUCCEEDED"):
    """`instances` maps names to a server and a status."""
    listed = [
        {
            "name": name,
            "id": name,
            "selfLink": f"projects/my-project/zones/us-central1-a/instances/{name}",
            "status": status,
            "networkInterfaces": [{"networkIP": server.address}],
        }
        for name, (server, status) in instances.items()
    ]
    answers = {
        "instances list": listed,
        "list-instances": [{"instance": f"zones/z/instances/{name}"} for name in members],
        "resize-requests describe": {"state": request},
    }
    cases = [f"*'{words}'*) echo '{json.dumps(answer)}' ;;" for words, answer in answers.items()]
    loopback.program("gcloud", "\n".join(['case "$*" in', *cases, "esac"]))


def test_it_shows_who_answers_and_who_sees_its_gpus_without_the_clouds_help(loopback):
    good, blind, silent = loopback.server(), loopback.server(), loopback.server(start=False)
    good.program("nvidia-smi", "echo GPU 0: A100; echo '  MIG 1g.5gb Device 0'; echo GPU 1: A100")
    loopback.deploy(*(node(server, index=index, gpus=2) for index, server in enumerate((good, blind, silent))))
    result = loopback.lodger("status", "dev", status=1)
    assert [line.split()[-3:] for line in result.stdout.splitlines()[1:]] == [
        ["running", "yes", "2/2"],
        ["running", "yes", "0/2"],
        ["unknown", "no", "?/2"],
    ]
    assert "main-1 sees 0 of 2 GPUs" in result.stderr
    assert "Connection refused" in result.stderr
    loopback.deploy(node(good, gpus=2))
    assert json.loads(loopback.lodger("status", "dev", "--json").stdout)["ready"] is True


def test_granted_nodes_are_found_and_the_first_by_name_is_the_head(loopback):
    second, first, cpu = loopback.server(), loopback.server(), loopback.server()
    loopback.deploy(node(cpu, "cpu"), head="main", queued_pools=(POOL,))
    running = {"mig-z": second, "mig-a": first, "vm-cpu-0": cpu, "mig-of-another": cpu}
    cloud_holds(loopback, {name: (server, "RUNNING") for name, server in running.items()}, ["mig-z", "mig-a"])
    nodes = json.loads(loopback.lodger("status", "dev", "--json").stdout)["nodes"]
    assert [each["name"] for each in nodes] == ["mig-a", "mig-z", "vm-cpu-0"]
    assert loopback.lodger("ssh", "dev", "--", "echo $HOME").stdout == f"{first.home}\n"
    assert "Host mig-z dev-main-1\n" in loopback.lodger("ssh", "dev", "--config").stdout
    loopback.lodger("run", "dev", "--set", "task.run=echo $SKYPILOT_NODE_RANK >~/rank")
    assert [server.read("rank") for server in (first, second, cpu)] == ["0\n", "1\n", "2\n"]


@pytest.mark.parametrize(
    ("request_state", "words"),
    [("ACCEPTED", "is queued"), ("SUCCEEDED", f"run has ended. To queue again, raise pools.{POOL.pool}.attempt")],
)
def test_a_pool_without_nodes_says_why(loopback, request_state, words):
    loopback.deploy(queued_pools=(POOL,))
    cloud_holds(loopback, {}, request=request_state)
    for command in (["status", "dev"], ["ssh", "dev"], ["run", "dev", "--wait=0", "--set", "task.run=ls"]):
        assert words in loopback.lodger(*command, status=1).stderr


def test_run_does_not_wait_for_a_node_that_is_stopped_or_gone(loopback):
    server = loopback.server(start=False)
    loopback.deploy(node(server))
    loopback.configure(task={"run": "ls"})
    cloud_holds(loopback, {"vm-main-0": (server, "TERMINATED")})
    assert "main-0 is stopped. Run: lodger start dev" in loopback.lodger("run", "dev", status=1).stderr
    cloud_holds(loopback, {})
    assert "main-0 no longer exists" in loopback.lodger("run", "dev", status=1).stderr


def test_a_list_that_failed_does_not_pass_for_nodes_that_are_gone(loopback):
    loopback.deploy(node(loopback.server(start=False)))
    # Unless told otherwise, gcloud only warns of a failed list, and prints an empty one.
    loopback.program(
        "gcloud",
        '[[ $3 == list ]] || { echo "$*" >~/gcloud.log; exit; }\n'
        'echo "Some requests did not succeed" >&2\n'
        '[[ $CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR != false ]] && echo "[]"',
    )
    assert "Stopped 1 node" in loopback.lodger("stop", "dev").stdout
    assert (loopback.home / "gcloud.log").read_text().startswith("compute instances stop vm-main-0 ")
    assert json.loads(loopback.lodger("status", "dev", "--json", status=1).stdout)["nodes"][0]["state"] == "unknown"


@pytest.mark.parametrize(("subject", "words"), [("instanceGroupManagers/mig", "run has ended"), ("", "only what")])
def test_a_request_or_group_that_is_gone_reads_as_ended_but_a_missing_zone_does_not(loopback, subject, words):
    loopback.deploy(queued_pools=(POOL,))
    error = f"The resource 'projects/my-project/zones/us-central1-a/{subject}' was not found"
    loopback.program("gcloud", f'[[ $3 == list ]] && echo "[]" || {{ echo "{error}" >&2; exit 1; }}')
    assert words in loopback.lodger("status", "dev", status=1).stderr
