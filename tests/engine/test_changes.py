"""Each key, changed on a running cluster, against what the config reference says of it."""

import json

import pytest

from lodger.plan.deferred import offline
from lodger.sandbox import gcp_kinds
from lodger.spec.base import Change
from lodger.spec.layers import merge, nest
from support.blueprints import Declared
from support.common import AZURE, GCP, OTHER_KEY, pool
from support.engine import writes
from support.many import Many
from write_reference import entries

REFERENCE = {entry.key: entry.change for entry in entries() if entry.change}
ALLOW = {"ssh": {"allow_from": ["192.0.2.0/24"]}}
BASES = {"azure": merge(AZURE, ALLOW), "gcp": merge(GCP, ALLOW)}


TWO_POOLS = {"pools": {"extra": {}}, "head": "main", "public_ips": "head"}
QUEUED = {**pool(gpus="L4", count=2), "gcp": {"flex_start": {}}}

# For each key: its new value, and what the cluster has beforehand besides the base.
BOTH = {
    "name": ("other", {}),
    "unique_id": ("mine", {}),
    "tags": ({"team": "ml"}, {}),
    "public_ips": ("head", pool(count=2)),
    "egress": ("none", TWO_POOLS),
    "firewall": (False, {}),
    "ports": ([8265], {}),
    "head": ("extra", TWO_POOLS),
    "ssh.user": ("me", {}),
    "ssh.public_key": (OTHER_KEY, {}),
    "ssh.allow_from": (["192.0.2.0/24", "198.51.100.0/24"], {}),
    "pools.NAME.count": (2, {}),
    "pools.NAME.gpus": ("T4", {}),
    "pools.NAME.cpus": (4, {}),
    "pools.NAME.memory_gb": (32, {}),
    "pools.NAME.spot": (True, {}),
    "pools.NAME.disk_gb": (300, {}),
    "pools.NAME.disk_tier": ("low", {}),
    "pools.NAME.gpu_driver": ("none", pool(gpus="T4")),
    "pools.NAME.close_placement": (True, {}),
}
EDITS = {
    "azure": {
        **BOTH,
        "region": ("eastus", {}),
        "zone": (2, {}),
        "allowed_machines": (["Standard_E*"], {}),
        "pools.NAME.machine": ("Standard_E4ds_v5", {}),
        "pools.NAME.image": ("a:b:c:d", pool(gpus="A10", gpu_driver="install")),
        "pools.NAME.image_plan": ("a:b:c", pool(image="a:b:c:d")),
        "pools.NAME.max_price": (1.5, pool(spot=True)),
        "pools.NAME.accelerated_networking": (False, {}),
        "identity.existing": ("ids/mine", {"identity": {}}),
        "identity.grants": (
            [{"role": "AcrPull"}],
            {"identity": {"grants": [{"role": "Reader"}], "assign_roles": True}},
        ),
        "identity.assign_roles": (True, {"identity": {"grants": [{"role": "Reader"}]}}),
        "azure.resource_group": ("my-rg", {}),
        "azure.subnet": ("net/corp/ml", {}),
        "azure.route_table": ("net/out", {}),
        "azure.trusted_launch": (True, {}),
    },
    "gcp": {
        **BOTH,
        "region": ("us-east1", {"zone": None, "region": "us-central1", "public_ips": "none"}),
        "zone": ("us-central1-b", {}),
        "allowed_machines": (["n2d-*"], {}),
        "pools.NAME.machine": ("e2-standard-4", {}),
        "pools.NAME.image": ("projects/mine/global/images/own", {}),
        "pools.NAME.accelerated_networking": (True, {}),
        "pools.NAME.reservation": ("mine", {}),
        "identity.existing": ("trainer@my-project.iam.gserviceaccount.com", {"identity": {}}),
        "identity.grants": (
            [{"role": "browser"}],
            {"identity": {"grants": [{"role": "viewer"}], "assign_roles": True}},
        ),
        "identity.assign_roles": (True, {"identity": {"grants": [{"role": "viewer"}]}}),
        "gcp.project": ("other", {"identity": {}}),
        "gcp.subnet": ("ml", {}),
        "gcp.network": ("host/new", {"firewall": True, "gcp": {"subnet": "ml", "network": "host/old"}}),
        "gcp.iap": (True, {}),
        "gcp.os_login": (True, {}),
        "gcp.shielded_vm": (True, {}),
        "gcp.flex_start.run_duration": ("1h", QUEUED),
        "gcp.flex_start.attempt": (2, QUEUED),
    },
}
# What the cloud cannot do in place is a replacement, and never an update that fails.
EXCEPTIONS = {
    "azure": {
        "to NVMe": (pool(machine="Standard_D2s_v6"), {}),
        "to Arm": (pool(machine="Standard_D2ps_v5"), {}),
        "placed": (pool(cpus=4), pool(close_placement=True)),
    },
    "gcp": {
        "smaller disk": (pool(disk_gb=255), {}),
        "to NVMe": (pool(machine="c3-standard-4"), pool(accelerated_networking=True)),
        "local SSD": (pool(gpus="A100-80GB:2"), pool(gpus="A100-80GB")),
        "local SSD and an account": ({"identity": {}}, pool(gpus="A100-80GB")),
    },
}


def setting(key, value):
    return nest(key.replace("NAME", "main").split("."), value)


def change_made(stack, case, before, after, calls):
    own = {id_: vm for id_, vm in before.items() if stack.owns(case, id_)}
    own_writes = [call for call in calls if call.is_write and stack.owns(case, call.id, call.inputs)]
    assert own, case
    if any(id_ not in after or after[id_][0] != uid for id_, (uid, _) in own.items()):
        return Change.REPLACE
    was_stopped = any(permission == "compute.instances.stop" for call in own_writes for permission, _ in call.checked)
    if was_stopped or any(after[id_] != vm for id_, vm in own.items()):
        return Change.REBOOT
    return Change.IN_PLACE if own_writes else Change.NOTHING


@pytest.mark.parametrize("cloud", BASES)
def test_each_edit_previews_and_does_what_the_reference_says(tmp_path, cloud):
    cases = {key: (setting(key, value), start) for key, (value, start) in EDITS[cloud].items()} | EXCEPTIONS[cloud]
    expected = {case: REFERENCE[case][cloud] if case in REFERENCE else Change.REPLACE for case in cases}
    starts = {case: merge(BASES[cloud], start) for case, (_, start) in cases.items()}
    stack = Many(tmp_path, roles=["Owner"])
    stack.declare(starts).up()
    with stack.world() as world:
        for request in world.store.of_type(gcp_kinds.REQUEST):
            world.gcp().move_request(request, "granted")
    before = stack.vms()

    stack.declare({case: merge(starts[case], edit) for case, (edit, _) in cases.items()})
    steps = json.loads(stack.pulumi("preview", "--json").stdout)["steps"]
    replaced = {step["urn"].split("::")[-1] for step in steps if step["op"] == "replace"}
    shown = {case for case in cases if replaced & {f"{case}-main-0", f"{case}-main-group"}}
    assert shown == {case for case, change in expected.items() if change == Change.REPLACE}

    calls, after = stack.up().calls, stack.vms()
    assert {case: change_made(stack, case, before, after, calls) for case in cases} == expected
    stack.destroy()
    assert stack.leftovers() == []


def test_a_change_of_cloud_moves_the_whole_cluster(stack):
    stack.configure(AZURE).up()
    stack.configure(GCP).up()
    assert REFERENCE["cloud"]["azure"] == Change.REPLACE
    assert {leftover.split("/")[0] for leftover in stack.leftovers()} == {"projects"}


@pytest.mark.parametrize("cloud", BASES)
def test_every_key_that_reaches_the_cloud_is_tried(cloud):
    other = "gcp." if cloud == "azure" else "azure."
    reaching = {
        key for key, change in REFERENCE.items() if change[cloud] != Change.NOTHING and not key.startswith(other)
    }
    assert reaching == {"cloud", *EDITS[cloud]}


@pytest.mark.parametrize("cloud", BASES)
def test_the_other_keys_change_no_resource(cloud):
    values = {
        "protect": True,
        "pools.NAME.max_price": 1,
        "pools.NAME.image_plan": "a:b:c",
        "pools.NAME.task": {"run": "x"},
        "task.docker.pull": False,
        "task.tools": "conda",
        "task.mounts.PATH.mode": "copy",
        "task.mounts.PATH.read_only": True,
        "task.mounts.PATH.sign_in": "none",
        "task.mounts.PATH.source": "gs://things",
        "buckets.keys": "s3",
        "buckets.endpoints": {"s3": "https://example.com"},
        "buckets.sas_duration": "1d",
        **{f"mirrors.{key}": "https://example.com" for key in ("micromamba", "conda_forge")},
        **{key: {"x": "1"} for key in ("task.ray.resources", "task.envs", "task.file_mounts")},
    }

    def inputs(**changes):
        return [offline(each.inputs) for each in Declared(BASES[cloud], **changes).blueprint.declarations]

    for key in (key for key, change in REFERENCE.items() if change[cloud] == Change.NOTHING):
        assert inputs(**setting(key, values.get(key, "text"))) == inputs(), key


def test_resizing_touches_only_the_last_nodes(tmp_path):
    def clusters(**pools):
        return {cloud: merge(base, {"head": "main", "pools": pools}) for cloud, base in BASES.items()}

    stack = Many(tmp_path)
    stack.declare(clusters(main={"count": 2})).up()
    first_two = stack.vms()
    grown = writes(stack.declare(clusters(main={"count": 4}, added={})).up())
    assert grown == {
        f"create {each}": 3 for each in ("PublicIPAddress", "NetworkInterface", "VirtualMachine", "Instance")
    }
    shrunk = writes(stack.declare(clusters(main={"count": 2})).up())
    assert shrunk == {write.replace("create", "delete"): 3 for write in grown}
    assert stack.vms() == first_two
    assert len(stack.records("disk")) == 4


@pytest.mark.parametrize("cloud", BASES)
def test_protect_stops_any_loss_of_a_node(stack, cloud):
    stack.configure(BASES[cloud], **pool(count=2)).up()
    nodes, protected = stack.nodes(), merge(stack.config["lodger:cluster"], {"protect": True})
    assert "already exist" in stack.configure(protected, **pool(disk_gb=100)).up(ok=False).stdout
    stack.configure(protected).up()
    for loss in (pool(count=1), {"region": "eastus"} if cloud == "azure" else {"zone": "us-east1-b"}):
        assert "protect" in stack.configure(protected, **loss).up(ok=False).stdout
    stack.destroy(ok=False)
    assert stack.nodes() == nodes
