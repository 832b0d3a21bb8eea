"""Both mock clouds, set up for one command: who calls, and what exists already."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from lodger.config.roles import parse_assignments
from lodger.config.stack_config import ROLES, StackConfig
from lodger.errors import InputError
from lodger.model import clouds
from lodger.model.names import slug
from lodger.model.plan import Plan
from lodger.planner.permissions import Caller
from lodger.sandbox.azure.cloud import DEFAULT_SUBSCRIPTION, SUBSCRIPTION_KEY, Azure
from lodger.sandbox.azure.kinds import VM
from lodger.sandbox.cloud import MockCloud
from lodger.sandbox.conditions import REQUEST_STATES, Conditions, check_choice
from lodger.sandbox.gcp import kinds as gcp_kinds
from lodger.sandbox.gcp.cloud import DEFAULT_PROJECT, Gcp
from lodger.sandbox.store import Properties, Record, Store, dig
from lodger.settings.models import CLOUD_NAMES, Cloud


def caller_for(cloud: Cloud, plan: Plan | None, config: StackConfig, roles: Sequence[str], root: Path) -> Caller:
    """`roles` come from the command line, and win over the stack's own."""
    rights, written = clouds.access(cloud), roles or config.texts(ROLES)
    folder = Path.cwd() if roles else root
    assignments = [] if written else [rights.default_assignment(plan.spec if plan else None)]
    for role in written:
        try:
            assignments += parse_assignments([role], cloud, folder)
        except InputError:
            # This raises again, unless it is a role of the other cloud, and that cloud may be in use.
            other = next(each for each in CLOUD_NAMES if each != cloud)
            parse_assignments([role], plan.cloud if plan else other, folder)
    return Caller(tuple(assignments), partial(rights.comparable_scope, config=config.text))


@dataclass
class World:
    store: Store
    conditions: Conditions
    config: StackConfig
    #: It is None for a program of the user's own, and for a config with mistakes.
    plan: Plan | None
    root: Path
    is_own_program: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)
    #: It names each resource and function that is no part of a Lodger cluster.
    unchecked: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.follow(self.config, self.plan)

    def follow(self, config: StackConfig, plan: Plan | None) -> None:
        """Sets the clouds up for what the stack file says now."""
        self.config, self.plan = config, plan
        self._callers = {
            each: caller_for(each, self.plan, self.config, self.conditions.roles, self.root) for each in CLOUD_NAMES
        }
        if self.plan:
            cloud = {"azure": self.azure, "gcp": self.gcp}[self.plan.cloud]()
            for id_ in cloud.named_ids(self.plan):
                cloud.seed(id_)

    def cloud_of(self, package: str, settings: Properties) -> MockCloud | None:
        """Returns the cloud of a provider with those settings."""
        return self.azure(settings) if package == "azure-native" else self.gcp(settings) if package == "gcp" else None

    def azure(self, settings: Properties | None = None) -> Azure:
        caller = self._callers["azure"]
        subscription = dig(settings, "subscriptionId") or self.config.text(SUBSCRIPTION_KEY) or DEFAULT_SUBSCRIPTION
        return Azure(self.store, caller, self.conditions, subscription, assume_references=self.plan is None)

    def gcp(self, settings: Properties | None = None) -> Gcp:
        project = dig(settings, "project") or DEFAULT_PROJECT
        return Gcp(self.store, self._callers["gcp"], self.conditions, project, assume_references=self.plan is None)

    def _find_own(self, records: list[Record], what: str, wanted: str) -> list[Record]:
        """Returns the stack's records whose name is `wanted`, or holds it between hyphens."""
        plan = self.plan
        # A group's VM has the group's name and one more part.
        own = [each for each in records if not plan or any(map(plan.names.made, (each.name, each.parent or "")))]
        found = [each for each in own if f"-{slug(wanted)}-" in f"-{each.name}-"]
        if not found:
            names = ", ".join(each.name for each in own) or "none"
            raise InputError.at(wanted, f"is no {what} in the sandbox. There are: {names}.")
        return found

    def evict(self, node: str) -> None:
        azure_spot = [vm for vm in self.store.of_type(VM) if vm.inputs.get("priority") == "Spot"]
        gcp_spot = [vm for vm in self.store.of_type(gcp_kinds.INSTANCE) if dig(vm.inputs, "scheduling.preemptible")]
        for vm in self._find_own(azure_spot + gcp_spot, "spot node", node):
            action = vm.inputs.get("evictionPolicy") or dig(vm.inputs, "scheduling.instanceTerminationAction")
            if str(action).lower() == "delete":
                self.store.remove(vm)
            else:
                vm.state |= {"powerState": "deallocated"} if vm.type == VM else {"currentStatus": "TERMINATED"}

    def delete(self, name: str) -> None:
        """Deletes as a person would in the console, where what uses the resource goes first."""
        ending = f"/{name.lower().lstrip('/')}"
        found = [each for each in self.store.records.values() if f"/{each.key}".endswith(ending)]
        if not found:
            raise InputError.at(f"--delete {name}", "is not in the sandbox. See: lodger sandbox --list")
        if len(found) > 1:
            raise InputError.at(f"--delete {name}", f"give one of these ids: {', '.join(each.id for each in found)}")
        for user in self.store.users_of_family(found[0]):
            if self.store.get(user.id):
                self.delete(user.id)
        self.store.remove(found[0])

    def move_request(self, assignment: str) -> None:
        pool, _, state = assignment.rpartition("=")
        check_choice("--request POOL=STATE", state, REQUEST_STATES)
        for request in self._find_own(self.gcp().requests(), "queued pool", pool):
            self.gcp().move_request(request, state)
