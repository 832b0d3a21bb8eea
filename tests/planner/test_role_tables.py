"""Lodger's own tables against outside files: the sandbox alone would only agree with itself."""

import json
import re
from functools import cache

import pytest

from lodger.azure.access import rights as azure_roles
from lodger.azure.ids import role_id
from lodger.azure.resources import LIFECYCLE
from lodger.config.target import Target
from lodger.gcp.access import rights as gcp_roles
from lodger.gcp.resources import qualify
from lodger.model import clouds
from lodger.model.permissions import Role
from lodger.planner.permissions import needs_of, offline_blueprint
from lodger.sandbox.gcp import kinds as sandbox
from support import wire
from support.blueprints import Declared
from support.common import AZURE, ROOT, shared
from support.engine import EXAMPLES

BLUEPRINTS = {name: offline_blueprint(Target(name).load(ROOT).plan) for name in EXAMPLES}
GCP_EXAMPLES = [name for name, blueprint in BLUEPRINTS.items() if blueprint.plan.cloud == "gcp"]


def reference(name):
    return json.loads(shared("reference", "roles", name).read_text())


@cache
def used_on(cloud):
    used = {need.permission for plan in wire.plans(cloud) for need in needs_of(offline_blueprint(plan))}
    # A new row counts before any example uses it.
    for kind in clouds.resources(cloud).KINDS.values():
        if cloud == "azure":
            actions = (*LIFECYCLE, *kind.linking_needs.values()) if kind.name != "ResourceGroup" else ()
            used |= {f"{kind.arm_type}/{action}" for action in actions}
        else:
            own = [f"{kind.collection}.{verb}" for verb in ("create", "get", "delete") if kind.collection]
            used |= set(map(qualify, (*own, *kind.also_needs, *kind.linking_needs)))
    # The reference's copies of GCP's roles leave out Cloud Storage.
    return {permission for permission in used if not permission.startswith("storage.")}


def test_the_azure_list_asks_no_more_than_the_role_that_microsoft_publishes_for_the_job():
    """Virtual Machine Contributor is meant to run VMs in someone else's network, and no more."""
    published = {role["name"]: role for role in reference("azure-builtin-roles.json")["roles"]}
    role = Role("", tuple(published["Virtual Machine Contributor"]["actions"]))

    def beyond_it(**changes):
        guest = {"public_ips": "none", "firewall": False, "azure": {"resource_group": "my-rg", "subnet": "corp/ml"}}
        needs = Declared(AZURE, **(guest | changes)).needs
        return {need.permission for need in needs if not role.allows(need.permission)}

    assert beyond_it() == set()
    assert beyond_it(public_ips="all") == {
        f"Microsoft.Network/publicIPAddresses/{verb}" for verb in ("write", "delete")
    }


def test_azure_roles_allow_what_the_published_definitions_do():
    ours = {role.name: role for role in azure_roles.BUILT_IN}
    published = reference("azure-builtin-roles.json")["roles"]
    assert {role["name"] for role in published} == set(ours)
    for role in published:
        real = Role(role["name"], tuple(role["actions"]), tuple(role["notActions"]))
        wrong = {each for each in used_on("azure") if ours[real.name].allows(each) != real.allows(each)}
        assert not wrong, f"Correct {real.name} in BUILT_IN in azure/access/rights.py."
        assert role_id(real.name) in (role["id"], None)


def test_gcp_roles_allow_what_the_published_definitions_do():
    published = reference("gcp-predefined-roles.json")["roles"]
    compared = [role for role in gcp_roles.BUILT_IN if role.name in published]
    assert len(compared) == len(published) - 1  # All but the TPU role.
    for role in compared:
        wrong = set(filter(role.allows, used_on("gcp"))) ^ (used_on("gcp") & set(published[role.name]))
        assert not wrong, f"Correct {role.name} in the `roles` of the type's row."


def test_gcp_roles_list_what_the_published_definitions_do():
    published = reference("gcp-predefined-roles.json")["roles"]
    lists = {f"{each.service}.{each.collection}.list" for each in sandbox.KINDS.values() if each.gcloud}
    for role in (each for each in gcp_roles.BUILT_IN if each.name in published):
        assert set(filter(role.allows, lists)) == lists & set(published[role.name]), role.name


def test_every_gcp_permission_exists():
    assert used_on("gcp") - set(reference("gcp-predefined-roles.json")["roles"]["roles/owner"]) == set()


def test_role_patterns_match_as_azure_does():
    roles = {role.name: role for role in azure_roles.BUILT_IN}
    assert not roles["Contributor"].allows("Microsoft.Authorization/roleAssignments/write")
    assert roles["Contributor"].allows("Microsoft.Authorization/roleAssignments/read")
    assert roles["Managed Identity Operator"].allows("Microsoft.ManagedIdentity/userAssignedIdentities/assign/action")
    assert not roles["Managed Identity Operator"].allows("Microsoft.ManagedIdentity/userAssignedIdentities/write")


# The declared kind that makes each collection's calls, and the collection's name in Google's method map.
COLLECTIONS = {
    "instances": ("Instance", "compute.instances"),
    "disks": ("Instance", "compute.disks"),
    "zones": ("Instance", "compute.zones"),
    "instanceTemplates": ("RegionInstanceTemplate", "compute.instanceTemplates"),
    "instanceGroupManagers": ("InstanceGroupManager", "compute.instanceGroupManagers"),
    "resizeRequests": ("ResizeRequest", "compute.instanceGroupManagerResizeRequests"),
    "networks": ("Network", "compute.networks"),
    "subnetworks": ("Subnetwork", "compute.subnetworks"),
    "firewalls": ("Firewall", "compute.firewalls"),
    "routers": ("Router", "compute.routers"),
    "serviceAccounts": ("Account", "iam.projects.serviceAccounts"),
}
# The map lists these for a method although only an option that the request may lack needs them.
NEVER_SENT = {"compute.instances.pscInterfaceCreate", "compute.machineImages.useReadOnly", "compute.networks.use"}
SENT_ONLY_WITH = {
    "compute.instanceTemplates.useReadOnly": lambda plan: plan.queued_pools,
    "compute.instances.setServiceAccount": lambda plan: plan.spec.identity,
    "iam.serviceAccounts.actAs": lambda plan: plan.spec.identity,
    "compute.subnetworks.useExternalIp": lambda plan: plan.spec.public_ips != "none",
}


def recorded_calls():
    """Each call as the kind that makes it, the lifecycle step, and Google's name for the method."""
    for file in ("vm.txt", "net.txt", "mig-abandon.txt"):
        for line in shared("reference", "gcp-provider-calls", file).read_text().splitlines():
            if line.startswith("##"):
                step = line.split()[2].replace("create", "up")
                continue
            verb, path = line.split()[:2]
            parts = path.split("/")
            if policy := re.search(r":([gs]etIamPolicy)$", path):
                yield "IAMMember", step, f"cloudresourcemanager.projects.{policy[1]}"
            elif parts[-2] == "operations":
                scope = "global" if parts[-3] == "global" else parts[-4].removesuffix("s")
                yield kind, step, f"compute.{scope}Operations.get"  # noqa: F821 (an operation follows its write)
            else:
                kind, collection = COLLECTIONS[parts[-1] if verb == "POST" else parts[-2]]
                create = "create" if kind == "Account" else "insert"
                yield kind, step, f"{collection}.{create if verb == 'POST' else verb.lower()}"


@pytest.mark.parametrize("name", GCP_EXAMPLES)
def test_the_list_covers_each_call_that_the_real_provider_makes(name):
    blueprint, methods = BLUEPRINTS[name], reference("gcp-method-permissions.json")["methods"]
    kinds = {declaration.kind for declaration in blueprint.declarations}
    listed = {(need.permission, step) for need in needs_of(blueprint) for step in need.steps}
    unused = NEVER_SENT | {each for each, is_sent in SENT_ONLY_WITH.items() if not is_sent(blueprint.plan)}
    called = {
        (permission, step)
        for kind, step, method in recorded_calls()
        if kind in kinds
        for permission in methods[method]
        if permission not in unused
    }
    assert len(called) > 10
    assert called - listed == set()
