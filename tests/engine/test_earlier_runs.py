"""What a GCP cluster must remember from earlier runs, although every run starts with a refresh."""

import json

import pytest

from lodger.sandbox.gcp import kinds
from lodger.sandbox.store import dig
from lodger.settings.layers import merge
from support.common import GCP, pool
from support.engine import writes
from support.many import Many

PRO = "projects/ubuntu-os-pro-cloud/global/images/family/ubuntu-pro-2404-lts-amd64"
QUEUED = merge(GCP, {"gcp": {"flex_start": {}}, **pool(gpus="L4")})


def purge(stack):
    with stack.world() as world:
        [request] = world.store.of_type(kinds.REQUEST)
        world.store.remove(request)


def test_only_a_higher_attempt_queues_again_after_a_purge(stack):
    stack.configure(QUEUED, protect=True).up()
    purge(stack)
    # The first run finds the request in the state, and the second does not.
    for _ in range(2):
        outcome = stack.up()
        assert not writes(outcome)
        assert "raise pools.main.attempt" in outcome.stdout
    stack.edit(protect=False).up()
    assert writes(stack.edit(gcp={"flex_start": {"attempt": 2}}).up())["create ResizeRequest"] == 1


def test_a_pools_attempt_queues_that_pool_again_and_leaves_the_others(stack):
    stack.configure(QUEUED, head="main", pools={"other": {"gpus": "L4"}}).up()
    with stack.world() as world:
        [request] = (each for each in world.store.of_type(kinds.REQUEST) if "-other-" in each.id)
        world.store.remove(request)
    assert "raise pools.other.attempt" in stack.up().stdout
    assert writes(stack.edit(pools={"other": {"attempt": 2}}).up()) == {
        "create InstanceGroupManager": 1,
        "create ResizeRequest": 1,
        "delete InstanceGroupManager": 1,
    }


@pytest.mark.engine
def test_a_request_that_failed_is_tried_again_and_a_purged_one_is_not_when_the_project_is_an_output(tmp_path):
    stack = Many(tmp_path).configure({}).declare({"own": {**QUEUED, "gcp": {"flex_start": {}}}})
    stack.up(faults=["write:create */resizeRequests/*"], ok=False)
    assert writes(stack.up()) == {"create ResizeRequest": 1}
    purge(stack)
    assert not writes(stack.up())


def test_a_node_that_the_first_release_made_keeps_its_family(stack):
    stack.configure(GCP, **pool(image=PRO)).up()
    exported, file = stack.pulumi("stack", "export").stdout, stack.root / "released.json"
    assert f'"image_family": {json.dumps(PRO)}' in exported
    file.write_text(exported.replace('"image_family"', '"unknown"'))
    stack.pulumi("stack", "import", "--file", str(file))
    for _ in range(2):
        assert not writes(stack.up())


def test_a_new_disk_gets_the_newest_image_of_a_family_that_the_provider_matches(stack):
    family = "projects/debian-cloud/global/images/family/debian-12"
    stack.configure(GCP, **pool(image=family)).up()
    [made] = (call for call in stack.edit(**pool(spot=True)).up().calls if call.verb == "create")
    assert dig(made.inputs, "bootDisk.initializeParams.image") == family
