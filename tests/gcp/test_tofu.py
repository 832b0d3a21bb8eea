"""Every GCP resource that goes over the wire, against the real Google provider's validation."""

from collections import Counter

import pytest

from support import wire
from support.blueprints import declarable_kinds
from support.engine import kind
from support.tofu import Tofu

MISTAKES = [
    ("Instance", "bootDisk.initializeParams.sizeGb", 64, "size_gb"),
    ("Instance", "bootDisk.initializeParams.size", "large", "a number is required"),
    ("Instance", "machineType", None, '"machine_type" is required'),
    ("Instance", "networkInterfaces.0.nicType", "GVNIC2", "GVNIC2"),
    ("Instance", "networkInterfaces.0.accessConfigs.0.ephemeral", True, "ephemeral"),
    ("Instance", "guestAccelerators.0.count", None, '"count" is required'),
    ("Instance", "reservationAffinity.type", "SPECIFIC", "got SPECIFIC"),
    ("Instance", "serviceAccount.scopes", None, '"scopes" is required'),
    ("Instance", "instanceId", "1", "instance_id"),
    ("RegionInstanceTemplate", "name", "Not_A_Name", "Not_A_Name"),
    ("RegionInstanceTemplate", "scheduling.maxRunDuration.seconds", None, '"seconds" is required'),
    ("RegionInstanceTemplate", "shieldedInstanceConfig.enableTpm", True, "enable_tpm"),
    ("InstanceGroupManager", "instanceLifecyclePolicy.defaultActionOnFailure", "NOTHING", "got NOTHING"),
    ("ResizeRequest", "resizeBy", None, '"resize_by" is required'),
    ("ResourcePolicy", "groupPlacementPolicy.collocation", "CLOSE", "CLOSE"),
    ("Network", "name", "9lives", "9lives"),
    ("Subnetwork", "ipCidrRange", "10.42.0.0/40", "10.42.0.0/40"),
    ("Firewall", "direction", "INBOUND", "INBOUND"),
    ("Router", "vpc", "corp", "vpc"),
    ("RouterNat", "natIpAllocateOption", "AUTO", "got AUTO"),
    ("Account", "accountId", "short", "short"),
    ("IAMMember", "member", "someone@example.com", "member"),
    ("BucketIAMMember", "bucket", None, '"bucket" is required'),
]


@pytest.fixture(scope="module")
def tofu(tmp_path_factory):
    return Tofu(tmp_path_factory.mktemp("tofu"))


@pytest.fixture(scope="module")
def created(tofu, tmp_path_factory):
    return wire.creations(tmp_path_factory.mktemp("gcp"), "gcp")


def test_every_resource_of_every_example_passes(tofu, created):
    assert Counter(kind(call.type) for call in created) == wire.declared_kinds("gcp")
    assert {call.id: found for call, found in zip(created, tofu.complaints(created), strict=True) if found} == {}


def test_every_kind_that_lodger_can_declare_was_sent(created):
    assert {kind(call.type) for call in created} == declarable_kinds("gcp")


def test_each_planted_mistake_is_found(tofu, created):
    planted = [wire.with_mistake(created, resource, path, value) for resource, path, value, _ in MISTAKES]
    results = zip(MISTAKES, tofu.complaints(planted), strict=True)
    assert [(mistake, found) for mistake, found in results if mistake[-1] not in " ".join(found)] == []
