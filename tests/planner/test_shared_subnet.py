"""Who reaches a node on someone else's network, by each cloud's way of reading the declared rules."""

from ipaddress import ip_address, ip_network

import pytest

from lodger.model.deferred import evaluate
from support.blueprints import Declared
from support.common import AZURE, GCP

NODE, NEIGHBOUR, USER, STRANGER = "10.0.0.4", "10.0.0.5", "203.0.113.7", "198.51.100.7"
NETWORK = "10.0.0.0/8"
SETTINGS = {"ssh": {"allow_from": ["203.0.113.0/24"]}, "ports": [8265]}
TRAFFIC = {("tcp", 21), ("tcp", 22), ("tcp", 23), ("tcp", 6379), ("tcp", 8265), ("tcp", 65535), ("udp", 22)}


def among(address, ranges):
    return any(ip_address(address) in ip_network(each) for each in ranges)


def spans(ports, port):
    return any(int(each.split("-")[0]) <= port <= int(each.split("-")[-1]) for each in ports)


def azure_admits(source, protocol, port):
    """The lowest priority decides. Azure's default rules then admit the virtual network, and nobody else."""
    declared = Declared(AZURE, azure={"subnet": "network/corp/ml"}, **SETTINGS)
    nic, group = evaluate([declared.one("NetworkInterface"), declared.one("NetworkSecurityGroup")], repr)
    joined = nic["ip_configurations"][0].get("application_security_groups", []) if source == NODE else []
    assert "network_security_group" in nic
    for rule in sorted(group["security_rules"], key=lambda each: each["priority"]):
        ranges = rule.get(
            "source_address_prefixes", [NETWORK] * (rule.get("source_address_prefix") == "VirtualNetwork")
        )
        is_from = among(source, ranges) or any(
            each in joined for each in rule.get("source_application_security_groups", ())
        )
        ports = rule.get("destination_port_ranges") or [rule["destination_port_range"].replace("*", "0-65535")]
        if is_from and rule["protocol"].lower() in ("*", protocol) and spans(ports, port):
            return rule["access"] == "Allow"
    return among(source, [NETWORK])


def gcp_admits(source, protocol, port):
    """The lowest priority decides, and there a rule that denies. The owner's rules are those of a default network."""
    declared = Declared(GCP, gcp={"subnet": "ml", "network": "host/corp"}, firewall=True, **SETTINGS)
    tags = declared.one("Instance")["tags"]
    owners = [
        {"source_ranges": [NETWORK], "allows": [{"protocol": "all"}]},
        {"source_ranges": ["0.0.0.0/0"], "allows": [{"protocol": "tcp", "ports": ["22"]}]},
    ]
    ours = declared.all("Firewall")
    assert all(rule["target_tags"] == tags for rule in ours)
    for rule in sorted([*owners, *ours], key=lambda each: (each.get("priority", 1000), "allows" in each)):
        is_from = among(source, rule.get("source_ranges", ())) or (source == NODE and rule.get("source_tags") == tags)
        for each in rule.get("allows") or rule["denies"]:
            if is_from and each["protocol"] in ("all", protocol) and spans(each.get("ports", ["0-65535"]), port):
                return "allows" in rule
    return False


@pytest.mark.parametrize("admits", [azure_admits, gcp_admits])
def test_the_networks_other_hosts_reach_ssh_and_nothing_more(admits):
    reached = {
        source: {each for each in TRAFFIC if admits(source, *each)} for source in (NODE, NEIGHBOUR, USER, STRANGER)
    }
    assert reached == {NODE: TRAFFIC, NEIGHBOUR: {("tcp", 22)}, USER: {("tcp", 22), ("tcp", 8265)}, STRANGER: set()}


def test_closing_an_azure_subnet_takes_no_further_right_on_the_network():
    closed, left = (Declared(AZURE, azure={"subnet": "network/corp/ml"}, firewall=each).needs for each in (True, False))
    assert (
        [need for need in closed if "/corp/" in need.scope] == [need for need in left if "/corp/" in need.scope] != []
    )
    actions = {need.permission.partition("/applicationSecurityGroups/")[2] for need in closed} - {""}
    assert actions == {"read", "write", "delete", "joinIpConfiguration/action", "joinNetworkSecurityRule/action"}
    assert not any("SecurityGroups" in need.permission for need in left)
