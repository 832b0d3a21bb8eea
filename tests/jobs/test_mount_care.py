"""Mounts over time: a SAS that runs out, a reboot, an unmount, and an upgrade of Lodger."""

import json
import sys
import time
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from jobs.isolated import HOME, cluster
from jobs.loopback import finish, until, wait_for_file
from jobs.services import ENDPOINTS, MIRRORS, S3_KEYS

pytestmark = pytest.mark.tasks

CONTAINER = "https://acct.blob.core.windows.net/things"
SAVES_WHEN_TOLD = "trap 'echo last >~/out/checkpoint; exit' TERM; touch ~/up; sleep 600 & wait"


@pytest.fixture
def configure(loopback, services):
    services.mirror()

    def configure(run, mounts=None, keys=(), **settings):
        task = {"mounts": mounts or {"~/out": {"source": CONTAINER}}, "tools": "none", "run": run}
        loopback.configure(mirrors=MIRRORS, buckets={"endpoints": ENDPOINTS, "keys": keys}, task=task, **settings)

    return configure


def signatures(loopback):
    return [json.loads(line) for line in (loopback.home / "az.log").read_text().splitlines()]


def sign(loopback, seconds):
    expiry = datetime.fromtimestamp(int(time.time()) + seconds, UTC).strftime("%FT%TZ")
    options = ["--account-name=acct", "--name=things", "--permissions=rcwdl", "--https-only", f"--expiry={expiry}"]
    return json.loads(finish(loopback.spawn("az", "storage", "container", "generate-sas", *options)).stdout)


def two_days_ago(loopback, *arguments):
    """Runs lodger with a clock that is behind. To later commands, that much time has passed since."""
    code = "import time; now = time.time; time.time = lambda: now() - 2 * 86400; import lodger.__main__"
    return finish(loopback.spawn(sys.executable, "-c", code, *arguments))


def facts_of(node):
    (file,) = node.home.glob(".lodger/mounts/*/mount.json")
    return json.loads(file.read_text())


def store_facts(node, facts):
    (file,) = node.home.glob(".lodger/mounts/*/mount.json")
    (file.parent / "edited").write_text(json.dumps(facts))
    (file.parent / "edited").rename(file)


@pytest.mark.parametrize("command", [("jobs", "dev"), ("ssh", "dev", "--", "true")], ids=lambda words: words[0])
def test_a_command_that_reaches_the_nodes_renews_the_sas_under_the_job(loopback, services, configure, command):
    services.azurite()
    nodes = cluster(loopback, 2, **services.trust)
    configure(
        "cd ~/out; rank=$SKYPILOT_NODE_RANK; exec 7>tmp$rank; echo before >&7; touch ~/up\n"
        "until [ -e ~/go ]; do sleep 0.1; done; echo after >&7; exec 7>&-; mv tmp$rank model$rank"
    )
    two_days_ago(loopback, "run", "dev", "-d")
    for node in nodes:
        wait_for_file(node, "up")
    assert "warning" not in loopback.lodger(*command).stderr
    old, *_, new = signatures(loopback)
    assert abs(datetime.fromisoformat(new["se"]).timestamp() - time.time() - 7 * 86400) < 600
    assert (new["sp"], new["spr"]) == (old["sp"], old["spr"])
    seen = len(services.log("azure"))
    for node in nodes:
        (node.home / "go").touch()
    loopback.lodger("logs", "dev", "-f")
    writes = [line for line in services.log("azure")[seen:].splitlines() if '"PUT ' in line]
    assert writes
    assert [line for line in writes if quote(new["sig"], safe="") not in line] == []
    assert services.rclone("cat", "azure:things") == "before\nafter\n" * 2
    assert signatures(loopback)[-1] == new
    assert [found for node in nodes for found in node.holds(quote(new["sig"], safe=""))] == []


@pytest.mark.parametrize("keys", [[], ["azure"]], ids=["made by lodger", "made by the user"])
def test_a_job_is_wound_up_while_its_sas_still_works(loopback, services, configure, keys):
    services.azurite()
    (node,) = cluster(loopback, **services.trust)
    configure(SAVES_WHEN_TOLD, keys=keys)
    loopback.lodger("run", "dev", "-d", AZURE_STORAGE_SAS_TOKEN=sign(loopback, 86400))
    wait_for_file(node, "up")
    facts = facts_of(node)
    assert facts["sas"]["ends"] == datetime.fromisoformat(signatures(loopback)[-1]["se"]).timestamp()
    store_facts(node, {**facts, "sas": {**facts["sas"], "ends": int(time.time()) + 600}})
    until(lambda: services.rclone("lsf", "azure:things"), "the job saves", pause=1)
    assert services.rclone("cat", "azure:things/checkpoint") == "last\n"
    until(lambda: list(node.home.glob(".lodger/jobs/*/result*")), "the job ends")
    (job,) = json.loads(loopback.lodger("jobs", "dev", "--json").stdout)
    assert (job["state"], job["ended_by"]) == ("cancelled", "sign_in_expiry")


def test_after_a_reboot_a_write_reaches_the_bucket_or_fails(loopback, services, configure):
    services.gcs()
    services.s3()
    (node,) = cluster(loopback, **services.metadata())
    mounts = {"~/by-identity": {"source": "gs://things"}, "~/by-key": {"source": "s3://things"}}
    grants = [{"role": "storage.objectUser", "scope": "gs://things"}]
    configure("echo run >~/by-key/file", mounts, keys=["s3"], identity={"grants": grants})
    loopback.lodger("run", "dev", **S3_KEYS)
    node.stop()
    node.start()
    loopback.lodger("ssh", "dev", "--", "echo shell >by-identity/file")
    assert services.rclone("cat", "gs:things/file") == "shell\n"
    assert "Permission denied" in loopback.lodger("ssh", "dev", "--", "echo shell >by-key/file", status=1).stderr

    # What the user unmounts stays unmounted.
    loopback.lodger("ssh", "dev", "--", "fusermount3 -u by-identity")
    until(lambda: not list(node.home.glob(".lodger/mounts/*/restore.json")), "rclone ends")
    assert "Permission denied" in loopback.lodger("ssh", "dev", "--", "touch by-identity/file", status=1).stderr
    loopback.lodger("run", "dev", "--set", "task.run=cp ~/by-identity/file ~/by-key/file", **S3_KEYS)
    assert services.rclone("cat", "s3:things/file") == "shell\n"
    assert not node.holds(S3_KEYS["AWS_SECRET_ACCESS_KEY"])


def test_a_mount_of_an_earlier_release_is_used_and_then_replaced(loopback, services, configure):
    services.s3()
    (node,) = cluster(loopback)
    configure(SAVES_WHEN_TOLD, {"~/out": {"source": "s3://things"}}, keys=["s3"])
    job = loopback.lodger("run", "dev", "-d", **S3_KEYS).stdout.strip()
    wait_for_file(node, "up")
    stored = {"url": "s3://things", "writes": True, "expires": None, "target": f"{HOME}/out", "fingerprint": "0" * 64}
    store_facts(node, stored)
    beside = loopback.lodger("run", "dev", "--set", "task.run=echo beside >~/out/second", **S3_KEYS)
    assert "stays as an earlier run mounted it" in beside.stderr
    loopback.lodger("cancel", "dev", job)
    assert facts_of(node) == stored
    shown = loopback.lodger("run", "dev", "--set", "task.run=cat ~/out/checkpoint ~/out/second", **S3_KEYS)
    assert shown.stdout == "main-0 | last\nmain-0 | beside\n"
    assert facts_of(node)["path"] == "things"
