"""The real gcloud runs the lines that Lodger prints for an administrator."""

import json

import pytest

from lodger.config.roles import parse_assignments
from real.admin_api import PROJECT_NUMBER, gcloud_signed_in
from real.clients import USER, request_blocks, role_file_lines, shell
from real.compute_resources import name_of, path_of
from support.blueprints import Declared
from support.common import GCP, pool
from support.edits import KMS_KEY

SUBNET = "projects/host/regions/us-central1/subnetworks/ml"
ACCOUNT = "trainer@my-project.iam.gserviceaccount.com"
#: Makes the VMs of every managed group in the project.
GROUPS_ACCOUNT = f"serviceAccount:{PROJECT_NUMBER}@cloudservices.gserviceaccount.com"
#: With one of these in a policy, gcloud asks which condition is meant, unless the line says.
CONDITIONAL = {"role": "roles/viewer", "members": ["user:a@example.com"], "condition": {"expression": "false"}}
FLEX_START = {"flex_start": {"run_duration": "1h"}}


@pytest.fixture
def api(monkeypatch, tmp_path):
    with gcloud_signed_in(monkeypatch, tmp_path) as api:
        api.add_subnet(SUBNET)
        api.bindings = {owner: [CONDITIONAL] for owner in ("projects/my-project", "b/data", SUBNET)}
        yield api


def rules(api):
    return [api.things[path] for path in api.paths("firewalls")]


def firewall_lines(**settings):
    return Declared(GCP, gcp={"subnet": SUBNET}, **settings).grants_and_revokes


def grant_lines(scope):
    grant = {"role": "roles/storage.objectViewer", "scope": scope}
    return Declared(GCP, identity={"existing": ACCOUNT, "grants": [grant]}).grants_and_revokes


def test_the_rule_between_nodes_can_be_made_twice_and_deleted_twice(api):
    create, _, delete, _ = firewall_lines(public_ips="none")
    for _ in range(2):
        shell(create)
        [rule] = rules(api)
        assert path_of(rule["network"]) == "projects/host/global/networks/corp"
        assert rule["allowed"] == [{"IPProtocol": "all"}]
        assert rule["sourceTags"] == rule["targetTags"] == Declared(GCP).one("Instance")["tags"]
        assert "sourceRanges" not in rule
    for _ in range(2):
        shell(delete)
        assert rules(api) == []


def test_the_lines_make_the_rules_that_the_stack_would_declare_and_can_be_repeated(api):
    settings = {"ssh": {"allow_from": ["192.0.2.0/24"]}}
    creates = [line for line in firewall_lines(**settings) if " create " in line]
    for line in (*creates, creates[-1]):
        shell(line)

    def effect(priority, ranges, denies, traffic, key):
        spans = {(each[key], port) for each in traffic for port in each.get("ports", [""])}
        return priority, tuple(ranges), denies, frozenset(spans)

    made = {
        effect(
            rule.get("priority", 1000),
            rule.get("sourceRanges", ()),
            "denied" in rule,
            rule.get("denied") or rule["allowed"],
            "IPProtocol",
        )
        for rule in rules(api)
    }
    assert made == {
        effect(
            rule.get("priority", 1000),
            rule.get("source_ranges", ()),
            "denies" in rule,
            rule.get("denies") or rule["allows"],
            "protocol",
        )
        for rule in Declared(GCP, gcp={"subnet": SUBNET, "network": "host/corp"}, firewall=True, **settings).all(
            "Firewall"
        )
    }
    assert len(made) == 4


def test_the_line_for_allow_from_follows_an_edit(api):
    for ranges, ports in ((["192.0.2.0/24"], []), (["198.51.100.0/24", "203.0.113.7/32"], ["8000-8010"])):
        shell(firewall_lines(ssh={"allow_from": ranges}, ports=ports)[1])
        [rule] = rules(api)
        assert rule["sourceRanges"] == ranges
        assert rule["allowed"] == [{"IPProtocol": "tcp", "ports": [port]} for port in ["22", *ports]]


def test_no_rule_lands_on_the_default_network_when_the_subnet_cannot_be_read(api):
    api.put("projects/host/global/networks/default", {})
    api.denied = {"compute.subnetworks.get"}
    shell(firewall_lines()[0], ok=False)
    assert rules(api) == []


@pytest.mark.parametrize(("scope", "owner"), [("my-project", "projects/my-project"), ("gs://data", "b/data")])
def test_a_grant_and_its_revocation_can_be_repeated(api, scope, owner):
    grant, revoke = grant_lines(scope)
    for line, after in ((grant, {(owner, "roles/storage.objectViewer", f"serviceAccount:{ACCOUNT}")}), (revoke, set())):
        for _ in range(2):
            shell(line)
            assert api.granted() == after
    assert api.bindings[owner] == [CONDITIONAL]


def test_an_undoing_that_is_refused_fails(api):
    api.denied = {"cloudresourcemanager.projects.getIamPolicy", "compute.firewalls.delete"}
    for line in (grant_lines("my-project")[1], firewall_lines()[-1]):
        assert "permission" in shell(line, ok=False).stderr


def test_flex_start_gets_the_use_of_a_subnet_an_image_and_an_account_of_other_projects(api):
    image = "projects/pictures/global/images/trainer"
    settings = {"gcp": {**FLEX_START, "subnet": SUBNET}, "firewall": False, **pool(gpus="L4", image=image)}
    account = "trainer@accounts.iam.gserviceaccount.com"
    lines = Declared(GCP, identity={"existing": account}, **settings).grants_and_revokes
    for line in (*lines, *lines):
        shell(line)
    assert api.granted() == {
        (SUBNET, "roles/compute.networkUser", GROUPS_ACCOUNT),
        (image, "roles/compute.imageUser", GROUPS_ACCOUNT),
        (f"projects/accounts/serviceAccounts/{account}", "roles/iam.serviceAccountUser", GROUPS_ACCOUNT),
    }


def test_compute_engine_gets_the_use_of_a_key_in_another_project_and_the_line_can_be_repeated(api):
    api.bindings[KMS_KEY] = [CONDITIONAL]
    [line] = Declared(GCP, gcp={"kms_key": KMS_KEY}).grants_and_revokes
    agent = f"serviceAccount:service-{PROJECT_NUMBER}@compute-system.iam.gserviceaccount.com"
    for _ in range(2):
        shell(line)
        assert api.granted() == {(KMS_KEY, "roles/cloudkms.cryptoKeyEncrypterDecrypter", agent)}
    assert CONDITIONAL in api.bindings[KMS_KEY]


def test_the_role_file_becomes_a_role_of_the_user_and_its_lines_can_be_repeated(api, tmp_path):
    lines = role_file_lines("gcp-cpu")
    wanted = json.loads((tmp_path / "role.json").read_text())
    for _ in range(2):
        for line in lines:
            shell(line)
        [role] = api.paths("roles")
        assert api.things[role]["includedPermissions"] == wanted["includedPermissions"]
        assert api.granted() == {("projects/my-project", role, f"user:{USER}")}

    described = shell(f"gcloud iam roles describe {name_of(role)} --project=my-project")
    (tmp_path / "described.yaml").write_text(described.stdout)
    [held] = parse_assignments(["described.yaml"], "gcp", tmp_path)
    assert list(held.role.allowed) == wanted["includedPermissions"]


@pytest.mark.parametrize("scope", [SUBNET, f"projects/my-project/serviceAccounts/{ACCOUNT}"], ids=["subnet", "account"])
def test_the_role_for_one_resource_is_granted_on_that_resource(api, scope):
    for line in role_file_lines("gcp-shared-vpc", "--scope", scope):
        shell(line)
    [role] = api.paths("roles")
    assert role.split("/")[1] == scope.split("/")[1]
    assert api.granted() == {(scope, role, f"user:{USER}")}


def test_the_request_grants_the_user_and_the_nodes_their_roles_and_takes_all_back(api):
    grants = "identity.grants=[{role: roles/storage.objectViewer, scope: 'gs://data'}]"
    *granting, revoking = request_blocks("gcp-cpu", "--set=gcp.iap=true", f"--set={grants}").values()
    shell("\n".join(granting))
    granted = api.granted()
    assert ("projects/my-project", "roles/iap.tunnelResourceAccessor", f"user:{USER}") in granted
    [member] = [member for owner, _, member in granted if owner == "b/data"]
    assert member.endswith("@my-project.iam.gserviceaccount.com")
    shell(revoking)
    assert api.granted() == set()
