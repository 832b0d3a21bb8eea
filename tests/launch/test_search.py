"""The rounds of a search, with a clock that only sleeping moves. The engine's tests cover what a move deletes."""

import json
from types import SimpleNamespace

import pytest

from lodger.config.project import Project, write_project
from lodger.config.target import Target
from lodger.launch import search
from lodger.launch.consent import ChangedError, Consent, cloud_settings
from lodger.launch.places import places
from lodger.settings.layers import merge
from lodger.stack.engine import RunError, RunFailedError
from lodger.stack.state import Export
from support.common import GCP, pool

VM = "urn:pulumi:dev::p::lodger:index:GcpCluster$gcp:compute/instance:Instance::cluster-main-0"
FULL = "The zone does not have enough resources available to fulfill the request."
UNSOLD = "Machine type with name 'n2-standard-8' does not exist in zone 'us-central1-a'."


class Cloud:
    """Stands for both the engine and the clock. `refusal` gives the error of a zone at a time, if there is one."""

    stack = "dev"

    def __init__(self, root):
        write_project(root)
        self.project, self.now, self.tried = Project.require(root), 0, []
        self.resources, self.meanwhile = [], lambda: None
        self.configure()

    def configure(self, **changes):
        cluster = merge({**GCP, "fallbacks": [{"zone": "us-central1-b"}]}, changes)
        self.project.stack_path("dev").write_text(json.dumps({"config": {"lodger:cluster": cluster}}, indent=2))

    @property
    def zone(self):
        return Target("dev").load(self.project.root).plan.zone[-1]

    def sleep(self, seconds):
        self.now += seconds
        self.meanwhile()

    def export(self, *_):
        return Export.of(self.project, "dev", {"deployment": {"resources": self.resources}})

    def destroy(self, _targets):
        self.resources = []

    def up(self):
        self.tried.append((self.now, self.zone))
        if error := self.refusal(self.zone, self.now):
            raise RunFailedError([RunError(VM, error)], [])
        return {}

    def search(self, refusal, seconds, anchor=None):
        self.refusal = refusal
        consent = Consent(self.export(), cloud_settings(self.export()))
        found = places(Target("dev").load(self.project.root), self.project.root)
        return search.Search(self, consent, self.up, anchor, print).until_placed(found, seconds)[0]


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    cloud = Cloud(tmp_path)
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: cloud.now, sleep=cloud.sleep))
    monkeypatch.setattr(Export, "read", cloud.export)
    return cloud


def test_each_round_starts_at_the_first_choice_until_a_place_has_room(cloud):
    place = cloud.search(lambda zone, now: FULL if zone == "a" or now < 100 else None, 3600)
    assert cloud.tried == [(now, zone) for now in (0, 60, 120) for zone in "ab"]
    assert (place.label, cloud.zone) == ("us-central1-b", "b")


def test_the_last_round_begins_when_the_time_is_up(cloud):
    with pytest.raises(search.NoPlaceError, match=r"(?s)us-central1-a: no capacity.*us-central1-b: no capacity"):
        cloud.search(lambda *_: FULL, 90)
    assert [now for now, _ in cloud.tried] == [0, 0, 60, 60, 90, 90]
    assert cloud.zone == "a"


def test_a_listed_zone_that_shares_the_quota_is_skipped(cloud):
    with pytest.raises(search.NoPlaceError, match="us-central1-b: not enough quota"):
        cloud.search(lambda *_: "Quota 'CPUS' exceeded.  Limit: 0.0 in region us-central1.", 0)
    assert cloud.tried == [(0, "a")]


def test_nobody_waits_for_a_machine_that_no_place_sells(cloud):
    with pytest.raises(search.NoPlaceError):
        cloud.search(lambda *_: UNSOLD, 3600)
    assert cloud.tried == [(0, "a"), (0, "b")]


def test_a_stack_that_may_not_move_waits_in_its_own_place(cloud):
    cloud.search(lambda _, now: FULL if now < 100 else None, 3600, anchor="it has a data disk")
    assert cloud.tried == [(0, "a"), (60, "a"), (120, "a")]


ANCHORS = pytest.mark.parametrize("anchor", [None, "it has a data disk"])
NODE = {"urn": VM, "id": "vm", "created": "Monday", "inputs": {"machineType": "n2-standard-8"}}


@ANCHORS
def test_no_round_applies_an_edit_that_was_made_during_the_wait(cloud, anchor):
    cloud.configure(**pool(disks={"data": {"gb": 10, "path": "/data"}}))
    cloud.meanwhile = cloud.configure
    with pytest.raises(ChangedError, match=r"edited meanwhile \(pools.main.disks.data"):
        cloud.search(lambda *_: FULL, 3600, anchor)
    assert {now for now, _ in cloud.tried} == {0}


def test_a_file_that_is_half_edited_ends_the_search_too(cloud):
    cloud.meanwhile = lambda: cloud.configure(**pool(count="two"))
    with pytest.raises(ChangedError, match=r"pools.main.count"):
        cloud.search(lambda *_: FULL, 3600)


def test_another_account_is_another_cluster(cloud):
    path = cloud.project.stack_path("dev")
    cloud.meanwhile = lambda: path.write_text(path.read_text().replace('"lodger:', '"gcp:project": "other", "lodger:'))
    with pytest.raises(ChangedError, match="gcp:project"):
        cloud.search(lambda *_: FULL, 3600)


def test_an_edit_during_an_attempt_is_not_taken_along_to_the_next_place(cloud):
    with pytest.raises(ChangedError, match=r"pools.main.count"):
        cloud.search(lambda *_: cloud.configure(**pool(count=8)) or FULL, 0)
    assert (cloud.tried, cloud.zone) == ([(0, "a")], "a")


@ANCHORS
def test_the_task_may_be_edited_during_the_wait(cloud, anchor):
    cloud.meanwhile = lambda: cloud.configure(task={"run": "python train.py"})
    assert cloud.search(lambda _, now: None if now else FULL, 3600, anchor).label == "us-central1-a"


def test_a_node_that_a_plain_up_made_during_the_wait_is_not_destroyed(cloud):
    cloud.meanwhile = lambda: cloud.resources.append(NODE)
    with pytest.raises(ChangedError, match="Instance cluster-main-0"):
        cloud.search(lambda *_: FULL, 3600)
    assert cloud.resources == [NODE]


@pytest.mark.parametrize(
    "after",
    [[], [NODE | {"created": "Friday"}], [NODE | {"inputs": {}}], [NODE | {"retainOnDelete": True}]],
    ids=["down", "made anew", "updated", "kept"],
)
def test_no_round_undoes_what_another_command_did(cloud, after):
    cloud.resources, cloud.meanwhile = [NODE], lambda: setattr(cloud, "resources", after)
    with pytest.raises(ChangedError, match="Another command has changed the stack"):
        cloud.search(lambda *_: FULL, 3600, "it has a working node")
    assert cloud.tried == [(0, "a")]


def test_a_new_address_is_no_change(cloud):
    restarted = NODE | {"outputs": {"natIp": "203.0.113.9"}}
    cloud.resources, cloud.meanwhile = [NODE], lambda: setattr(cloud, "resources", [restarted])
    cloud.search(lambda _, now: None if now else FULL, 3600, "it has a working node")
    assert cloud.tried == [(0, "a"), (60, "a")]
