"""Which edits the guard refuses or warns of, given what the previous state and the cloud hold."""

from dataclasses import replace

import pulumi
import pytest

from lodger.azure.resources.group import generated_name
from lodger.errors import Severity, Topic, select
from lodger.model import clouds
from lodger.model.deferred import offline
from lodger.model.disks import ExistingDisk
from lodger.model.stored import StoredState
from lodger.program.guard import guard
from lodger.settings.layers import merge
from support.blueprints import Declared
from support.common import AZURE, GCP, OTHER_KEY, plan_of, pool, stored
from support.edits import KMS_KEY
from support.engine import Stack
from support.mocked import Deployment, run_program

DATA, LOGS = {"gb": 100, "path": "/data", "keep": False}, {"gb": 10, "path": "/logs", "keep": False}
POOL = {"count": 2, "disks": {"data": DATA}}
BASES = {
    "azure": merge(AZURE, {"azure": {"resource_group": "my-rg"}, **pool(**POOL)}),
    "gcp": merge(GCP, {"gcp": {"subnet": "ml"}, **pool(**POOL)}),
}
CLOUDS = pytest.mark.parametrize("cloud", BASES)
DISK = ("pools", "main", "disks", "data")
GROUP_TYPE = "azure-native:resources:ResourceGroup"
OWN_GROUP = generated_name(plan_of(AZURE))


def data(**changes):
    return pool(disks={"data": changes})


def disk_in_state(cloud, facts):
    """Returns the id and the outputs."""
    if cloud == "gcp":
        outputs = {"size": facts.gb, "type": facts.type, "diskEncryptionKey": {"kmsKeySelfLink": facts.encryption}}
        return f"projects/{facts.home}/zones/{facts.place}/disks/{facts.name}", outputs
    id_ = f"/subscriptions/s/resourceGroups/{facts.home.upper()}/providers/Microsoft.Compute/disks/{facts.name}"
    return id_, {"diskSizeGB": facts.gb, "sku": {"name": facts.type}, "location": facts.place}


def deployed(base, **changes):
    """Returns the VMs and data disks that an `up` of these settings leaves in the state."""
    blueprint = Declared(base, **changes).blueprint
    plan, reader = blueprint.plan, clouds.deployed(blueprint.plan.cloud)
    within = f"/subscriptions/s/resourceGroups/{blueprint.group.upper()}" if blueprint.group else "projects/p"
    protect = plan.spec.protect
    resources = [stored(reader.VM_TYPE, node.key, f"{within}/{node.name}", is_protected=protect) for node in plan.nodes]
    for each in blueprint.disks:
        id_, outputs = disk_in_state(plan.cloud, offline(each.facts))
        flags = {"is_retained": each.disk.settings.keep, "is_protected": protect}
        resources.append(stored(reader.DISK_TYPE, each.disk.key, id_, outputs=outputs, **flags))
    return resources


def findings(resources, base, find_disk=lambda facts: ExistingDisk("id", facts), **changes):
    return guard(Declared(base, **changes).blueprint, StoredState(resources), find_disk, None)[1]


def errors(*arguments, **changes):
    return [each.path for each in findings(*arguments, **changes) if each.severity is Severity.ERROR]


@CLOUDS
@pytest.mark.parametrize(
    ("edit", "paths"),
    [
        ({}, []),
        (data(gb=101), []),
        (data(path="/work"), []),
        (data(keep=True), []),
        (pool(count=3, disks={"logs": LOGS}), []),
        ({"ssh": {"public_key": OTHER_KEY}}, []),
        (pool(count=1), []),
        (pool(count=1, disks={"logs": LOGS}), []),
        (pool(disks=None), []),
        (data(gb=99), [(*DISK, "gb")]),
        (data(tier="low"), [(*DISK, "tier")]),
        ({"name": "other"}, [DISK]),
        ({"unique_id": "mine"}, [DISK]),
        (pool(disks={"data": None, "logs": LOGS}), [DISK]),
        ({"pools": {"main": None, "new": POOL}}, [DISK]),
        (pool(count=1, disks={"data": {"keep": True}}), [(*DISK, "keep")]),
    ],
)
def test_an_edit_is_refused_if_it_would_lose_the_data_of_a_disk_that_is_still_wanted(cloud, edit, paths):
    assert errors(deployed(BASES[cloud]), BASES[cloud], **edit) == paths


@pytest.mark.parametrize(
    ("cloud", "edited"),
    [
        ("azure", merge(BASES["azure"], {"zone": 2})),
        ("azure", merge(BASES["azure"], {"azure": {"resource_group": "another"}})),
        ("azure", merge(BASES["azure"], {"azure": {"disk_encryption_set": "keys/mine"}})),
        ("azure", BASES["gcp"]),
        ("gcp", merge(BASES["gcp"], {"zone": "us-central1-b"})),
        ("gcp", merge(BASES["gcp"], {"gcp": {"project": "another"}})),
        ("gcp", merge(BASES["gcp"], {"gcp": {"kms_key": KMS_KEY}})),
        ("gcp", BASES["azure"]),
    ],
)
def test_a_disk_neither_moves_nor_gets_another_key(cloud, edited):
    assert errors(deployed(BASES[cloud]), edited) == [DISK]


def test_a_key_that_the_state_hides_is_no_change():
    hidden = {"diskEncryptionKey": {"4dabf18193072939515e22adb298388d": "secret"}}
    resources = [replace(each, outputs=each.outputs | hidden) for each in deployed(BASES["gcp"])]
    assert errors(resources, BASES["gcp"], gcp={"kms_key": KMS_KEY}) == []


@pytest.mark.parametrize(("edit", "paths"), [(data(gb=50), []), ({"zone": "us-central1-b"}, [DISK])])
def test_a_disk_that_a_person_has_deleted_may_change_but_only_in_its_place(edit, paths):
    assert errors(deployed(BASES["gcp"]), BASES["gcp"], lambda _: None, **edit) == paths


@CLOUDS
@pytest.mark.parametrize(("keep", "topic"), [(False, Topic.SETTINGS), (True, Topic.KEPT_DISK)])
def test_a_disk_that_leaves_the_stack_is_named_in_a_warning(cloud, keep, topic):
    base = merge(BASES[cloud], data(keep=keep))
    *_, stays, leaves = resources = deployed(base)
    [warning] = findings(resources, base, **pool(count=1))
    assert (warning.severity, warning.topic) == (Severity.WARNING, topic)
    assert (leaves.id in warning.message, stays.id in warning.message) == (True, False)


def test_a_kept_disk_may_be_renamed_because_nothing_deletes_it():
    base = merge(BASES["gcp"], data(keep=True))
    assert errors(deployed(base), base, **pool(disks={"data": None, "logs": LOGS})) == []


@CLOUDS
@pytest.mark.parametrize(
    ("keep", "in_cloud", "expected", "imported"),
    [
        (True, {}, [(Severity.WARNING, Topic.ADOPTED_DISK, DISK)], "id"),
        (True, {"gb": 50}, [(Severity.WARNING, Topic.ADOPTED_DISK, DISK)], "id"),
        (True, {"gb": 200}, [(Severity.ERROR, Topic.SETTINGS, (*DISK, "gb"))], "id"),
        (True, {"type": "another"}, [(Severity.ERROR, Topic.SETTINGS, (*DISK, "tier"))], "id"),
        (True, {"user": "their-vm"}, [(Severity.ERROR, Topic.SETTINGS, DISK)], None),
        (True, None, [(Severity.WARNING, Topic.KEPT_DISK, DISK)], None),
        (False, {}, [], None),
    ],
    ids=["same", "smaller", "larger", "other type", "attached", "absent", "without keep"],
)
def test_a_kept_disk_that_the_state_lacks_is_adopted_as_it_is(cloud, keep, in_cloud, expected, imported):
    def find_disk(wanted):
        if in_cloud is None:
            return None
        facts = replace(wanted, **{key: value for key, value in in_cloud.items() if key != "user"})
        return ExistingDisk("id", facts, in_cloud.get("user"), is_kept=True)

    blueprint = Declared(BASES[cloud], **pool(count=1, disks={"data": {"keep": keep}})).blueprint
    guarded, found = guard(blueprint, StoredState(), find_disk, None)
    assert not any(each.import_ for each in blueprint.declarations)
    assert [(each.severity, each.topic, each.path) for each in found] == expected
    [disk] = (each for each in guarded.declarations if each.kind == "Disk")
    assert (disk.import_, disk.ignore_changes == ["*"], disk.retain_on_delete) == (imported, bool(imported), keep)
    assert ("100 GB" in str(select(found, topic=Topic.ADOPTED_DISK))) == (in_cloud == {"gb": 50})


@pytest.mark.parametrize(
    ("base", "loss"),
    [
        (AZURE, {"region": "eastus"}),
        (AZURE, {"azure": {"resource_group": "my-rg"}}),
        (AZURE, {"unique_id": "new"}),
        (BASES["azure"], pool(disks=None)),
        (BASES["gcp"], pool(disks=None)),
        (GCP, pool(count=0)),
        (GCP, {"pools": {"main": None, "new": {}}}),
    ],
)
@pytest.mark.parametrize(("was", "now"), [(True, True), (True, False), (False, True), (False, False)])
def test_a_loss_is_refused_if_the_state_or_the_config_says_protect(base, loss, was, now):
    resources = deployed(base, protect=was)
    assert errors(resources, base, protect=now, **loss) == ([("protect",)] if was or now else [])
    assert errors(resources, base, protect=now) == []


def group(**flags):
    return [stored(GROUP_TYPE, "group", f"/subscriptions/s/resourceGroups/{OWN_GROUP}", **flags)]


@pytest.mark.parametrize(
    "moved",
    [
        merge(AZURE, {"region": "eastus"}),
        merge(AZURE, {"azure": {"resource_group": "my-rg"}}),
        merge(AZURE, {"unique_id": "new"}),
        GCP,
    ],
)
def test_the_cluster_leaves_a_group_only_if_pulumi_would_not_delete_it(moved):
    assert errors(group(), moved) == [("azure", "resource_group")]
    assert errors(group(is_retained=True), moved) == errors(group(is_read=True), moved) == []


def test_staying_in_a_group_that_is_not_retained_is_refused_only_if_the_engine_has_doomed_it():
    assert errors(group(), AZURE) == errors(group(), AZURE, azure={"resource_group": OWN_GROUP.upper()}) == []
    [refusal] = findings(group(is_superseded=True), AZURE)
    assert (refusal.path, refusal.severity) == (("azure", "resource_group"), Severity.ERROR)
    assert "lodger launch dev" in refusal.message


def test_another_cluster_of_the_stack_is_left_out():
    theirs = stored(GROUP_TYPE, "group", "/subscriptions/s/resourceGroups/theirs", cluster="other")
    assert findings([theirs], AZURE) == []


@CLOUDS
def test_the_program_stops_before_any_write_at_a_kept_disk_that_another_stack_uses(tmp_path, cloud):
    files = Stack(tmp_path).configure(BASES[cloud], **pool(count=1, disks={"data": {"keep": True}}))
    with files.world() as world:
        run_program(tmp_path, "dev", Deployment(getattr(world, cloud)()))
        world.store.calls.clear()
        # Under mocks there is never a previous state, so this is another stack of the same name.
        with pytest.raises(pulumi.RunError, match=r"pools\.main\.disks\.data: .*attached"):
            run_program(tmp_path, "dev", Deployment(getattr(world, cloud)()))
        assert not any(call.is_write for call in world.store.calls)
