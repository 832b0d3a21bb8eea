"""The node script under Google's real provider: new nodes get it, and no running node changes for it."""

import pytest

from lodger.gcp.resources.boot import SETTINGS_KEY, startup_script
from real.twins import GUEST, plan_named
from support.common import OTHER_KEY
from support.edits import QUEUED
from support.tofu import TYPES

pytestmark = pytest.mark.engine

#: It declares what a release without the script did.
RELEASED = {"node_script": False}
SETTING = {"auto_stop": {"idle": "30m"}}


def test_the_script_changes_nothing_that_runs_outlasts_an_edit_and_comes_with_a_replacement(twins):
    cases = {
        "node": ([RELEASED], []),
        "queued": ([RELEASED, QUEUED], [QUEUED]),
        "old-edited": ([RELEASED], [SETTING]),
        "new-edited": ([], [SETTING]),
        "replaced": ([RELEASED], [{"ssh": {"public_key": OTHER_KEY}}]),
    }
    twins.up([plan_named(name, GUEST, *start) for name, (start, _) in cases.items()])
    twins.grant()
    done = twins.up([plan_named(name, GUEST, *end) for name, (_, end) in cases.items()]).done
    writes = {("update", "old-edited"), ("update", "new-edited"), ("delete", "replaced"), ("create", "replaced")}
    assert done == {(verb, f"{TYPES['Instance']}.{name}-main-0") for verb, name in writes}

    real, sandboxed = {}, {}
    for name, plan in zip(cases, twins.plans, strict=True):
        node = twins.api.things[min(twins.vms_of(plan))]
        metadata = {item["key"]: item["value"] for item in node["metadata"]["items"]}
        assert (SETTINGS_KEY in metadata) == name.endswith("-edited"), name
        real[name] = metadata.get("startup-script")
        record = next(each for each in twins.stack.records("Instance") if plan.names.suffix in each.id)
        sandboxed[name] = record.inputs.get("metadataStartupScript")
    loader = startup_script(has_work=False)
    assert real == sandboxed == dict.fromkeys(cases) | dict.fromkeys(("new-edited", "replaced"), loader)
