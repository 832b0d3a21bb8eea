from types import SimpleNamespace

import pytest

from lodger.model.deferred import evaluate
from lodger.planner.summary import summary
from support.blueprints import Declared
from support.common import GCP, pool

FLEX_START = {"flex_start": {"run_duration": "1h"}}
SHARED = "projects/host/regions/us-central1/subnetworks/ml"
PRIVATE_IMAGE = "projects/pictures/global/images/family/trainer"


@pytest.mark.parametrize(
    "settings",
    [
        {"gcp": FLEX_START, **pool(gpus="L4")},
        {"gcp": {**FLEX_START, "subnet": "ml"}, "identity": {}, **pool(gpus="L4")},
        {"gcp": FLEX_START, **pool(gpus="L4", image="projects/my-project/global/images/trainer")},
        {"gcp": {**FLEX_START, "subnet": SHARED}, **pool(cpus=2)},
        {"gcp": {"subnet": SHARED}, **pool(gpus="L4", image=PRIVATE_IMAGE)},
    ],
)
def test_nothing_is_asked_for_unless_a_group_uses_something_private_in_another_project(settings):
    declared = Declared(GCP, firewall=False, **settings)
    assert declared.grants_and_revokes == []
    assert "administrator" not in summary(declared.plan)


def test_a_family_is_granted_on_its_project_once_and_the_summary_says_so():
    pools = {name: {"gpus": "L4", "image": PRIVATE_IMAGE} for name in ("main", "more")}
    declared = Declared(GCP, gcp=FLEX_START, pools=pools, head="main")
    [line] = declared.grants_and_revokes
    assert line.startswith("gcloud projects add-iam-policy-binding pictures ")
    assert f"before pulumi up: {line}" in summary(declared.plan)


@pytest.mark.parametrize(("subnet", "start"), [(SHARED, "gcloud compute networks subnets add-"), ("ml", "# ")])
def test_a_subnet_that_is_an_output_gets_its_line_or_a_comment(subnet, start):
    later = SimpleNamespace(apply=print)  # All that makes it an Output to a blueprint.
    declared = Declared(GCP, gcp={**FLEX_START, "subnet": later}, firewall=False, **pool(gpus="L4"))
    [line] = evaluate(declared.blueprint.setup_commands, lambda _: subnet)
    assert line.startswith(start)
