"""Each example would start in an ordinary account, keeps its logical names, and needs just the role that is printed."""

import csv
import re

import pytest

from lodger.config.target import Target
from lodger.model import clouds
from lodger.planner import defaults
from lodger.planner.permissions import needs_of, offline_blueprint
from lodger.planner.summary import summary
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.store import Store
from lodger.sandbox.world import World
from lodger.settings.layers import merge
from support.common import ROOT, shared
from support.engine import EXAMPLES
from support.examples import check_role_is_exact, check_urns, cloud_for, in_place_edits
from support.mocked import Deployment, run_program

pytestmark = pytest.mark.parametrize("name", EXAMPLES)


def test_it_has_no_warning_and_fits_the_common_disk_quota(name):
    plan = Target(name).load(ROOT, leave_open=()).plan
    assert plan.warnings == ()
    ssd = [int(gb) for gb in re.findall(r"(\d+) of SSD_TOTAL_GB", summary(plan))]
    assert bool(ssd) == (plan.cloud == "gcp")
    assert sum(ssd) <= 500


def test_its_place_sells_its_machines(name):
    plan = Target(name).load(ROOT).plan
    with shared("reference", f"{plan.cloud}-prices", "machines.csv").open() as file:
        priced = {row.get("size") or row["machine"] for row in csv.DictReader(file) if row["region"] == plan.region}
    assert plan.zone in (None, *clouds.catalog(plan.cloud).zones(plan.region))
    for pool in plan.pools:
        # The reference has no TPUs.
        assert pool.machine.name in priced or pool.machine.tpu
        assert defaults.availability_of(plan.cloud, pool.machine, plan.region).is_sold is not False


def test_it_keeps_its_logical_names_and_the_printed_role_is_exact(name):
    loaded = Target(name).load(ROOT)
    blueprint, deployment = offline_blueprint(loaded.plan), Deployment(cloud_for(loaded))
    check_urns(name, run_program(ROOT, name, deployment))
    run_program(ROOT, name, deployment, merge(loaded.config.values, {"lodger:cluster": in_place_edits(loaded.plan)}))
    deployment.refresh()
    deployment.destroy(blueprint)
    check_role_is_exact(loaded, deployment.cloud.store.calls, needs_of(blueprint))


def test_it_holds_the_roles_for_its_preview_in_ci(name):
    loaded = Target(name).load(ROOT, leave_open=())
    world = World(Store(), Conditions(), loaded.config, loaded.plan, ROOT)
    caller = (world.azure() if loaded.plan.cloud == "azure" else world.gcp()).caller
    needs = needs_of(offline_blueprint(loaded.plan))
    assert [need for need in needs if not need.only_when and not caller.may(need.permission, need.scope)] == []
