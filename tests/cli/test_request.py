"""`lodger permissions --request`. `tests/real/` has the real clients run its commands."""

import json
import re
import shlex
import subprocess

import pytest
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.config.roles import parse_assignments
from lodger.model import clouds
from lodger.planner.permissions import Caller
from support.common import ROOT
from support.engine import EXAMPLES

BEFORE, AFTER, BACK = "To do before the cluster is created", "To do once the cluster exists", "How to revoke access"


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("ARM_SUBSCRIPTION_ID", "abc")


def printed(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def sections(example, *sets):
    page = printed("permissions", example, "--request", *(f"--set={each}" for each in sets))
    return dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", page, re.MULTILINE))


def commands(section):
    return re.findall(r"^(?:az|gcloud) .*", section, re.MULTILINE)


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_roles_hold_every_permission_and_each_grant_can_be_taken_back(example):
    found, cloud = sections(example), json.loads(printed("show", example, "--json"))["cloud"]
    rows = re.findall(r"^\| (.+) \| `(.+)` \| \w.* \|$", found["Roles"], re.MULTILINE)
    caller = Caller(parse_assignments([f"{role}@{scope}" for role, scope in rows], cloud, ROOT), str)
    needs = json.loads(printed("permissions", example, "--json"))
    wanted = [need for need in needs if "only_when" not in need or {"stop", "start"} & {*need["steps"]}]
    assert [need for need in wanted if not caller.may(need["permission"], need["scope"])] == []

    revokes = clouds.deployed(cloud).REVOKES
    granting = commands(found[BEFORE] + found.get(AFTER, ""))
    assert not any(map(revokes.match, granting))
    assert all(map(revokes.match, commands(found[BACK])))
    assert len(commands(found[BACK])) == len(granting) - found[BACK].count("\n- ")
    assert "<subscription>" not in str(found)
    subprocess.run(["sh", "-n"], input="\n".join(granting + commands(found[BACK])), text=True, check=True)


def test_the_rights_to_log_in_and_the_firewall_rules_are_on_the_page():
    found = sections("gcp-shared-vpc", "gcp.iap=true", "gcp.os_login=true")
    for role in ("roles/iap.tunnelResourceAccessor", "roles/compute.osAdminLogin"):
        assert [role in found[heading] for heading in ("Rights to log in", BEFORE, BACK)] == [True] * 3
    assert "lets Identity-Aware Proxy reach the nodes on TCP 22\ngcloud compute firewall-rules create" in found[BEFORE]
    assert "Rights to log in" not in sections("gcp-cpu")


def test_what_needs_the_cluster_comes_later_and_looks_its_identity_up():
    role = "Bob's $(exit 1) role"
    grants = f'identity.grants=[{{role: "{role}"}}]'
    found = sections("azure-contributor", grants, "auto_stop={idle: 1h, at: '19:00'}")
    grant, *stops = commands(found[AFTER])
    assert stops
    assert all("/virtualMachines/" in line for line in stops)
    assert role in shlex.split(grant)
    assert "$(az identity show --ids '/subscriptions/abc/resourceGroups/my-rg/providers/Microsoft.Managed" in grant
    assert "az provider register" in found[BEFORE]
    assert "- The registration that auto_stop.at needs" in found[BACK]
