"""The real az runs the lines that Lodger prints for an administrator."""

import json

import pytest

from lodger.config.roles import parse_assignments
from real.arm_api import ACCOUNTS, ASSIGNMENTS, GROUP, ROLES, ROOT, USER_ID, VMS, az_signed_in
from real.clients import SUBSCRIPTION, request_blocks, role_file_lines, shell
from support.blueprints import Declared
from support.common import AZURE, pool

IDENTITY = f"{GROUP}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/trainer"
PRINCIPAL = "00000000-0000-0000-0000-00000000000d"
#: Text that a shell would run or split.
ROLE = "Bob's $(exit 1) `data` reader"
ROLE_ID = f"{ROOT}/providers/{ROLES}/00000000-0000-0000-0000-00000000000e"
ACCOUNT = f"{ROOT}/resourceGroups/data/providers/{ACCOUNTS}/acct"
REGISTRY = f"{ROOT}/resourceGroups/data/providers/Microsoft.ContainerRegistry/registries/images"


@pytest.fixture
def arm(monkeypatch, tmp_path):
    with az_signed_in(monkeypatch, tmp_path) as arm:
        arm.add(IDENTITY, principalId=PRINCIPAL)
        arm.add(ROLE_ID, roleName=ROLE, type="CustomRole", permissions=[])
        yield arm


def lines_for(scope, role=ROLE):
    return Declared(
        AZURE, identity={"existing": IDENTITY, "grants": [{"role": role, "scope": scope}]}
    ).grants_and_revokes


def assigned(arm):
    properties = [each["properties"] for each in arm.all(ASSIGNMENTS)]
    return [(each["principalId"], each["roleDefinitionId"], each["scope"]) for each in properties]


def test_a_grant_and_its_revocation_can_be_repeated_and_spare_other_principals(arm):
    arm.add(f"{GROUP}/providers/{ASSIGNMENTS}/theirs", principalId=USER_ID, roleDefinitionId=ROLE_ID, scope=GROUP)
    before = assigned(arm)
    grant, revoke = lines_for(GROUP)
    for line, after in ((grant, [*before, (PRINCIPAL, ROLE_ID, GROUP)]), (revoke, before)):
        for _ in range(2):
            shell(line)
            assert assigned(arm) == after


def test_a_revocation_whose_identity_is_not_found_fails_and_takes_the_role_from_nobody(arm):
    arm.add(f"{GROUP}/providers/{ASSIGNMENTS}/theirs", principalId=USER_ID, roleDefinitionId=ROLE_ID, scope=GROUP)
    del arm.resources[IDENTITY.lower()]
    assert "ResourceNotFound" in shell(lines_for(GROUP)[1], ok=False).stderr
    assert assigned(arm) == [(USER_ID, ROLE_ID, GROUP)]


def test_a_revocation_that_is_refused_fails(arm):
    arm.add(f"{GROUP}/providers/{ASSIGNMENTS}/ours", principalId=PRINCIPAL, roleDefinitionId=ROLE_ID, scope=GROUP)
    arm.refused = {f"{ASSIGNMENTS}/delete"}
    assert "AuthorizationFailed" in shell(lines_for(GROUP)[1], ok=False).stderr


@pytest.mark.parametrize(
    ("url", "owner", "rest"),
    [
        ("https://acct.blob.core.windows.net/things", ACCOUNT, "/blobServices/default/containers/things"),
        ("https://images.azurecr.io", REGISTRY, ""),
    ],
    ids=["container", "registry"],
)
def test_a_scope_given_as_a_url_is_found_in_any_group(arm, url, owner, rest):
    arm.add(owner)
    shell(lines_for(url)[0])
    assert assigned(arm) == [(PRINCIPAL, ROLE_ID, owner + rest)]


def test_a_scope_that_is_not_found_is_granted_nowhere(arm):
    shell(lines_for("https://images.azurecr.io")[0], ok=False)
    assert f"{ASSIGNMENTS}/write" not in arm.actions


def test_a_node_gets_the_right_to_stop_just_itself_and_both_lines_can_be_repeated(arm):
    arm.add(ROLE_ID, roleName="Desktop Virtualization Power On Off Contributor", type="BuiltInRole", permissions=[])
    settings = {"identity": {"existing": IDENTITY}, "azure": {"resource_group": "my-rg"}}
    declared = Declared(AZURE, auto_stop={"idle": "30m"}, **settings, **pool(count=2))
    first, second = (f"{GROUP}/providers/{VMS}/{node.name}" for node in declared.plan.nodes)
    arm.add(f"{second}/providers/{ASSIGNMENTS}/other", principalId=PRINCIPAL, roleDefinitionId=ROLE_ID, scope=second)
    before = assigned(arm)
    # Offline, a line has a placeholder for the subscription.
    grant, _, revoke, _ = (line.replace("<subscription>", SUBSCRIPTION) for line in declared.grants_and_revokes)
    for line, after in ((grant, [*before, (PRINCIPAL, ROLE_ID, first)]), (revoke, before)):
        for _ in range(2):
            shell(line)
            assert assigned(arm) == after


def test_the_provider_of_schedules_and_encryption_at_host_can_be_registered_twice(arm):
    lines = Declared(AZURE, auto_stop={"at": "19:00"}, azure={"encryption_at_host": True}).grants_and_revokes
    for line in (*lines, *lines):
        shell(line)
    assert arm.registered >= {
        f"{ROOT}/providers/Microsoft.DevTestLab",
        f"{ROOT}/providers/Microsoft.Features/providers/Microsoft.Compute/features/EncryptionAtHost",
    }


def test_the_terms_of_an_image_can_be_accepted_twice(arm):
    offer = f"{ROOT}/providers/Microsoft.MarketplaceOrdering/offerTypes/virtualmachine/publishers/pub/offers/offer"
    terms = arm.add(f"{offer}/plans/sku/agreements/current", accepted=False)["id"]
    [line] = Declared(AZURE, **pool(image="pub:offer:sku:latest", image_plan="pub:offer:sku")).grants_and_revokes
    for _ in range(2):
        shell(line)
        assert arm.resources[terms.lower()]["properties"]["accepted"] is True


def test_the_role_file_becomes_a_role_of_the_user_and_its_lines_can_be_repeated(arm, tmp_path):
    del arm.resources[ROLE_ID.lower()]
    lines = role_file_lines("azure-contributor")
    wanted = json.loads((tmp_path / "role.json").read_text())
    for _ in range(2):
        for line in lines:
            shell(line)
        [role] = arm.all(ROLES)
        assert [each["actions"] for each in role["properties"]["permissions"]] == [wanted["Actions"]]
        assert role["properties"]["assignableScopes"] == [GROUP]
        assert assigned(arm) == [(USER_ID, role["id"], GROUP)]

    (tmp_path / "listed.json").write_text(shell("az role definition list").stdout)
    [held] = parse_assignments(["listed.json"], "azure", tmp_path)
    assert list(held.role.allowed) == wanted["Actions"]


def test_the_request_grants_the_user_the_built_in_roles_and_takes_them_back(arm):
    for index, name in enumerate(("Virtual Machine Contributor", "Network Contributor")):
        arm.add(f"{ROLE_ID[:-1]}{index}", roleName=name, type="BuiltInRole", permissions=[])
    granting, revoking = request_blocks("azure-contributor").values()
    shell(granting)
    assert [(principal, scope) for principal, _, scope in assigned(arm)] == [(USER_ID, GROUP)] * 2
    for _ in range(2):
        shell(revoking)
        assert assigned(arm) == []
