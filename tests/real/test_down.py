"""The real az and gcloud under the listing of `lodger down` and the lines that it prints, with the mocks beside."""

import pytest

from lodger.azure.deployed.state import DISK_TYPE, GROUP_TYPE, VM_TYPE
from lodger.azure.ids import OWNER_TAG
from lodger.azure.resources.group import generated_name, owner_mark
from lodger.model import clouds
from lodger.model.live import StackQuery
from lodger.sandbox.gcp.kinds import INSTANCE
from lodger.sandbox.store import Record
from real.admin_api import gcloud_signed_in
from real.arm_api import ROOT, VMS, az_signed_in
from real.clients import OTHER_SUBSCRIPTION, SUBSCRIPTION, shell
from real.mock_clients import MockClients
from support.common import AZURE, GCP, plan_of, stored

azure, gcp = clouds.deployed("azure"), clouds.deployed("gcp")
DISKS = "Microsoft.Compute/disks"
VM_PROFILES = {"hardwareProfile": {"vmSize": "Standard_D2s_v5"}, "osProfile": {}, "storageProfile": {}}
#: In an order in which Azure lets them go.
AZURE_TYPES = (
    *("Microsoft.DevTestLab/schedules", VMS),
    *("Microsoft.Compute/availabilitySets", "Microsoft.Compute/proximityPlacementGroups"),
    *(
        "Microsoft.Network/networkInterfaces",
        DISKS,
        "Microsoft.Network/virtualNetworks",
        "Microsoft.Network/natGateways",
    ),
    *("Microsoft.Network/publicIPAddresses", "Microsoft.Network/networkSecurityGroups"),
    *("Microsoft.Network/applicationSecurityGroups", "Microsoft.ManagedIdentity/userAssignedIdentities"),
)
#: Not where the config has them, since it may have changed.
GCP_PLACES = (
    *("zones/us-east4-c/instanceGroupManagers", "regions/us-east4/instanceTemplates", "zones/us-east4-c/instances"),
    *("regions/us-east4/resourcePolicies", "zones/us-east4-c/disks", "global/firewalls", "regions/us-east4/routers"),
    *("regions/us-east4/subnetworks", "global/networks"),
)


class BothAzures:
    """The fake behind the real az, and the sandbox, with the same contents."""

    def __init__(self, arm, sandbox):
        self.arm, self.sandbox, self.agreed = arm, sandbox, sandbox.agreed
        self.plan = plan_of(AZURE, unique_id="abc123")
        self.group = f"{ROOT}/resourceGroups/{generated_name(self.plan)}"
        self.entries = [stored(GROUP_TYPE, "group", self.group)]
        self.query = StackQuery([self.plan.names], entries=self.entries, plan=self.plan)
        self.name = self.plan.names.make("main", 0)

    def add(self, type_=None, name=None):
        id_ = f"{self.group}/providers/{type_}/{name}" if type_ else self.group
        own = {"location": "westus"} | ({"sku": {"name": "Premium_LRS"}} if type_ == DISKS else {})
        own |= {} if type_ else {"tags": {OWNER_TAG: owner_mark(self.plan)}}
        size = {"diskSizeGB": 128} if type_ == DISKS else {}
        size |= VM_PROFILES if type_ == VMS else {}
        self.arm.add(id_, **size).update(own)
        with self.sandbox.world() as world:
            world.store.put(Record(id_, {None: GROUP_TYPE, VMS: VM_TYPE}.get(type_, "existing"), own | size))
        return id_

    def tidy(self):
        return list(azure.remove_empty_groups(self.query, []))


@pytest.fixture
def both(monkeypatch, tmp_path):
    # Lodger must not depend on which subscription az has selected.
    with az_signed_in(monkeypatch, tmp_path, selected=OTHER_SUBSCRIPTION) as arm:
        monkeypatch.setenv("AZURE_CORE_DISABLE_CONFIRM_PROMPT", "true")
        yield BothAzures(arm, MockClients(tmp_path, AZURE))


def test_az_lists_each_kind_and_the_printed_lines_delete_just_those(both):
    group, own = both.add(), [both.add(type_, both.name) for type_ in AZURE_TYPES]
    theirs = [both.add(VMS, "theirs"), both.add("Microsoft.Compute/snapshots", both.name)]
    listing = both.agreed(lambda: azure.leftovers(both.query))
    assert ([each.id for each in listing.found], listing.unknown) == (own, {})
    assert [(each.gb, each.hourly > 0) for each in listing.found if each.kind == "disk"] == [(128, True)]

    for each in listing.found:
        shell(each.command)
    assert {each["id"] for each in both.arm.resources.values()} == {group, *theirs}
    [line] = both.tidy()
    assert line.endswith(f"It holds {both.name}, theirs.")

    # The list goes on showing what was deleted.
    both.arm.stale_list = [both.arm.resources.pop(id_.lower()) for id_ in theirs][:1]
    assert "Deleted the resource group" in both.tidy()[0]
    assert both.arm.resources == {}


def test_az_tells_a_group_that_is_gone_from_one_that_it_may_not_read_in_full(both):
    def unknown():
        return list(azure.leftovers(both.query).unknown)

    assert both.agreed(unknown) == []
    both.add()

    both.arm.held = {"actions": ["Microsoft.Compute/*", "Microsoft.Resources/*"], "notActions": []}
    both.sandbox.grant(*both.arm.held["actions"])
    [line] = both.agreed(both.tidy)
    assert "it may not be empty" in line

    both.arm.refused = {"Microsoft.Resources/subscriptions/resourcegroups/read"}
    both.sandbox.refuse(*both.arm.refused)
    assert both.agreed(unknown) == [f"the resource group {generated_name(both.plan)}"]


def test_az_finds_a_group_that_the_state_lacks_in_the_providers_subscription(both, monkeypatch):
    monkeypatch.setenv("ARM_SUBSCRIPTION_ID", SUBSCRIPTION)
    group = both.add()
    both.query = StackQuery([both.plan.names], plan=both.plan)
    assert both.agreed(both.tidy) == [f"Deleted the resource group {generated_name(both.plan)}, which was empty."]
    assert group.lower() not in both.arm.resources


def test_az_finds_the_stacks_vms_by_name_without_a_state(both, monkeypatch):
    monkeypatch.setenv("ARM_SUBSCRIPTION_ID", SUBSCRIPTION)
    query = StackQuery([both.plan.names], plan=both.plan)
    both.add()
    own = both.add(VMS, both.name)
    both.add(VMS, "theirs")
    found = both.agreed(lambda: {(each.item.id, each.item.key, each.item.machine) for each in azure.search(query)})
    assert found == {(own, "main-0", "Standard_D2s_v5")}


def test_az_is_asked_for_each_thing_since_its_list_lags(both):
    both.add()
    deleted, kept = both.add(VMS, both.name), both.add(DISKS, both.plan.names.make("main", 0, "data", "x"))
    both.arm.stale_list = [both.arm.resources.pop(deleted.lower())]
    both.entries.append(stored(DISK_TYPE, "main-0-data-data", kept, is_retained=True))
    found = azure.leftovers(both.query).found
    assert [(each.id, each.is_kept) for each in found] == [(kept, True)]
    assert both.tidy()[0].endswith(f"It holds {kept.rpartition('/')[2]}.")


@pytest.fixture
def api(monkeypatch, tmp_path):
    with gcloud_signed_in(monkeypatch, tmp_path) as api:
        monkeypatch.setenv("CLOUDSDK_CORE_DISABLE_PROMPTS", "true")
        yield api


def test_gcloud_lists_each_kind_and_the_printed_lines_delete_just_those(api, tmp_path):
    queued = {"gcp": {"flex_start": {}}, "pools": {"main": {"machine": "a2-highgpu-1g"}}}
    plan, sandbox = plan_of(GCP, identity={}, **queued), MockClients(tmp_path, GCP)
    sandbox.grant("*")

    def add(name):
        paths = [f"projects/my-project/{place}/{name}" for place in GCP_PLACES]
        paths.append(f"projects/my-project/serviceAccounts/{name}@my-project.iam.gserviceaccount.com")
        with sandbox.world() as world:
            for path in paths:
                if "/disks/" in path:
                    api.add_disk(path, {"sizeGb": 100, "type": "pd-ssd"})
                    world.store.put(Record(path, "existing", {"size": 100, "type": "pd-ssd"}))
                elif "/instances/" in path:
                    api.put(path, {})["disks"] = []
                    state = {"instanceId": "1", "currentStatus": "RUNNING"}
                    world.store.put(Record(path, INSTANCE, {"machineType": "e2-micro"}, state))
                elif "/serviceAccounts/" in path:
                    api.things[path] = {"name": path, "email": path.rpartition("/")[2]}
                    world.store.put(Record(path, "existing"))
                else:
                    api.put(path, {})
                    world.store.put(Record(path, "existing"))
        return paths

    own, theirs = add(plan.names.make("main", 0)), add("theirs")
    listing = sandbox.agreed(lambda: gcp.leftovers(StackQuery([plan.names], plan=plan)))
    assert ([each.id for each in listing.found], listing.unknown) == (own, {})
    assert [(each.gb, each.hourly > 0) for each in listing.found if each.kind == "disk"] == [(100, True)]
    for each in listing.found:
        shell(each.command)
    assert api.things.keys() == {"projects/my-project", *theirs}


def test_a_refusal_by_google_is_no_empty_list_and_a_plain_stack_asks_for_no_groups(api):
    plan = plan_of(GCP)
    assert gcp.leftovers(StackQuery([plan.names], plan=plan)).unknown == {}
    api.denied = {each.method for each in api.requests}
    assert not [each for each in api.denied if "instanceGroup" in each or "Templates" in each or "iam" in each]
    unknown = gcp.leftovers(StackQuery([plan.names], plan=plan)).unknown
    assert len(unknown) == 7
    assert all("permission" in each for each in unknown.values())
