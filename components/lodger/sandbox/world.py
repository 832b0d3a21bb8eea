"""Both stand-in clouds, set up for one command: who calls, and what exists already."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lodger.access.caller import Caller, default_assignment, parse_assignments
from lodger.azure import ids as azure_ids
from lodger.config.stack_config import ROLES, StackConfig
from lodger.errors import InputError
from lodger.gcp import ids as gcp_ids
from lodger.plan.model import Plan
from lodger.plan.names import slug
from lodger.plan.roles import Assignment
from lodger.sandbox import gcp_kinds
from lodger.sandbox.azure import DEFAULT_SUBSCRIPTION, Azure
from lodger.sandbox.azure_kinds import VM
from lodger.sandbox.conditions import REQUEST_STATES, Conditions, check_choice
from lodger.sandbox.diff import dig
from lodger.sandbox.gcp import DEFAULT_PROJECT, Gcp
from lodger.sandbox.store import Properties, Record, Store
from lodger.spec.models import Cloud


def caller_for(cloud: Cloud, plan: Plan | None, config: StackConfig, roles: Sequence[str], root: Path) -> Caller:
    """`roles` come from the command line, and win over the stack's own."""
    assignments: list[Assignment] = []
    for role in roles or config.texts(ROLES):
        folder = Path.cwd() if roles else root
        try:
            assignments += parse_assignments([role], cloud, folder)
        except InputError:
            if plan and plan.cloud == cloud:
                raise
            # It may be a role of the other cloud.
            parse_assignments([role], plan.cloud if plan else "gcp" if cloud == "azure" else "azure", folder)
    if not roles and not config.texts(ROLES):
        assignments.append(default_assignment(cloud, plan.spec.azure.resource_group if plan else None))
    return Caller(tuple(assignments), config.text(azure_ids.SUBSCRIPTION_KEY) if cloud == "azure" else None)


@dataclass
class World:
    store: Store
    conditions: Conditions
    config: StackConfig
    #: None for a program of the user's own, and for a config with mistakes.
    plan: Plan | None
    root: Path
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        clouds: tuple[Cloud, ...] = ("azure", "gcp")
        self._callers = {
            each: caller_for(each, self.plan, self.config, self.conditions.roles, self.root) for each in clouds
        }
        if self.plan and self.plan.cloud == "azure":
            self._seed_azure(self.plan)
        elif self.plan:
            self._seed_gcp(self.plan)

    def azure(self, settings: Properties | None = None) -> Azure:
        caller = self._callers["azure"]
        subscription = dig(settings, "subscriptionId") or caller.subscription or DEFAULT_SUBSCRIPTION
        return Azure(self.store, caller, self.conditions, subscription, assume_references=self.plan is None)

    def gcp(self, settings: Properties | None = None) -> Gcp:
        project = dig(settings, "project") or DEFAULT_PROJECT
        return Gcp(self.store, self._callers["gcp"], self.conditions, project, assume_references=self.plan is None)

    def _seed_azure(self, plan: Plan) -> None:
        cloud, spec = self.azure(), plan.spec
        group = spec.azure.resource_group
        if isinstance(group, str):
            cloud.seed(cloud.group_id(group))
        named = [(spec.azure.subnet, azure_ids.SUBNET), (spec.azure.route_table, azure_ids.ROUTE_TABLE)]
        named.append((spec.identity.existing if spec.identity else None, azure_ids.IDENTITY))
        found = [azure_ids.expand(written, type_, str(group)) for written, type_ in named if isinstance(written, str)]
        images = [str(pool.settings.image) for pool in plan.pools]
        for id_ in filter(None, found + [image for image in images if image.lower().startswith("/subscriptions/")]):
            cloud.seed(azure_ids.in_subscription(id_, cloud.account))

    def _seed_gcp(self, plan: Plan) -> None:
        cloud, gcp, identity = self.gcp(), plan.spec.gcp, plan.spec.identity
        project = str(gcp.project or DEFAULT_PROJECT)
        network = None if gcp.network is None else str(gcp.network)
        named = [
            gcp.subnet and gcp_ids.subnet_path(str(gcp.subnet), project, plan.region, network),
            network and gcp_ids.network_path(network, project),
            identity and identity.existing and gcp_ids.service_account_path(str(identity.existing), project),
        ]
        for path in filter(None, named):
            cloud.seed(str(path))

    def _own(self, records: list[Record], what: str, wanted: str) -> list[Record]:
        """The stack's records whose name is `wanted`, or holds it between hyphens."""
        own = [each for each in records if self.plan is None or self.plan.names.made(each.name)]
        found = [each for each in own if f"-{slug(wanted)}-" in f"-{each.name}-"]
        if not found:
            raise InputError.at(
                wanted, f"is no {what} in the sandbox. There are: {', '.join(r.name for r in own) or 'none'}."
            )
        return found

    def evict(self, node: str) -> None:
        azure_spot = [vm for vm in self.store.of_type(VM) if vm.inputs.get("priority") == "Spot"]
        gcp_spot = [vm for vm in self.store.of_type(gcp_kinds.INSTANCE) if dig(vm.inputs, "scheduling.preemptible")]
        for vm in self._own(azure_spot + gcp_spot, "spot node", node):
            if (
                "delete"
                in str(
                    vm.inputs.get("evictionPolicy") or dig(vm.inputs, "scheduling.instanceTerminationAction")
                ).lower()
            ):
                self.store.remove(vm)
            else:
                vm.state |= {"powerState": "deallocated", "currentStatus": "TERMINATED"}

    def move_request(self, assignment: str) -> None:
        pool, _, state = assignment.rpartition("=")
        check_choice("--request POOL=STATE", state, REQUEST_STATES)
        for request in self._own(self.store.of_type(gcp_kinds.REQUEST), "flex-start pool", pool):
            self.gcp().move_request(request, state)
