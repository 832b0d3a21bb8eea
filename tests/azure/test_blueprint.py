import shlex
import uuid

import pytest

from lodger.azure.resources.group import generated_name
from lodger.errors import Topic
from lodger.model.deferred import evaluate
from lodger.planner.summary import summary
from support.blueprints import Declared
from support.common import AZURE, KEY, plan_of, pool
from support.findings import keys, notes, only, problems_of, warnings

SUBNET = "/subscriptions/s/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/corp/subnets/ml"
IDENTITY = "/subscriptions/s/resourceGroups/ids/providers/Microsoft.ManagedIdentity/userAssignedIdentities/mine"
ROUTES = "/subscriptions/s/resourceGroups/net/providers/Microsoft.Network/routeTables/out"
GRANT = {"role": "Storage Blob Data Reader", "scope": "/subscriptions/s/resourceGroups/data"}


def test_the_default_plan_has_no_identity_and_uses_only_compute_and_network():
    declared = Declared(AZURE, azure={"resource_group": "my-rg"})
    network = {"NetworkSecurityGroup", "VirtualNetwork", "PublicIPAddress", "NetworkInterface"}
    assert declared.kinds == {"ResourceGroup", "VirtualMachine", *network}
    assert "identity" not in declared.one("VirtualMachine")
    assert declared.grants_and_revokes == []


def test_choosing_an_image_keeps_the_login():
    profile = Declared(AZURE, **pool(image="a:b:c:d")).one("VirtualMachine")["os_profile"]
    assert profile["admin_username"] == "ubuntu"
    assert profile["linux_configuration"]["ssh"]["public_keys"] == [
        {"path": "/home/ubuntu/.ssh/authorized_keys", "key_data": KEY}
    ]


def test_an_existing_identity_is_attached_and_nothing_is_made_for_it():
    declared = Declared(AZURE, identity={"existing": IDENTITY, "grants": [GRANT]})
    assert declared.one("VirtualMachine")["identity"]["user_assigned_identities"] == [IDENTITY]
    assert not declared.kinds & {"UserAssignedIdentity", "RoleAssignment"}
    assert [line.split()[3] for line in declared.grants_and_revokes] == ["create", "delete"]


def test_roles_are_never_assigned_to_an_identity_that_was_there_before():
    problems = problems_of(AZURE, identity={"existing": IDENTITY, "grants": [GRANT], "assign_roles": True})
    assert keys(problems) == ["identity.assign_roles"]


def test_a_role_assignment_says_that_its_principal_is_a_service_principal():
    declared = Declared(AZURE, identity={"grants": [GRANT, GRANT], "assign_roles": True})
    assert declared.one("RoleAssignment")["principal_type"] == "ServicePrincipal"
    assert declared.scopes_of("Microsoft.Authorization/roleAssignments/delete") == [GRANT["scope"]]


def test_a_role_assignment_gets_a_new_name_with_a_new_principal():
    name = Declared(AZURE, identity={"grants": [GRANT], "assign_roles": True}).one("RoleAssignment")[
        "role_assignment_name"
    ]
    first, again, other = (evaluate(name, lambda _, principal=principal: principal) for principal in "aab")
    assert uuid.UUID(first) == uuid.UUID(again) != uuid.UUID(other)


def test_users_text_stays_text_in_admin_commands():
    role = "x'; touch pwned; $(id) `id`"
    for line in Declared(AZURE, identity={"grants": [{**GRANT, "role": role}]}).grants_and_revokes:
        words = shlex.split(line)
        assert words[words.index("--role") + 1] == role


def test_a_purchase_plan_is_passed_through_and_its_terms_left_to_an_administrator():
    assert "plan" not in Declared(AZURE).one("VirtualMachine")
    declared = Declared(AZURE, **pool(image="pub:offer:sku:latest", image_plan="pub:offer:sku"))
    assert declared.one("VirtualMachine")["plan"] == {"publisher": "pub", "product": "offer", "name": "sku"}
    assert declared.grants_and_revokes == ["az vm image terms accept --publisher pub --offer offer --plan sku"]


def test_private_mode_with_a_route_makes_no_public_address_at_all():
    for azure in ({"subnet": SUBNET}, {"route_table": ROUTES}):
        assert not Declared(AZURE, public_ips="none", azure=azure).kinds & {"PublicIPAddress", "NatGateway"}


def test_the_choice_of_a_size_honours_the_allow_list():
    assert (
        plan_of(AZURE, allowed_machines=["standard_e*"], **pool(cpus="4+")).pools[0].machine.name == "Standard_E4as_v5"
    )
    problems = problems_of(AZURE, allowed_machines=["Standard_E*"], **pool(machine="Standard_D2s_v5"))
    assert "allowed_machines" in only(problems, "pools.main.machine")


def test_the_subnet_is_complete_in_its_first_write():
    [subnet] = Declared(AZURE, azure={"route_table": ROUTES}).one("VirtualNetwork")["subnets"]
    assert "network_security_group" in subnet
    assert subnet["route_table"] == {"id": ROUTES}
    assert subnet["default_outbound_access"] is False


def test_an_existing_subnet_is_only_joined():
    declared = Declared(AZURE, azure={"subnet": SUBNET})
    assert "VirtualNetwork" not in declared.kinds
    assert "network_security_group" in declared.one("NetworkInterface")
    assert [need.permission for need in declared.needs if need.scope == SUBNET] == [
        "Microsoft.Authorization/permissions/read",
        "Microsoft.Network/virtualNetworks/subnets/join/action",
    ]
    assert "NetworkSecurityGroup" not in Declared(AZURE, azure={"subnet": SUBNET}, firewall=False).kinds


def test_every_spelling_of_one_subnet_gives_the_same_nodes():
    spellings = (SUBNET, SUBNET.upper(), f"{SUBNET}/", "net/corp/ml", "corp/ml")
    vms = [Declared(AZURE, azure={"resource_group": "net", "subnet": each}).one("VirtualMachine") for each in spellings]
    assert len({vm["storage_profile"]["os_disk"]["name"] for vm in vms}) == 1


def test_each_private_node_has_a_declared_way_out():
    declared = Declared(AZURE, public_ips="head", **pool(count=3))
    assert "nat_gateway" in declared.one("VirtualNetwork")["subnets"][0]
    addresses = declared.all("PublicIPAddress")
    assert [(each["sku"]["name"], each["public_ip_allocation_method"]) for each in addresses] == [
        ("Standard", "Static")
    ] * 2


@pytest.mark.parametrize(
    "changes",
    [
        {"egress": "none", "task": {"setup": "pip install torch"}},
        {"egress": "none", **pool(gpus="A10")},
        {"egress": "route"},
        {"egress": "nat", "azure": {"subnet": SUBNET}},
    ],
)
def test_a_way_out_that_cannot_work_is_refused(changes):
    assert keys(problems_of(AZURE, public_ips="none", **changes)) == ["egress"]


def test_no_rule_admits_the_internet_unless_the_config_says_so():
    closed = Declared(AZURE, ports=[8265])
    assert closed.one("NetworkSecurityGroup")["security_rules"] == []
    assert "pulumi config set --path 'lodger:cluster.ssh.allow_from[0]'" in only(
        warnings(closed.plan, Topic.NO_WAY_IN), ""
    )


def test_rules_hold_no_overlapping_ranges():
    ssh = {"allow_from": ["10.0.0.0/8", "10.1.0.0/16", "192.0.2.1"]}
    [rule] = Declared(AZURE, ssh=ssh, ports=[22, "80-90", 85, "90-99"]).one("NetworkSecurityGroup")["security_rules"]
    assert rule["source_address_prefixes"] == ["10.0.0.0/8", "192.0.2.1/32"]
    assert rule["destination_port_ranges"] == ["22", "80-99"]


def test_spot_settings_are_sent_for_spot_nodes_only():
    spot_keys = {"priority", "eviction_policy", "billing_profile"}
    assert not spot_keys & Declared(AZURE).one("VirtualMachine").keys()
    assert spot_keys <= Declared(AZURE, **pool(spot=True)).one("VirtualMachine").keys()


def test_secure_boot_with_an_unsigned_driver_is_refused():
    secure = {"azure": {"trusted_launch": True}}
    assert "gpu_driver: signed" in only(problems_of(AZURE, **secure, **pool(gpus="A10")), "azure.trusted_launch")
    vm = Declared(AZURE, **secure, **pool(gpus="T4", image="a:b:c:d", gpu_driver="signed")).one("VirtualMachine")
    assert vm["security_profile"]["uefi_settings"]["secure_boot_enabled"]


def test_an_a10_never_gets_the_plain_hpc_image():
    declared = Declared(AZURE, **pool(gpus="A10"))
    assert declared.one("VirtualMachine")["storage_profile"]["image_reference"]["publisher"] == "Canonical"
    assert declared.one("VirtualMachineExtension")["type"] == "NvidiaGpuDriverLinux"
    problems = problems_of(AZURE, **pool(gpus="A10", image="microsoft-dsvm:ubuntu-hpc:2204:latest"))
    assert "GRID" in only(problems, "pools.main.image")


def test_a_cuda_size_gets_its_driver_from_the_image_alone():
    declared = Declared(AZURE, **pool(machine="Standard_NC24ads_A100_v4"))
    assert declared.one("VirtualMachine")["storage_profile"]["image_reference"]["offer"] == "ubuntu-hpc"
    assert "VirtualMachineExtension" not in declared.kinds


def test_an_nd_a100_with_a_generation_1_image_is_refused():
    image = "Canonical:0001-com-ubuntu-server-jammy:22_04-lts:latest"
    assert "gen2" in only(problems_of(AZURE, **pool(machine="Standard_ND96asr_v4", image=image)), "pools.main.image")


def test_the_quota_is_printed_by_pool():
    text = summary(
        plan_of(AZURE, pools={"main": None, "head": {"cpus": 8}, "gpu": {"gpus": "T4", "count": 3, "spot": True}})
    )
    assert "head needs 8 vCPUs of family Das_v5" in text
    assert "gpu needs 12 regional spot vCPUs" in text


def test_several_infiniband_nodes_share_a_fabric():
    declared = Declared(AZURE, **pool(gpus="H100:8", count=2))
    assert all({"availability_set", "proximity_placement_group"} <= vm.keys() for vm in declared.all("VirtualMachine"))
    assert all(nic["enable_accelerated_networking"] for nic in declared.all("NetworkInterface"))
    assert "ProximityPlacementGroup" not in Declared(AZURE, **pool(gpus="H100:8")).kinds
    zonal = Declared(AZURE, zone=1, **pool(gpus="H100:8", count=2))
    assert "AvailabilitySet" not in zonal.kinds
    assert "InfiniBand" in only(warnings(zonal.plan), "pools.main")


def test_naming_what_the_stack_made_as_existing_is_refused():
    declared = Declared(AZURE, identity={})
    network = declared.one("VirtualNetwork")["virtual_network_name"]
    identity = declared.one("UserAssignedIdentity")["resource_name_"]
    problems = problems_of(AZURE, azure={"subnet": f"rg/{network}/nodes"}, identity={"existing": f"rg/{identity}"})
    assert keys(problems) == ["azure.subnet", "identity.existing"]
    assert (
        plan_of(AZURE, azure={"subnet": f"{generated_name(declared.plan)}/mine/x"}).warnings == declared.plan.warnings
    )


def test_a_setting_without_effect_gets_a_note():
    plan = plan_of(
        AZURE, gcp={"iap": True}, egress="nat", ports=[80], **pool(max_price=1, reservation="r", gpu_driver="none")
    )
    assert set(keys(notes(plan))) == {
        "gcp.iap",
        "egress",
        "ports",
        *(f"pools.main.{key}" for key in ("max_price", "reservation", "gpu_driver")),
    }


@pytest.mark.parametrize(
    ("changes", "topic", "key", "named"),
    [
        ({"ssh": {"allow_from": ["192.168.1.20"]}}, Topic.NO_WAY_IN, "", "ssh.allow_from[1]"),
        ({"ssh": {"allow_from": ["0.0.0.0/1", "128.0.0.0/1"]}}, Topic.SETTINGS, "ssh.allow_from", ""),
        ({"ssh": {"allow_from": ["192.0.2.1"]}, "region": "wetsus"}, Topic.SETTINGS, "region", "'westus'"),
    ],
)
def test_likely_slips_get_a_warning(changes, topic, key, named):
    plan = plan_of(AZURE, **changes)
    assert named in only(warnings(plan, topic), key)
    assert len(plan.warnings) == 1
