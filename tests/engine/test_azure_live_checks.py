"""Azure's live checks under the real engine."""

import pytest

from lodger.errors import FINDINGS_VARIABLE, Severity, Topic, decode_findings, select
from lodger.sandbox import workspace
from support.common import AZURE, pool
from support.engine import writes


@pytest.fixture(autouse=True)
def findings_as_data(monkeypatch):
    monkeypatch.setenv(FINDINGS_VARIABLE, "true")
    monkeypatch.setattr(workspace, "_KEPT_VARIABLES", (*workspace._KEPT_VARIABLES, FINDINGS_VARIABLE))


def errors_in(output):
    return select(decode_findings(output), Severity.ERROR)


@pytest.mark.parametrize(("role", "group"), [("Contributor@my-rg", "my-rg"), ("Contributor@subscription", None)])
def test_no_quota_stops_before_the_first_write_and_a_full_one_stops_nothing(stack, role, group):
    stack.conditions = {"roles": [role], "quotas": ["StandardNCADSA100v4Family=48", "PublicIPAddresses=2"]}
    stack.configure(AZURE, zone="1", azure={"resource_group": group}, **pool(gpus="A100-80GB", count=2))
    stopped = stack.up(quotas=["StandardNCADSA100v4Family=0"], ok=False)
    assert not any(call.is_write for call in stopped.calls)
    [found] = errors_in(stopped.stdout)
    assert (found.where, found.topic) == ("pools.main", Topic.QUOTA)

    assert writes(stack.up())["create VirtualMachine"] == 2
    assert not writes(stack.up())
    assert writes(stack.edit(zone="2").up()) == {"delete VirtualMachine": 2, "create VirtualMachine": 2}
    assert "value=72" in stack.edit(**pool(count=3)).pulumi("preview", ok=False).stdout


def test_without_the_checks_the_create_is_refused(stack):
    stack.config["lodger:preflight"] = False
    refused = stack.configure(AZURE, **pool(machine="Standard_D4s_v5", count=2)).up(quotas=["cores=7"], ok=False)
    assert "exceeding approved Total Regional Cores quota" in refused.stdout
    assert "Current Limit: 7, Current Usage: 4, Additional Required: 4" in refused.stdout
    assert "ScopeLocked" in stack.destroy(policies=["delete-lock"], ok=False).stdout
