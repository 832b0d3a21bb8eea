"""The sandbox stays apart from everything real, and refuses as the clouds do."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.errors import InputError
from lodger.model import clouds
from lodger.planner.permissions import Caller
from lodger.sandbox.azure.cloud import Azure
from lodger.sandbox.azure.kinds import GROUP, VM
from lodger.sandbox.cloud import RefusedError
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.gcp import kinds as gcp_kinds
from lodger.sandbox.gcp.cloud import Gcp
from lodger.sandbox.runner import CommandLine
from lodger.sandbox.store import Store, is_ignored
from lodger.settings.layers import merge
from support.common import GCP, KEY

SCALARS = "[0123, 1.10, yes, No, on, 1e3, 0o17, 0x1F, 1_000, 12:30, 2024-01-02, 089, +5, .5, 1.0, True, '7', ~, 8+]"
PROBE = """
import json, os, pathlib, httpx, pulumi
seen = {"env": dict(os.environ), "secret": pulumi.Config().get("secret")}
seen["other_host"] = httpx.get("https://sandbox.invalid/").status_code
pathlib.Path("seen.json").write_text(json.dumps(seen))
"""


def files_in(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file() and ".lodger" not in path.parts}


def test_the_clouds_know_a_stack_whose_key_is_a_file_in_the_project(stack):
    (stack.root / "key.pub").write_text(KEY)
    with stack.configure(GCP, ssh={"public_key": "key.pub"}).world() as world:
        assert world.plan is not None


def test_a_program_meets_no_real_backend_credential_host_or_tracked_file(stack, monkeypatch, tmp_path):
    (stack.root / "__main__.py").write_text(PROBE)
    with (stack.root / "Pulumi.yaml").open("a") as project_file:
        project_file.write(f"backend:\n  url: file://{tmp_path / 'real-backend'}\n")
    stack = type(stack)(stack.root)
    stack.project.stack_path("dev").write_text(
        "secretsprovider: awskms://real\nencryptedkey: abc\nconfig:\n  secret:\n    secure: v1:abc\n"
    )
    for name in ("ARM_CLIENT_SECRET", "GOOGLE_APPLICATION_CREDENTIALS", "PULUMI_ACCESS_TOKEN", "PULUMI_BACKEND_URL"):
        monkeypatch.setenv(name, "the-real-one")
    before = files_in(tmp_path)
    stack.pulumi("config", "set", "added", "kept")
    stack.up()

    seen = json.loads((stack.sandbox.workspace.mirror / "seen.json").read_text())
    assert "the-real-one" not in seen["env"].values()
    assert seen["env"]["HOME"].startswith(str(stack.sandbox.folder))
    assert (seen["secret"], seen["other_host"]) == ("hidden-from-the-sandbox", 502)
    assert stack.pulumi("config", "get", "added").stdout == "kept\n"
    assert files_in(tmp_path) == before


def test_stack_files_are_read_as_the_pulumi_cli_reads_them(stack):
    stack.pulumi("stack", "ls", ok=None)
    mirrored = stack.sandbox.workspace.mirrored_project()
    mirrored.stack_path("dev").write_text(f"config:\n  lodger:scalars: {SCALARS}\n")
    ours = mirrored.config("dev").values["lodger:scalars"]
    assert ours[:3] == [83, 1.1, "yes"]
    assert json.loads(stack.pulumi("config", "get", "scalars").stdout) == ours


def test_the_config_goes_with_its_stack_file(stack):
    stack.project.stack_path("dev").write_text("config:\n  colour: red\n")
    assert stack.pulumi("config", "get", "colour").stdout == "red\n"
    stack.project.stack_path("dev").unlink()
    assert "not found" in stack.pulumi("config", "get", "colour", ok=False).stderr


def test_a_folder_that_cannot_be_made_is_named(stack, monkeypatch):
    monkeypatch.chdir(stack.root)
    (stack.root / ".lodger").write_text("")
    result = CliRunner().invoke(main, ["sandbox", "--", "pulumi", "preview"], catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (1, f"error: {stack.sandbox.folder}: Not a directory.\n")


def test_the_command_previews_keeps_its_cloud_and_lists_it(stack):
    stack.configure(GCP)

    def lodger(*arguments):
        command = [sys.executable, "-m", "lodger", "sandbox", *arguments]
        return subprocess.run(command, cwd=stack.root, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    assert lodger("--", "pulumi", "up", "-fys", "dev").returncode == 0
    assert "/instances/dev-main-0-" in lodger("--list").stdout
    assert lodger("--role", "roles/compute.viewer", "--", "pulumi", "destroy", "--yes").returncode == 1
    assert "Required 'compute.instances.delete'" in lodger("--log").stdout
    misspelt = lodger("--", "pulumi", "preview", "-s", "deve")
    assert (misspelt.returncode, "Did you mean 'dev'?" in misspelt.stderr) == (2, True)
    assert "instances" not in lodger("--reset", "--list").stdout


@pytest.mark.parametrize(
    "command",
    [
        "pulumi login file:///somewhere",
        "pulumi --color never plugin install resource gcp",
        "pulumi up --cwd ..",
        "pulumi up -yC..",
        "pulumi config set a b --config-file=../Pulumi.dev.yaml",
        "pulumi stack init dev --secrets-provider gcpkms://key",
        "lodger ssh dev",
        "bash",
    ],
)
def test_a_command_that_leads_out_is_refused(command):
    with pytest.raises(InputError):
        CommandLine(tuple(command.split())).check()


def cloud(kind, name):
    return kind(
        Store(),
        Caller((clouds.rights(name).default_assignment(None),), str),
        Conditions(),
        "account",
        assume_references=True,
    )


def test_azure_refuses_as_the_cloud_does():
    azure, place = cloud(Azure, "azure"), {"resourceGroupName": "rg", "location": "westus"}
    configuration = {
        "subnet": {"id": f"{azure.group_id('rg')}/providers/Microsoft.Network/virtualNetworks/a/subnets/b"}
    }
    nic_inputs = {**place, "networkInterfaceName": "nic", "ipConfigurations": [configuration]}
    nic = azure.create("azure-native:network:NetworkInterface", nic_inputs)
    inputs = {
        **place,
        "vmName": "vm",
        "hardwareProfile": {"vmSize": "Standard_D2s_v5"},
        "networkProfile": {"networkInterfaces": [{"id": nic.id}]},
        "osProfile": {"adminUsername": "me", "linuxConfiguration": {"ssh": {"publicKeys": ["key"]}}},
        "storageProfile": {"osDisk": {}},
    }
    vm = azure.create(VM, inputs)
    extension = azure.create(f"{VM}Extension", {**place, "vmName": "vm", "vmExtensionName": "driver"})
    azure.act_on_vm(vm.id, "deallocate/action", "deallocated")
    refusals = {
        "already existing": lambda: azure.create(VM, inputs),
        "NotFound": lambda: azure.create(extension.type, {**place, "vmName": "other", "vmExtensionName": "x"}),
        "NicInUse": lambda: azure.delete(nic.type, nic.id, {}),
        "PropertyChangeNotAllowed": lambda: azure.update(
            VM, vm.id, merge(inputs, {"osProfile": {"adminUsername": "you"}})
        ),
        "not running": lambda: azure.delete(extension.type, extension.id, {}),
        "does not know the type": lambda: azure.create("azure-native:storage:StorageAccount", place),
        "does not know the function": lambda: azure.invoke("azure-native:storage:listKeys", {}),
    }
    for message, attempt in refusals.items():
        with pytest.raises(RefusedError, match=message):
            attempt()
    azure.delete(VM, vm.id, {})
    assert len(azure.store.of_type("disk")) == 1  # Nothing said that the disk goes with the VM.


def test_gcp_refuses_a_stale_cancel_and_obeys_a_stated_group_size():
    gcp, place = cloud(Gcp, "gcp"), {"name": "pool", "zone": "z", "region": "r"}
    template = {
        "machineType": "g2-standard-4",
        "disks": [{"sourceImage": "image"}],
        "networkInterfaces": [{"subnetwork": "projects/p/regions/r/subnetworks/s"}],
        "scheduling": {"provisioningModel": "FLEX_START", "onHostMaintenance": "TERMINATE"},
    }
    inputs = {
        **place,
        "baseInstanceName": "pool",
        "versions": [{"instanceTemplate": gcp.create(gcp_kinds.TEMPLATE, place | template).id}],
        "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
        "targetSize": 0,
    }
    group = gcp.create(gcp_kinds.GROUP, inputs)
    asked = {"instanceGroupManager": "pool", "resizeBy": 2, "requestedRunDuration": {"seconds": "600"}}
    request = gcp.create(gcp_kinds.REQUEST, place | asked)
    stored = gcp.outputs(request)
    gcp.move_request(request, "granted")
    with pytest.raises(RefusedError, match="final state"):
        gcp.delete(request.type, request.id, stored)
    with pytest.raises(RefusedError, match="in use"):
        gcp.delete(gcp_kinds.TEMPLATE, group.uses[0], {})
    assert gcp.diff(group.type, inputs, inputs, gcp.outputs(group)) == {"targetSize": "UPDATE"}
    gcp.update(group.type, group.id, inputs)
    assert gcp.store.of_type(gcp_kinds.INSTANCE) == []


def test_options_that_match_nothing_are_told_apart():
    conditions = Conditions(absent=["my-rg", "my-gr"], faults=["quota:*-cpu-*", "quota:*-gpu-*"])
    assert conditions.is_absent("/subscriptions/s/resourceGroups/MY-RG")
    assert conditions.fails("quota", "create", "instances/dev-cpu-0")
    assert conditions.unmatched == ["--absent my-gr", "--fail quota:*-gpu-*"]


def test_an_azure_group_goes_with_what_someone_else_put_into_it():
    azure = cloud(Azure, "azure")
    group = azure.create(GROUP, {"resourceGroupName": "rg", "location": "westus"})
    inside, beside = (f"{azure.group_id(name)}/providers/Microsoft.Network/routeTables/out" for name in ("RG", "rg2"))
    azure.seed(inside)
    azure.seed(beside)
    azure.delete(GROUP, group.id, {})
    assert [record.id for record in azure.store.records.values()] == [beside]


def test_an_azure_update_goes_to_the_subscription_in_use_and_a_delete_to_the_stored_one():
    azure, inputs = cloud(Azure, "azure"), {"resourceGroupName": "rg", "location": "westus"}
    group = azure.create(GROUP, inputs)
    azure.account = "other"
    azure.update(GROUP, group.id, inputs)
    azure.delete(GROUP, group.id, {})
    assert list(azure.store.records) == ["/subscriptions/other/resourcegroups/rg"]


@pytest.mark.parametrize(
    ("path", "ignored", "expected"),
    [
        ("disks[0].size", "disks[*].size", True),
        ('tags["a-b"]', "tags", True),
        ('tags["a.b"]', "tags.a", False),
        ("disks", "disks[0]", False),
        ("tagsAll", "tags", False),
    ],
)
def test_ignore_changes_covers_a_path_and_what_lies_in_it(path, ignored, expected):
    assert is_ignored(path, [ignored]) == expected
