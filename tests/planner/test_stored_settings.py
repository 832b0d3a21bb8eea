"""What a component keeps of its settings in the Pulumi state."""

import pytest

from lodger.planner.resolve import for_the_state
from support.common import GCP, plan_of

TASK = {"run": "train --token hunter2", "envs": {"KEY": "hunter2"}}


@pytest.mark.parametrize("changes", [{"task": TASK}, {"pools": {"main": {"task": TASK}}}])
def test_the_task_stays_out_of_the_state_since_it_may_hold_a_secret(changes):
    stored = for_the_state(plan_of(GCP, **changes))
    assert "main" in stored["pools"]
    assert "hunter2" not in str(stored)
