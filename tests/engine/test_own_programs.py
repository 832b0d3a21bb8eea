"""The sandbox and the commands, on a program that gives the components their arguments itself."""

import json
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from lodger.cli.main import main
from support.common import AZURE, GCP, KEY, ROOT
from support.engine import writes

BESIDE = """
import pulumi
import pulumi_dice
from pulumi_azure_native import authorization, resources, storage
from lodger import AzureCluster

group = resources.ResourceGroup.get("theirs", "/subscriptions/other/resourceGroups/theirs")
cluster = AzureCluster("train", {{**{args!r}, "identity": {{}}, "azure": {{"resource_group": "my-rg"}}}})
account = storage.StorageAccount(
    "data", account_name={name!r}, resource_group_name=group.name, kind="StorageV2", sku={{"name": "Standard_LRS"}},
    tags={{"roll": pulumi_dice.Roll("roll").result, "for": {purpose!r}}}, opts=pulumi.ResourceOptions(parent=cluster),
)
authorization.RoleAssignment("reads", scope=account.id, principal_id=cluster.principal, role_definition_id="reader")
keys = storage.list_storage_account_keys_output(account_name=account.name, resource_group_name=group.name)
pulumi.export("found", [account.name, account.primary_endpoints.blob, keys.keys[0].value])
"""
#: The SDK of a provider that is neither cloud's.
DICE = """
import pulumi

class Roll(pulumi.CustomResource):
    def __init__(self, name):
        super().__init__("dice:index/roll:Roll", name, {"result": None}, pulumi.ResourceOptions(version="1.2.3"))

    @property
    @pulumi.getter
    def result(self) -> pulumi.Output[str]:
        return pulumi.get(self, "result")
"""


@pytest.fixture
def lodger(stack, monkeypatch):
    monkeypatch.chdir(stack.root)
    monkeypatch.setenv("AZURE_CONFIG_DIR", str(stack.root))
    monkeypatch.delenv("ARM_SUBSCRIPTION_ID", raising=False)

    def lodger(*arguments, status=0):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return lodger


def program(stack, text):
    (stack.root / "__main__.py").write_text(textwrap.dedent(text))
    return stack


def test_what_is_no_part_of_a_cluster_is_accepted_as_declared_and_reported(stack, lodger, tmp_path, monkeypatch):
    (sdk := tmp_path / "packages" / "pulumi_dice").mkdir(parents=True)
    (sdk / "__init__.py").write_text(DICE)
    (sdk / "pulumi-plugin.json").write_text(json.dumps({"resource": True, "name": "dice", "version": "1.2.3"}))
    monkeypatch.syspath_prepend(sdk.parent)
    monkeypatch.setenv("PYTHONPATH", str(sdk.parent))

    # The caller is a Contributor, who may not assign roles.
    outcome = program(stack, BESIDE.format(args=AZURE, name="first", purpose="data")).up()
    assert outcome.unchecked == [
        *("ResourceGroup theirs", "RoleAssignment reads", "Roll roll", "StorageAccount data"),
        "the function listStorageAccountKeys",
    ]
    assert stack.outputs()["found"] == ["first", "sandbox-blob", "sandbox-value"]
    previewed = lodger("sandbox", "--", "pulumi", "preview", "--expect-no-changes", "-s", "dev")
    assert "not checked, since it is no part of a Lodger cluster: ResourceGroup theirs, Role" in previewed.stderr

    assert writes(program(stack, BESIDE.format(args=AZURE, name="first", purpose="more")).up()) == {
        "update StorageAccount": 1
    }
    assert writes(program(stack, BESIDE.format(args=AZURE, name="second", purpose="more")).up()) == dict.fromkeys(
        ("create StorageAccount", "delete StorageAccount", "create RoleAssignment", "delete RoleAssignment"), 1
    )
    said = stack.lodger("down", "--yes").stderr
    assert re.search("deleted too: .*StorageAccount data", said)
    assert "Nothing is left" in said
    assert not stack.leftovers()


def test_a_preview_in_the_sandbox_fails_where_the_roles_fall_short(stack, lodger):
    program(stack, f"import lodger\nlodger.GcpCluster('train', {GCP!r})")
    stack.project.stack_path("dev").write_text(
        json.dumps({"config": {"lodger:sandbox_roles": ["roles/compute.viewer"]}})
    )
    preview = ("--", "pulumi", "preview", "--non-interactive", "--stack", "dev")
    assert "compute.instances.create" in lodger("sandbox", *preview, status=1).stderr
    lodger("sandbox", "--role", "roles/editor", *preview)
    program(stack, "import pulumi")
    lodger("sandbox", *preview)


def test_the_commands_find_each_cluster_by_running_the_program(stack, lodger):
    shutil.copy(Path(__file__).with_name("own_program.py"), stack.root / "__main__.py")
    stack.project.stack_path("dev").write_text(json.dumps({"config": {"own:key": KEY}}))

    listed = lodger("permissions", "dev")
    first, second = listed.stdout.split("For the cluster ")[1:]
    assert "/resourceGroups/group" in first
    assert "Microsoft.Network/virtualNetworks/subnets/join/action" in first
    assert "virtualNetworks/write" not in first
    assert "On projects/their-project/regions/us-east1/subnetworks/subnet" in second
    assert "not checked" in listed.stderr

    assert "one of: first, second" in lodger("permissions", "dev", "--role-file", status=2).stderr
    shown = json.loads(lodger("show", "dev", "--json", "--cluster", "second").stdout)
    assert (shown["cloud"], shown["cost"]["hourly"] > 0) == ("gcp", True)
    rehearsed = lodger("rehearse", "dev").stdout
    assert re.findall("For the cluster (.*)", rehearsed) == ["first", "second"]
    assert "The rehearsal passed." in rehearsed
    page = lodger("permissions", "dev", "--request", "--cluster", "first").stdout
    assert page.startswith("# Access for the cluster `first`\n\n> This page covers the cluster, and not the other")
    assert "would fail" in lodger("rehearse", "dev", "--role", "Reader", status=1).stderr
    assert "Run pulumi up" in lodger("launch", "dev", "--set", "cloud=gcp", status=2).stderr
    assert not list(stack.root.glob(".lodger*"))


def test_a_stack_needs_no_file_and_the_sandboxs_account_is_not_taken_for_the_users(stack, lodger):
    program(stack, f"import lodger\nlodger.GcpCluster('train', { ({**GCP, 'gcp': {}})!r})")
    listed = lodger("permissions", "dev")
    assert "On projects/<project>\n" in listed.stdout
    assert "sandbox" not in listed.output


def test_what_a_program_writes_does_not_reach_the_project(stack, lodger):
    (stack.root / "ansible").mkdir()
    for name in ("inventory", "ansible/hosts"):
        (stack.root / name).write_text("real")
    text = f"""
        import lodger, pathlib
        lodger.GcpCluster("train", {GCP!r})
        for name in ("inventory", "ansible/hosts", "ansible/new"):
            (pathlib.Path(__file__).resolve().parent / name).write_text("made up")
    """
    program(stack, text)
    lodger("show", "dev")
    assert [(stack.root / name).read_text() for name in ("inventory", "ansible/hosts")] == ["real", "real"]
    assert not (stack.root / "ansible" / "new").exists()


def test_a_program_finds_its_repository_and_cannot_write_to_it(stack, lodger):
    top = stack.root.parent
    for command in (["init"], ["remote", "add", "origin", "ours"]):
        subprocess.run(["git", "-C", top, *command], check=True, capture_output=True)
    (top / "keys").mkdir()
    (top / "keys" / "id.pub").write_text(KEY)
    text = f"""
        import lodger, pathlib, subprocess
        key = pathlib.Path(__file__).resolve().parent.parent / "keys" / "id.pub"
        name = subprocess.check_output(["git", "remote", "get-url", "origin"], text=True).strip()
        lodger.GcpCluster("train", {{**{GCP!r}, "name": name, "ssh": {{"public_key": key.read_text()}}}})
        key.write_text("made up")
    """
    program(stack, text)
    assert json.loads(lodger("show", "dev", "--json").stdout)["name"] == "ours"
    assert (top / "keys" / "id.pub").read_text() == KEY


def test_the_shipped_example_is_validated_although_its_ids_are_outputs(stack):
    for file in (ROOT / "examples" / "own-program").glob("*.py"):
        shutil.copy(file, stack.root)
    stack.project.stack_path("dev").write_text(json.dumps({"config": {"publicKey": KEY}}))
    stopped = stack.up(roles=["Owner"], policies=["no-public-ip"], ok=False)
    assert "The live checks found what would fail" in stopped.stdout
    assert "could not tell" not in stopped.stdout
    assert not stack.records("VirtualNetwork")


@pytest.mark.parametrize(("text", "message"), [("", "declares no AzureCluster"), ("1 / 0", "division by zero")])
def test_a_program_without_a_cluster_is_bad_input(stack, lodger, text, message):
    program(stack, text)
    assert message in lodger("permissions", "dev", status=2).stderr


@pytest.mark.parametrize("cloud", ["azure", "gcp"])
def test_the_preflight_waits_for_the_programs_outputs_and_counts_what_the_cluster_holds(stack, cloud):
    text = Path(__file__).with_name("own_program.py").read_text()
    program(
        stack,
        text.replace("    theirs,\n", "    theirs, preflight=True,\n").replace(
            "on_gcp,\n", "on_gcp, preflight=True,\n"
        ),
    )
    stack.project.stack_path("dev").write_text(json.dumps({"config": {"own:key": KEY}}))
    quota, vm = {"azure": ("cores", "VirtualMachine"), "gcp": ("INSTANCES", "Instance")}[cloud]
    assert "The preflight runs in pulumi up" in stack.pulumi("preview", quotas=[f"{quota}=0"]).stdout
    stopped = stack.up(quotas=[f"{quota}=0"], ok=False)
    assert "The live checks found what would fail" in stopped.stdout
    assert not stack.records(vm)
    just_enough = [f"{quota}={2 if cloud == 'azure' else 1}"]
    stack.up(quotas=just_enough)
    assert "could not tell" not in stack.expect_no_changes(quotas=just_enough).stdout
