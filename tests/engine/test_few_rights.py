"""The failures that define the product, through the real engine. Preflight is off where the cloud must refuse."""

import json

import pytest
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.sandbox.cloud import TOKEN
from support.common import AZURE, GCP, KEY
from support.engine import kind, writes

pytestmark = pytest.mark.smoke

A100 = {"main": {"machine": "Standard_NC24ads_A100_v4"}}
GRANT = {"grants": [{"role": "Storage Blob Data Reader", "scope": "/subscriptions/s/resourceGroups/my-rg"}]}
RAY_FILE = """
provider: {type: azure, location: westus, resource_group: my-rg}
auth: {ssh_user: trainer, ssh_public_key: key.pub}
head_node_type: head
available_node_types:
  head:
    node_config: {azure_arm_parameters: {vmSize: Standard_D2s_v5}}
  worker:
    node_config: {azure_arm_parameters: {vmSize: Standard_D8s_v5}}
"""
CONTRIBUTORS = pytest.mark.parametrize(
    ("role", "group"), [("Contributor@my-rg", "my-rg"), ("Contributor@subscription", None)]
)


@CONTRIBUTORS
def test_a_contributor_brings_a_gpu_up_and_down(stack, role, group):
    stack.conditions = {"roles": [role]}
    stack.configure(AZURE, pools=A100, azure={"resource_group": group}, identity=GRANT)
    with stack.world() as world:
        before = world.store.contents()
    assert len(before) == (2 if group else 0)

    shown = stack.up().stdout
    assert "1 x Standard_NC24ads_A100_v4" in shown
    assert "left out: role assignments" in shown
    assert "pulumi config set --path 'lodger:cluster.ssh.allow_from[0]'" in shown
    outputs, [identity], [address] = (
        stack.outputs(),
        stack.records("UserAssignedIdentity"),
        stack.records("PublicIPAddress"),
    )
    assert outputs.keys() == {"nodes", "ssh_config", "admin_commands", "revoke_commands"}
    [node] = outputs["nodes"]
    assert node.keys() == {"name", "pool", "machine", "private_ip", "public_ip"}
    assert node["private_ip"].startswith("10.")
    assert node["public_ip"] == address.state["ipAddress"] in outputs["ssh_config"]
    assert (
        f"az role assignment create --assignee-object-id {identity.state['principalId']}"
        in outputs["admin_commands"][0]
    )
    assert TOKEN not in shown + json.dumps(stack.state())
    stack.expect_no_changes()
    stack.destroy()

    assert stack.without_generated_group() == before
    written = {kind(call.type) for call in stack.log if call.is_write}
    assert "RoleAssignment" not in written
    assert ("ResourceGroup" in written) == (group is None)


@CONTRIBUTORS
def test_a_contributor_is_refused_a_role_assignment(stack, role, group):
    stack.configure(AZURE, pools=A100, azure={"resource_group": group}, identity={**GRANT, "assign_roles": True})
    stopped = stack.up(roles=[role], ok=False)
    assert "roleAssignments/write: up would fail" in stopped.stdout
    assert not any(call.is_write for call in stopped.calls)

    stack.config["lodger:preflight"] = False
    refused = stack.edit().up(roles=[role], ok=False)
    assert "AuthorizationFailed" in refused.stdout
    assert "Microsoft.Authorization/roleAssignments/write" in refused.stdout
    assert not any(call.verb == "http" or "Token" in call.type for call in refused.calls)
    stack.destroy(roles=[role])
    assert stack.leftovers() == []


def test_the_login_survives_a_node_type_and_a_setting_that_override_part_of_it(stack):
    (stack.root / "key.pub").write_text(KEY)
    (stack.root / "ray.yaml").write_text(RAY_FILE)
    stack.config["lodger:from"] = "ray.yaml"
    stack.configure({"ssh": {"allow_from": "203.0.113.0/24"}, "pools": {"worker": {"count": 2}}}).up()

    vms = [record.inputs for record in stack.records("VirtualMachine")]
    assert sorted(vm["hardwareProfile"]["vmSize"] for vm in vms) == ["Standard_D2s_v5", *["Standard_D8s_v5"] * 2]
    for vm in vms:
        assert vm["osProfile"]["adminUsername"] == "trainer"
        assert [key["keyData"] for key in vm["osProfile"]["linuxConfiguration"]["ssh"]["publicKeys"]] == [KEY]


def test_a_cpu_stack_with_flex_start_never_calls_the_group_apis(stack, tmp_path):
    role = tmp_path / "no-groups.json"
    role.write_text(json.dumps({"actions": ["*"], "notActions": ["compute.instanceGroup*", "compute.instanceTempl*"]}))
    stack.conditions = {"roles": [str(role)]}
    stack.configure(GCP, gcp={"flex_start": {"run_duration": 30}})
    assert writes(stack.up())["create Instance"] == 1
    stack.destroy()
    assert stack.leftovers() == []
    assert not any("Group" in call.type or "Template" in call.type or "Request" in call.type for call in stack.log)

    stack.edit(pools={"main": {"gpus": "L4"}}, gcp={"flex_start": {"run_duration": "1h"}})
    assert "compute.instanceGroupManagers.delete: destroy would fail" in stack.up(ok=False).stdout
    assert stack.leftovers() == []
    stack.config["lodger:preflight"] = False
    assert "Required 'compute.instanceTemplates.create'" in stack.edit().up(ok=False).stdout


def test_bad_config_gives_one_list_and_no_call(stack):
    stack.config["lodger:prefight"] = False
    stack.configure(
        GCP,
        regoin="x",
        gcp={"flex_start": {"run_duration": 30}},
        pools={"main": {"gpus": "L4", "spot": True, "count": "x"}},
    )
    outcome = stack.up(ok=False)
    assert outcome.exit_status == 2
    assert "5 problems to fix" in outcome.stdout
    assert "Did you mean 'preflight'?" in outcome.stdout
    assert outcome.calls == []


def test_a_group_that_cannot_be_read_stops_the_run(stack):
    stack.configure(AZURE, azure={"resource_group": "my-rg"})
    outcome = stack.up(absent=["my-rg"], ok=False)
    assert "'my-rg' does not exist, or you hold no role on it" in outcome.stdout
    assert not writes(outcome)


def test_preflight_asks_a_sovereign_cloud_and_sees_a_grant_on_one_subnet(stack):
    stack.config["azure-native:environment"] = "usgovernment"
    stack.configure(AZURE, azure={"resource_group": "my-rg", "subnet": "net/corp/ml"})
    stopped = stack.pulumi("preview", ok=False)
    assert "1 permission is missing" in stopped.stdout
    assert {call.id.split("/")[2] for call in stopped.calls if call.verb == "http"} == {"management.usgovcloudapi.net"}


@pytest.mark.engine
def test_rehearse_reports_a_policy_denial_as_a_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target = ["--set", "cloud=gcp", "--set", "region=us-east1", "--set", "pools.a.cpus=2"]
    result = CliRunner().invoke(main, ["rehearse", *target, "--policy", "no-public-ip"], catch_exceptions=False)
    assert result.exit_code == 1
    assert "vmExternalIpAccess" in result.stderr
    assert list(tmp_path.iterdir()) == []
