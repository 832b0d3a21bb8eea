"""The real gcloud under `lodger status`, `stop` and `start`, and the sandbox's mock beside it."""

import pytest

from lodger.errors import LodgerError
from lodger.gcp.deployed.live import DEPLOYED
from lodger.model.live import StackQuery
from lodger.model.record import ClusterRecord, NodeRecord, QueuedPoolRecord, TpuRecord
from lodger.sandbox.gcp import kinds
from lodger.sandbox.gcp.endpoints import describe_bulk_group
from lodger.sandbox.store import Record
from real.admin_api import gcloud_signed_in
from real.discovery import document
from real.mock_clients import FAILS, MockClients
from real.permissions import permissions_for
from support.blueprints import Declared
from support.common import GCP, plan_of, pool

ZONE = "projects/my-project/zones/us-central1-a"
SUBNET = "projects/my-project/regions/us-central1/subnetworks/ml"
GROUP = f"{ZONE}/instanceGroupManagers/dev-gpu"
REQUEST = f"{GROUP}/resizeRequests/dev-gpu"
WITH_LOCAL_SSD = "a2-ultragpu-1g"
FLEX_START = {"gcp": {"flex_start": {"run_duration": "1h"}}, **pool(gpus="L4")}
RECORD = ClusterRecord(name="dev", cloud="gcp", head="a", user="ubuntu", project="my-project", zone="us-central1-a")


@pytest.fixture
def api(monkeypatch, tmp_path):
    with gcloud_signed_in(monkeypatch, tmp_path) as api:
        api.add_subnet(SUBNET)
        yield api


class Clouds:
    """Makes the same things in the fake API and in the sandbox."""

    def __init__(self, api, folder):
        self.api, self.sandbox = api, MockClients(folder, GCP)

    def node(self, name, state="running", machine="n2-standard-2", group=None):
        path = f"{ZONE}/instances/{name}"
        if state != "gone":
            disk = {
                "initializeParams": {"diskSizeGb": 10, "sourceImage": "projects/p/global/images/i", "diskType": "t"}
            }
            card = {"subnetwork": SUBNET, "accessConfigs": [{}]}
            vm = self.api.add_instance(path, {"machineType": machine, "disks": [disk], "networkInterfaces": [card]})
            if state == "stopped":
                self.api.power_off(path)
            [card] = vm["networkInterfaces"]
            cards = [
                {"networkIp": card["networkIP"], "accessConfigs": [{"natIp": card["accessConfigs"][0].get("natIP")}]}
            ]
            fields = {"instanceId": vm["id"], "currentStatus": vm["status"], "networkInterfaces": cards}
            inputs = {"machineType": machine, "networkInterfaces": [{"accessConfigs": [{}]}]}
            self._store(Record(path, kinds.INSTANCE, inputs, fields, parent=group and group.lower()))
        return NodeRecord(name=name, pool=name, index=0, machine=machine, local_ssd=machine == WITH_LOCAL_SSD, id=path)

    def queued_pool(self, request, *, has_group=True):
        if has_group:
            self.api.put(GROUP, {"baseInstanceName": "dev-gpu"})
            self._store(Record(GROUP, kinds.GROUP))
        if request:
            self.api.put(REQUEST, {"state": request})
            self._store(Record(REQUEST, kinds.REQUEST, state={"state": request}, parent=GROUP.lower()))
        queued = QueuedPoolRecord(pool="gpu", count=1, machine="g2-standard-4", group="dev-gpu")
        return RECORD.model_copy(update={"queued_pools": (queued,)})

    def slice(self, state, *hosts):
        """Of two hosts. The fake API answers with the mock's description, once Google's schema has passed it."""
        group = Record(GROUP, kinds.GROUP, {"targetSize": 2}, {"bulk": state, "targetSize": 2}, uses=["a", "b"])
        if state:
            self._store(group)
            for index, host in enumerate(hosts):
                self.node(f"dev-gpu-{index}", host, "ct6e-standard-4t", GROUP)
            with self.sandbox.world() as world:
                described = describe_bulk_group(world.gcp(), group)
            assert document("compute", "v1").mistakes_in(described, {"$ref": "InstanceGroupManager"}) == []
            self.api.put(GROUP, {"baseInstanceName": "dev-gpu", **described})
        facts = {"machine": "ct6e-standard-4t", "tpu": TpuRecord(chips=4, hosts=2), "group": "dev-gpu"}
        return RECORD.model_copy(update={"queued_pools": (QueuedPoolRecord(pool="tpu", count=2, **facts),)})

    def refuse(self, method, permission=None):
        self.api.denied = {method}
        self.sandbox.refuse(permission or method)

    def _store(self, record):
        with self.sandbox.world() as world:
            world.store.put(record)


@pytest.fixture
def clouds(api, tmp_path):
    return Clouds(api, tmp_path)


def cluster(*nodes):
    return RECORD.model_copy(update={"nodes": nodes})


def used(api):
    return {permission for request in api.requests for permission in permissions_for(request)}


def listed_for(step, **settings):
    return {need.permission for need in Declared(GCP, **settings).needs if step in need.steps}


def test_status_reads_each_state_and_address_with_just_the_listed_permissions(api, clouds):
    record = cluster(clouds.node("a"), clouds.node("b", "stopped"), clouds.node("c", "gone"))
    survey = clouds.sandbox.agreed(lambda: DEPLOYED.survey(record))
    assert survey.power == {"a": "running", "b": "stopped", "c": "gone"}
    [card] = api.things[f"{ZONE}/instances/a"]["networkInterfaces"]
    assert survey.record.nodes[0].private_ip == card["networkIP"]
    assert [node.public_ip for node in survey.record.nodes] == [card["accessConfigs"][0]["natIP"], None, None]
    assert used(api) == listed_for("status")


def test_the_search_finds_the_stacks_vms_by_name_with_just_the_listed_permissions(api, clouds):
    plan = plan_of(GCP, zone="us-east1-b")
    own = clouds.node(plan.names.make("gpu", 7), machine=WITH_LOCAL_SSD)
    clouds.node("theirs")
    [found] = clouds.sandbox.agreed(lambda: list(DEPLOYED.search(StackQuery([plan.names], plan=plan))))
    assert (found.item, found.zone) == (own.model_copy(update={"pool": "gpu", "index": 7}), RECORD.zone)
    assert used(api) == listed_for("status")


def test_a_refused_list_is_an_error_and_not_a_cluster_that_is_gone(clouds):
    record = cluster(clouds.node("a"))
    clouds.refuse("compute.instances.list")
    assert clouds.sandbox.agreed(lambda: DEPLOYED.survey(record)) == FAILS


@pytest.mark.parametrize(
    ("step", "before", "status", "after"),
    [("stop", "running", "TERMINATED", "stopped"), ("start", "stopped", "RUNNING", "running")],
)
def test_stop_and_start_take_only_listed_permissions(api, clouds, step, before, status, after):
    record = cluster(clouds.node("a", before), clouds.node("b", before), clouds.node("c", before, WITH_LOCAL_SSD))
    assert clouds.sandbox.agreed(lambda: getattr(DEPLOYED, step)(record, record.nodes)) is None
    assert [api.things[path]["status"] for path in api.paths("instances")] == [status] * 3
    assert used(api) - listed_for(step) == set()
    assert clouds.sandbox.agreed(lambda: DEPLOYED.survey(record).power) == dict.fromkeys("abc", after)


def test_a_refused_stop_is_an_error(clouds):
    record = cluster(clouds.node("a"))
    clouds.refuse("compute.instances.stop")
    assert clouds.sandbox.agreed(lambda: DEPLOYED.stop(record, record.nodes)) == FAILS


def test_a_vm_that_is_gone_fails_the_stop_and_the_others_still_stop(clouds):
    record = cluster(clouds.node("a", "gone"), clouds.node("b"))
    assert clouds.sandbox.agreed(lambda: DEPLOYED.stop(record, record.nodes)) == FAILS
    assert clouds.sandbox.agreed(lambda: DEPLOYED.survey(record).power) == {"a": "gone", "b": "stopped"}


def test_a_vm_with_local_ssds_that_fails_to_stop_does_not_keep_the_others_running(api, clouds):
    record = cluster(clouds.node("a", "gone", WITH_LOCAL_SSD), clouds.node("b"))
    assert clouds.sandbox.agreed(lambda: DEPLOYED.stop(record, record.nodes)) == FAILS
    assert api.things[f"{ZONE}/instances/b"]["status"] == "TERMINATED"


def test_a_start_that_finds_no_capacity_for_one_vm_says_why(api, clouds):
    record = cluster(clouds.node("a", "stopped"), clouds.node("b", "stopped"))
    api.fail_start_of("b", "The zone does not have enough resources.")
    with pytest.raises(LodgerError, match="does not have enough resources"):
        DEPLOYED.start(record, record.nodes)
    assert api.things[f"{ZONE}/instances/a"]["status"] == "RUNNING"


@pytest.mark.parametrize(
    ("request_state", "has_group", "reading"),
    [("ACCEPTED", True, "queued"), ("FAILED", True, "failed"), (None, True, "ended"), (None, False, "ended")],
    ids=["queued", "failed", "request purged", "group deleted"],
)
def test_status_tells_why_a_flex_start_pool_has_no_nodes(api, clouds, request_state, has_group, reading):
    record = clouds.queued_pool(request_state, has_group=has_group)
    assert clouds.sandbox.agreed(lambda: DEPLOYED.survey(record).requests["gpu"].state) == reading
    assert used(api) == listed_for("status", **FLEX_START)


def test_status_finds_the_vms_of_a_granted_pool(clouds):
    record = clouds.queued_pool("SUCCEEDED")
    clouds.node("dev-gpu-x1zq", group=GROUP)
    clouds.node("neighbour")
    survey = clouds.sandbox.agreed(lambda: DEPLOYED.survey(record))
    assert (survey.power, survey.requests) == ({"dev-gpu-x1zq": "running"}, {})


def test_a_refused_look_at_a_group_is_an_error_and_not_a_run_that_has_ended(clouds):
    record = clouds.queued_pool("SUCCEEDED")
    clouds.refuse("compute.instanceGroupManagers.listManagedInstances", "compute.instanceGroupManagers.get")
    assert clouds.sandbox.agreed(lambda: DEPLOYED.survey(record)) == FAILS


@pytest.mark.parametrize(
    ("state", "hosts", "reading", "words"),
    [
        ("queued", (), "queued", "is queued. GCP says: The zone does not have enough resources"),
        ("granted", ("running", "running"), None, ""),
        ("granted", ("stopped", "running"), "failed", "with 1 of its 2 hosts running"),
        (None, (), "ended", "raise pools.tpu.attempt"),
    ],
    ids=["queued", "granted", "preempted", "group deleted"],
)
def test_status_tells_how_a_slice_stands_and_shows_each_host(api, clouds, state, hosts, reading, words):
    record = clouds.slice(state, *hosts)
    survey = clouds.sandbox.agreed(lambda: DEPLOYED.survey(record))
    assert list(survey.power.values()) == list(hosts)
    assert [(each.state, words in each.explanation) for each in survey.requests.values()] == [(reading, True)] * bool(
        reading
    )
    unused = set() if state else {"compute.autoscalers.list"}
    assert used(api) == listed_for("status", **pool(tpu="v6e-16")) - unused
