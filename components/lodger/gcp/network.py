"""The firewall rules, and the network with its way out unless the config names a subnet."""

import shlex
from dataclasses import dataclass
from typing import Any

from lodger.gcp import ids, sdk
from lodger.plan.blueprint import Blueprint, Declaration
from lodger.plan.deferred import derive
from lodger.plan.model import Plan

_SUBNET_RANGE = "10.42.0.0/20"
_IAP_RANGE = "35.235.240.0/20"


@dataclass(frozen=True)
class Network:
    subnet: Any
    #: Changes exactly when the nodes must move to another subnet.
    identity: Any
    #: Marks the cluster's nodes for its firewall rules.
    tag: str
    #: Nodes wait for these, so that they can be reached, and reach out, at boot.
    ready: list[Declaration]


@dataclass(frozen=True)
class _Rule:
    purpose: str
    #: Empty: from the cluster's own nodes, on every protocol.
    ranges: list[str]
    ports: list[str]


def add_network(blueprint: Blueprint, project: Any) -> Network:
    plan = blueprint.plan
    tag = plan.names.make("node")
    if plan.own_network:
        return _add_own_network(blueprint, project, tag)
    gcp = plan.spec.gcp
    subnet = derive(_subnet_path, gcp.subnet, project, plan.region, gcp.network)
    rules = []
    if plan.declares_firewall:
        network = derive(ids.network_path, gcp.network, project)
        rules = _add_rules(blueprint, derive(ids.project_of, network), network, network, tag)
    elif plan.spec.firewall is None:
        for rule in _rules(plan):
            name = plan.names.make(rule.purpose)
            blueprint.ask_admin(derive(_create_line, name, rule, tag, subnet), derive(_delete_line, name, subnet))
    return Network(subnet, subnet, tag, rules)


def _subnet_path(written: str, project: str, region: str, network: str | None) -> str:
    return ids.subnet_path(written, project, region, network) or written


def _add_own_network(blueprint: Blueprint, project: Any, tag: str) -> Network:
    plan = blueprint.plan
    # With the region: a subnet in a new one would overlap the old, which lives until the nodes have moved.
    immutable = (project, plan.region)
    names = blueprint.fixed("net", inputs=immutable)
    network = blueprint.add(sdk.Network(names.key, name=names.name, project=project, auto_create_subnetworks=False))
    names = blueprint.fixed("subnet", inputs=immutable)
    subnet = blueprint.add(
        sdk.Subnetwork(
            names.key,
            name=names.name,
            project=project,
            region=plan.region,
            network=network.output("id"),
            ip_cidr_range=_SUBNET_RANGE,
            private_ip_google_access=True,
        )
    )
    ready = _add_rules(blueprint, project, network.output("id"), immutable, tag) if plan.declares_firewall else []
    if plan.needs_nat:
        names = blueprint.fixed("nat", inputs=immutable)
        router = blueprint.add(
            sdk.Router(names.key, name=names.name, project=project, region=plan.region, network=network.output("id"))
        )
        nat = sdk.RouterNat(
            names.key,
            name=names.name,
            project=project,
            region=plan.region,
            router=router.output("name"),
            nat_ip_allocate_option="AUTO_ONLY",
            source_subnetwork_ip_ranges_to_nat="ALL_SUBNETWORKS_ALL_IP_RANGES",
        )
        ready.append(blueprint.add(nat))
    return Network(subnet.output("id"), subnet.inputs["name"], tag, ready)


def _rules(plan: Plan) -> list[_Rule]:
    rules = [_Rule("internal", [], [])]
    if plan.allowed_ranges:
        rules.append(_Rule("allow-from", plan.allowed_ranges, plan.open_ports))
    if plan.uses_iap:
        rules.append(_Rule("iap", [_IAP_RANGE], ["22"]))
    return rules


def _add_rules(blueprint: Blueprint, project: Any, network: Any, network_identity: Any, tag: str) -> list[Declaration]:
    added = []
    for rule in _rules(blueprint.plan):
        names = blueprint.fixed(rule.purpose, inputs=(network_identity,))
        firewall = sdk.Firewall(
            names.key,
            name=names.name,
            project=project,
            network=network,
            direction="INGRESS",
            allows=[{"protocol": "tcp", "ports": rule.ports}] if rule.ranges else [{"protocol": "all"}],
            source_ranges=rule.ranges or None,
            source_tags=None if rule.ranges else [tag],
            target_tags=[tag],
        )
        added.append(blueprint.add(firewall))
    return added


def _create_line(name: str, rule: _Rule, tag: str, subnet: str) -> str:
    # The administrator looks the network up, so that the stack needs no right to read the subnet.
    _, host, _, region, _, subnet_name = subnet.split("/")
    describe = [subnet_name, f"--project={host}", f"--region={region}", "--format=value(network)"]
    network = f'--network="$(gcloud compute networks subnets describe {shlex.join(describe)})"'
    allow = ",".join(f"tcp:{port}" for port in rule.ports) or "all"
    source = f"--source-ranges={','.join(rule.ranges)}" if rule.ranges else f"--source-tags={tag}"
    options = [name, f"--project={host}", f"--allow={allow}", source, f"--target-tags={tag}"]
    create = f"gcloud compute firewall-rules create {shlex.join(options)} {network}"
    # After an edit of the ports or ranges, the rule is there already.
    return f"{create} || gcloud compute firewall-rules update {shlex.join(options)}" if rule.ranges else create


def _delete_line(name: str, subnet: str) -> str:
    return f"gcloud compute firewall-rules delete {shlex.join([name, f'--project={ids.project_of(subnet)}'])}"
