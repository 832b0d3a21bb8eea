"""Nothing that Lodger or the reference knows of would keep an example from starting in an ordinary account."""

import csv
import re

import pytest

from lodger.config.target import Target
from lodger.model import clouds
from lodger.planner import defaults
from lodger.planner.summary import summary
from support.common import ROOT, shared
from support.engine import EXAMPLES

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
    assert plan.zone in (None, *clouds.rules(plan.cloud).zones(plan.region))
    for pool in plan.pools:
        # The reference has no TPUs.
        assert pool.machine.name in priced or pool.machine.tpu
        assert defaults.availability_of(plan.cloud, pool.machine, plan.region).is_sold is not False
