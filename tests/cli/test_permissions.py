import json
from functools import partial

import pytest
from click.testing import CliRunner

from lodger.azure.access.rights import ACCESS
from lodger.cli.main import main
from lodger.config.roles import parse_assignments
from lodger.errors import InputError
from lodger.planner.permissions import Caller
from support.common import ROOT

WRITE_VM = "Microsoft.Compute/virtualMachines/write"
READ_PERMISSIONS = "Microsoft.Authorization/permissions/read"
GROUP = "/subscriptions/abc/resourceGroups/my-rg"


def azure_caller(role, folder, config):
    return Caller(parse_assignments([role], "azure", folder), partial(ACCESS.comparable_scope, config=config.get))


@pytest.fixture
def lodger(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("AZURE_CONFIG_DIR", str(tmp_path))
    monkeypatch.delenv("ARM_SUBSCRIPTION_ID", raising=False)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_the_default_azure_list_has_no_wildcard_and_of_authorization_only_an_optional_read(lodger):
    needs = json.loads(lodger("permissions", "azure-contributor", "--json").stdout)
    assert all({"permission", "scope", "steps", "because"} <= need.keys() for need in needs)
    [read] = [need for need in needs if "Authorization" in need["permission"] or "*" in need["permission"]]
    assert read["permission"] == READ_PERMISSIONS
    assert "preflight" in read["only_when"]
    assert {need["scope"] for need in needs} == {"/subscriptions/<subscription>/resourceGroups/my-rg"}


def test_a_cpu_list_has_no_instance_group_entry(lodger):
    listed = lodger("permissions", "gcp-cpu", "--json").stdout
    assert "compute.instances.create" in listed
    assert "instanceGroup" not in listed
    assert "instanceTemplates" not in listed


def test_the_smallest_roles_are_named_for_each_scope_and_pausing_is_listed_apart(lodger):
    text = lodger("permissions", "azure-contributor").stdout
    lifecycle, _, pausing = text.partition("For lodger stop")
    assert "suffice: Virtual Machine Contributor + Network Contributor\n" in lifecycle
    assert "deallocate" in pausing
    assert "deallocate" not in lifecycle
    suggested = [
        line.split(": ")[1] for line in lodger("permissions", "gcp-shared-vpc").stdout.splitlines() if "suffice" in line
    ]
    assert suggested == ["roles/compute.instanceAdmin.v1", "roles/compute.networkUser", "roles/iam.serviceAccountUser"]


def test_the_azure_role_file_is_for_the_subscription_that_az_selected(lodger, tmp_path):
    profile = {"subscriptions": [{"id": "other", "isDefault": False}, {"id": "abc", "isDefault": True}]}
    (tmp_path / "azureProfile.json").write_text(json.dumps(profile), encoding="utf-8-sig")
    role = json.loads(lodger("permissions", "azure-contributor", "--role-file").stdout)
    assert role.keys() == {"Name", "IsCustom", "Description", "Actions", "NotActions", "AssignableScopes"}
    assert role["AssignableScopes"] == [GROUP]


def test_the_role_file_says_which_grants_belong_elsewhere_and_can_be_split(lodger):
    subnet = "projects/host/regions/us-central1/subnetworks/ml"
    assert f"{subnet}:\n  compute.subnetworks.use\n" in lodger("permissions", "gcp-shared-vpc", "--role-file").stderr
    narrow = json.loads(lodger("permissions", "gcp-shared-vpc", "--role-file", "--scope", subnet).stdout)
    assert narrow["includedPermissions"] == ["compute.subnetworks.use"]


def test_the_role_for_each_azure_scope_lets_the_preflight_ask_there(lodger):
    target = ["azure-contributor", "--set", "azure.subnet=net/corp/ml"]
    for scope in ("my-rg", "ml"):
        role = json.loads(lodger("permissions", *target, "--role-file", "--scope", scope).stdout)
        assert READ_PERMISSIONS in role["Actions"]
    assert lodger("permissions", *target).stdout.count(READ_PERMISSIONS) == 1


def test_the_role_for_a_bucket_does_not_take_its_name_for_a_project(lodger):
    grants = "identity.grants=[{role: storage.objectViewer, scope: 'gs://data'}]"
    target = ["gcp-cpu", "--set", grants, "--set", "identity.assign_roles=true"]
    said = lodger("permissions", *target, "--role-file", "--scope", "data").stderr
    assert "--project=PROJECT " in said
    assert "gcloud storage buckets add-iam-policy-binding gs://data " in said


def test_a_role_that_falls_short_gets_everything_missing_at_once(lodger):
    result = lodger("rehearse", "azure-contributor", "--role", "virtual machine contributor@my-rg")
    assert result.exit_code == 1
    assert "6 permissions are missing" in result.stderr  # Write and delete of a network, a security group, an address.
    assert (
        "virtualNetworks/delete: destroy would fail, for the network. Not needed if you name an existing subnet"
        in result.stderr
    )


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(
            [{"roleName": "Mine", "permissions": [{"actions": ["Microsoft.Compute/*"], "notActions": ["*/delete"]}]}],
            indent="\t",
        ),
        json.dumps({"Name": "Mine", "Actions": ["Microsoft.Compute/*"], "NotActions": ["*/delete"]}),
        json.dumps({"properties": {"roleName": "Mine", "permissions": [{"actions": [WRITE_VM]}]}}),
        f"title: Mine\nincludedPermissions:\n- {WRITE_VM}\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_role_files_are_read_as_the_clouds_print_them(tmp_path, text, encoding):
    (tmp_path / "me@work.json").write_text(text, encoding=encoding)
    caller = azure_caller("me@work.json@MY-RG", tmp_path, {})
    assert str(caller) == "Mine on MY-RG"
    assert caller.may(WRITE_VM, f"{GROUP}/providers/x")
    assert not caller.may(WRITE_VM, f"{GROUP}2")
    assert not caller.may(WRITE_VM.replace("write", "delete"), GROUP)


def test_an_unknown_role_gets_the_nearest_name(tmp_path):
    with pytest.raises(InputError, match=r"Did you mean 'Contributor'\?"):
        parse_assignments(["Contributer"], "azure", tmp_path)


def test_a_grant_in_another_subscription_does_not_count_once_the_subscription_is_known(tmp_path):
    caller = azure_caller("Owner@subscription", tmp_path, {"azure-native:subscriptionId": "abc"})
    assert caller.may(WRITE_VM, GROUP)
    assert not caller.may(WRITE_VM, GROUP.replace("abc", "other"))
