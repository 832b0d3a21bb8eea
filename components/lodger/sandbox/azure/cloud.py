"""Azure behind the azure-native provider."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from lodger.model.plan import Plan
from lodger.sandbox.azure import rules
from lodger.sandbox.azure.kinds import (
    ADDRESS,
    ASSIGNMENT,
    AVAILABILITY_SET,
    DISK,
    EXTENSION,
    GROUP,
    IDENTITY,
    KINDS,
    NAT,
    NETWORK,
    NIC,
    SCHEDULE,
    SUBNET,
    VM,
    Kind,
    guessed_id,
    named_ids,
)
from lodger.sandbox.azure.rules import Vms, broken_by_attaching, broken_by_update, data_disks
from lodger.sandbox.cloud import TOKEN, RefusedError, UnknownError
from lodger.sandbox.store import Call, Properties, Record, Store, changed, dig

#: By the type that is linked to: the type that links to it, and the property in which Azure then says so.
_BACK_LINKS = {ADDRESS: (NAT, "natGateway"), AVAILABILITY_SET: (VM, "virtualMachines")}
#: These belong to the disk, which can be edited while its VM is deallocated. The VM does not report them then.
_OF_THE_DISK = ("diskSizeGB", "managedDisk")
#: Outputs that are no inputs.
_READ_ONLY = ("name", "type", "provisioningState", "powerState", "vmId", "principalId", "clientId", "managedBy")


def as_reported(record: Record, store: Store) -> Properties:
    reported = deepcopy(record.inputs)
    if record.type in _BACK_LINKS:
        user_type, key = _BACK_LINKS[record.type]
        if links := [{"id": each.id} for each in store.of_type(user_type) if record.key in each.uses]:
            reported[key] = links if record.type == AVAILABILITY_SET else links[0]
    if record.type == DISK and (user := store.user_of(record.id)):
        reported["managedBy"] = user.id
    if record.type == VM:
        reported.pop("userData", None)
        reported["osProfile"].pop("customData", None)
        for entry in data_disks(reported):
            attached = store.get(entry["managedDisk"]["id"])
            entry["diskSizeGB"] = attached and attached.inputs.get("diskSizeGB")
    if record.state.get("powerState") == "deallocated":
        disk = reported["storageProfile"]["osDisk"]
        disk.pop("diskSizeGB", None)
        disk.get("managedDisk", {}).pop("storageAccountType", None)
    return reported


def as_taken(record: Record, sent: Properties) -> Properties:
    """What Azure keeps of an update. It decides the back links itself, and keeps disks and user data if not told."""
    taken = deepcopy(sent)
    if record.type in _BACK_LINKS:
        taken.pop(_BACK_LINKS[record.type][1], None)
    if record.type == VM:
        storage = record.inputs["storageProfile"]
        before, disk = storage["osDisk"], taken["storageProfile"]["osDisk"]
        disk |= {key: before[key] for key in _OF_THE_DISK if key in before and not disk.get(key)}
        for kept, held, key in ((taken, record.inputs, "userData"), (taken["storageProfile"], storage, "dataDisks")):
            if key in held:
                kept.setdefault(key, held[key])
    return taken


def with_drift(inputs: Properties, before: Properties, now: Properties) -> Properties:
    """The stored inputs, with each change between the stored outputs and today's."""
    writable = ({key: value for key, value in each.items() if key not in _READ_ONLY} for each in (before, now))
    return dict(_patched(inputs, *writable))


def _patched(value: Any, before: Any, now: Any) -> Any:
    if before == now:
        return value
    if all(isinstance(each, dict) for each in (value, before, now)):
        patched = {key: _patched(value.get(key), before.get(key), now.get(key)) for key in value | now}
        return {key: item for key, item in patched.items() if item is not None}
    if all(isinstance(each, list) for each in (value, before, now)):
        common = [_patched(*items) for items in zip(value, before, now, strict=False)]
        return common + now[len(common) :]
    return now


DEFAULT_SUBSCRIPTION = str(uuid.UUID(int=0))
SUBSCRIPTION_KEY = "azure-native:subscriptionId"

_GROUPS = "Microsoft.Resources/subscriptions/resourceGroups"
#: The action that linking to each collection takes, where it is not join.
_LINK_ACTIONS = {
    "userassignedidentities": "assign/action",
    "proximityplacementgroups": "write",
    "availabilitysets": "write",
    "disks": "write",
    "diskencryptionsets": "read",
    "images": "read",
    "versions": "read",
}
#: A group that a stack generates exists only once the stack has made it.
_GENERATED_GROUP = re.compile(r"lodger-.+-[a-z2-7]{6}(-[a-z2-7]{8})?")
_ONE_USER_ONLY = ("publicipaddresses", "networkinterfaces", "disks")


def arm_type(id_: str) -> str:
    if "/providers/" not in id_:
        return _GROUPS
    namespace, *rest = id_.rpartition("/providers/")[2].split("/")
    return "/".join([namespace, *rest[::2]])


def _linked_ids(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        yield from (id_ for name, item in value.items() if name != "tags" for id_ in _linked_ids(item, name))
    elif isinstance(value, list):
        yield from (id_ for item in value for id_ in _linked_ids(item, key))
    elif key in ("id", "userAssignedIdentities", "diskEncryptionSetId"):
        yield value


class Azure(Vms):
    def group_id(self, name: str) -> str:
        return f"/subscriptions/{self.account}/resourceGroups/{name}"

    def _kind(self, type_: str) -> Kind:
        if type_ not in KINDS:
            raise self.unknown(f"the type {type_}")
        return KINDS[type_]

    def knows(self, type_: str) -> bool:
        return type_ in KINDS

    def unchecked_id(self, type_: str, name: str, inputs: Properties) -> str:
        with suppress(KeyError, UnknownError):
            return self.id_for(type_, inputs)
        return guessed_id(self.account, type_, name, inputs)

    def implied_by(self, id_: str) -> Properties:
        return {"name": id_.rpartition("/")[2], "type": arm_type(id_)}

    def derive(self, record: Record) -> None:
        group = self.store.get("/".join(record.id.split("/")[:5]))
        if group and group is not record and not record.parent:
            record.parent = group.key
        self._settle(record)

    def name_input(self, type_: str) -> str:
        return ["resourceGroupName", *self._kind(type_).name_inputs][-1]

    def replacing_inputs(self, type_: str) -> Sequence[str]:
        return ["resourceGroupName", *self._kind(type_).name_inputs, *self._kind(type_).replaces]

    def id_for(self, type_: str, inputs: Properties) -> str:
        base = inputs["scope"] if type_ == ASSIGNMENT else self.group_id(inputs["resourceGroupName"])
        return base if type_ == GROUP else f"{base}/providers/{self._kind(type_).path.format(**inputs)}"

    def named_by(self, plan: Plan) -> list[str]:
        return list(named_ids(plan, self.account))

    def outputs(self, record: Record) -> Properties:
        added = self.implied_by(record.id) | record.state
        outputs = as_reported(record, self.store) | added
        if identities := dig(outputs, "identity.userAssignedIdentities"):
            outputs["identity"] = {**outputs["identity"], "userAssignedIdentities": {id_: {} for id_ in identities}}
        return outputs

    def refreshed_inputs(self, record: Record, inputs: Properties, outputs: Properties) -> Properties:
        # An import or a `get` has no stored inputs.
        return with_drift(inputs, outputs, self.outputs(record)) if inputs else record.inputs

    def foreseen_outputs(self, inputs: Properties, outputs: Properties) -> Properties:
        return inputs | {key: outputs[key] for key in ("name", "location") if key in outputs}

    def update(self, type_: str, id_: str, inputs: Properties) -> Record:
        """The provider ignores the stored id, and writes to the subscription that it is set to now."""
        target = self.id_for(type_, inputs)
        if self.store.get(target):
            return super().update(type_, target, inputs)
        with self.logged(Call("update", type_, target, inputs)):
            return self._create(type_, target, inputs)

    def refusal(self, status: int, code: str, message: str) -> RefusedError:
        return RefusedError(f'Status={status} Code="{code}" Message="{message}"')

    def _denial(self, permission: str, scope: str) -> RefusedError:
        own = self.store.calls[-1].id in ("", scope)
        code = "AuthorizationFailed" if own else "LinkedAuthorizationFailed"
        return self.refusal(403, code, f"The caller may not perform action '{permission}' over scope '{scope}'.")

    def _seed(self, id_: str) -> None:
        if arm_type(id_).lower().endswith("/userassignedidentities"):
            self._settle(Record(id_, IDENTITY, foreign=True))
            return None
        if arm_type(id_) != _GROUPS:
            return super()._seed(id_)
        inputs = {"resourceGroupName": id_.rpartition("/")[2], "location": "eastus", "tags": {"owner": "someone-else"}}
        group = self.store.put(Record(id_, GROUP, inputs, foreign=True))
        neighbour = f"{id_}/providers/Microsoft.Storage/storageAccounts/someoneelses"
        self.store.put(Record(neighbour, "existing", parent=group.key, foreign=True))
        return None

    def _read(self, type_: str, id_: str) -> Record | None:
        self.require(f"{arm_type(id_)}/read", id_)
        return self.store.get(id_)

    def _create(self, type_: str, id_: str, inputs: Properties) -> Record:
        if self._read(type_, id_):
            raise RefusedError(f"cannot create already existing resource '{id_}'")
        # A grant on a group that does not exist cannot be what lets it be made.
        self.require(f"{arm_type(id_)}/write", f"/subscriptions/{self.account}" if type_ == GROUP else id_)
        record = Record(id_, type_, inputs, parent=self._parent(type_, id_, inputs))
        self._accept(record, inputs)
        if type_ == VM:
            self._create_vm(record)
        return self._settle(record)

    def _update(self, record: Record, inputs: Properties) -> Record:
        self.require(f"{arm_type(record.id)}/write", record.id)
        inputs = as_taken(record, inputs)
        if immutable := changed(record.inputs, inputs, *self._kind(record.type).immutable):
            raise self.refusal(409, "PropertyChangeNotAllowed", f"Changing property '{immutable[0]}' is not allowed.")
        old_size, new_size = (dig(each, "hardwareProfile.vmSize") for each in (record.inputs, inputs))
        if record.type == VM:
            self._check_resize(old_size, new_size)
        self._accept(record, inputs)
        if record.type == VM and (old_size != new_size or record.state["provisioningState"] == "Failed"):
            self._allocate(record)
        return self._settle(record)

    def _delete(self, type_: str, id_: str, stored: Properties) -> None:
        self.require(f"{arm_type(id_)}/delete", id_)
        record = self.store.get(id_)
        if record is None:
            return
        self._obey(rules.by_locks(self.conditions, "delete", id_))
        self._check_vm_is_running(record)
        self._check_reservation(record)
        if type_ == GROUP:
            # By id, since what was there before has no parent.
            for key in [key for key in self.store.records if f"{key}/".startswith(f"{record.key}/")]:
                self.store.records.pop(key)
        elif type_ == IDENTITY:
            self.store.remove(record)
        else:
            self.remove_unless_used(record, "NicInUse" if type_ == NIC else "InUseCannotBeDeleted")

    def _invoke(self, function: str, arguments: Properties) -> Properties:
        if function == "azure-native:authorization:getClientToken":
            return {"token": TOKEN}
        if function == "azure-native:authorization:getClientConfig":
            if "no-graph-token" in self.conditions.policies:
                raise RefusedError("The tenant's access policy refused a token for Microsoft Graph.")
            return dict.fromkeys(("clientId", "objectId", "tenantId"), DEFAULT_SUBSCRIPTION) | {
                "subscriptionId": self.account
            }
        if (type_ := function.replace(":get", ":")) in (DISK, VM, IDENTITY):
            id_ = self.id_for(type_, arguments)
            self._read(type_, id_)
            return {**self.outputs(self.referenced(id_) if type_ == IDENTITY else self.find(id_)), "id": id_}
        if function != "azure-native:resources:getResourceGroup":
            raise self.unknown(f"the function {function}")
        group = self._group(arguments["resourceGroupName"], read=True)
        return {**self.outputs(group), "id": group.id}

    def _group(self, name: str, *, read: bool = False) -> Record:
        if self.assume_references and not _GENERATED_GROUP.fullmatch(name):
            self.seed(self.group_id(name))
        return self.read_group(name) if read else self.existing_group(name)

    def read_group(self, name: str) -> Record:
        id_ = self.group_id(name)
        # No role can be held on a missing group, so only a wider reader is told that it is missing.
        self.require(f"{_GROUPS}/read", id_ if self.store.get(id_) else f"/subscriptions/{self.account}")
        return self.existing_group(name)

    def existing_group(self, name: str) -> Record:
        if group := self.store.get(self.group_id(name)):
            return group
        raise self.refusal(404, "ResourceGroupNotFound", f"Resource group '{name}' could not be found.")

    def _parent(self, type_: str, id_: str, inputs: Properties) -> str | None:
        if type_ == ASSIGNMENT:
            return inputs["scope"].lower() if self.store.get(inputs["scope"]) else None
        if type_ == SCHEDULE:
            vm = self.find(inputs["targetResourceId"])
            if inputs["name"] != f"shutdown-computevm-{vm.name}":
                raise self.refusal(400, "InvalidScheduleName", "A shutdown schedule must be named after its VM.")
            return vm.key
        if type_ in (EXTENSION, SUBNET):
            return self.find(id_.rsplit("/", 2)[0]).key
        return None if type_ == GROUP else self._group(inputs["resourceGroupName"]).key

    def _accept(self, record: Record, inputs: Properties) -> None:
        """Checks a write against locks, policies, quotas and links, then takes it."""
        self._check_vm_is_running(record)
        self._obey(rules.by_locks(self.conditions, "write", record.id))
        self._obey(rules.by_policies(self.conditions, self.account, record.type, record.name, inputs))
        if not self.registers(namespace := arm_type(record.id).partition("/")[0]):
            self._obey(rules.by_registration(self.conditions, namespace))
        if record.type == VM:
            self._obey(rules.by_size(inputs))
        self._check_quota(record, inputs)
        if record.type == ASSIGNMENT and inputs.get("principalType") != "ServicePrincipal":
            raise self.refusal(400, "UnmatchedPrincipalType", "The principal is a ServicePrincipal.")
        if record.type == SCHEDULE:
            self.require("Microsoft.Compute/virtualMachines/write", inputs["targetResourceId"])
        if check := {DISK: broken_by_update, VM: broken_by_attaching}.get(record.type):
            for rule in check(record, inputs, self.store):
                raise self.refusal(409, "OperationNotAllowed", rule)
        links = list(_linked_ids(inputs))
        for linked in links:
            collection = linked.split("/")[-2].lower()
            action = _LINK_ACTIONS.get(collection, "join/action")
            if collection == "applicationsecuritygroups":
                action = "joinIpConfiguration/action" if record.type == NIC else "joinNetworkSecurityRule/action"
            self.require(f"{arm_type(linked)}/{action}", linked)
            self.referenced(linked)
            if collection in _ONE_USER_ONLY and (user := self.store.user_of(linked, other_than=record.id)):
                raise self.refusal(400, "ResourceInUse", f"'{linked}' is in use by '{user.id}'.")
        record.inputs, record.uses = inputs, [linked.lower() for linked in links]

    def _settle(self, record: Record) -> Record:
        """Stores the record, with what Azure derives from its inputs."""
        if record.type == ADDRESS and "ipAddress" not in record.state:
            record.state["ipAddress"] = self.store.new_address(public=True)
        if record.type == IDENTITY and "principalId" not in record.state:
            record.state |= {"principalId": self._guid(), "clientId": self._guid()}
        if record.type == VM:
            self._boot(record)
        if record.type == NETWORK:
            subnets = [
                {**each, "id": f"{record.id}/subnets/{each.get('name')}"} for each in record.inputs.get("subnets", ())
            ]
            record.state["subnets"] = subnets
            for subnet in subnets:
                self.store.put(Record(subnet["id"], SUBNET, parent=record.key))
        if record.type == NIC and record.inputs.get("ipConfigurations"):
            address = dig(record.state, "ipConfigurations.privateIPAddress") or self.store.new_address(public=False)
            record.state["ipConfigurations"] = [{**record.inputs["ipConfigurations"][0], "privateIPAddress": address}]
        record.state["provisioningState"] = "Succeeded"
        return self.store.put(record)

    def _check_reservation(self, record: Record) -> None:
        """In Azure it lasts for 180 seconds. Here it ends with the first delete that it refuses."""
        is_over = any(call.id.lower() == record.key and call.refused for call in self.store.calls)
        if record.type == NIC and not is_over and self.conditions.fails("reserved", "delete", record.id):
            raise self.refusal(400, "NicReservedForAnotherVm", "The NIC is reserved for another VM for 180 seconds.")

    def registers(self, namespace: str) -> bool:
        """The provider registers a namespace by itself, if the caller may."""
        return self.caller.may(f"{namespace}/register/action", f"/subscriptions/{self.account}")

    def _check_quota(self, record: Record, inputs: Properties) -> None:
        more = rules.draws(record.type, inputs) - rules.held_by([record])
        region, zone = inputs.get("location", ""), rules.zone_of(inputs)
        for code, message in rules.exceeded(self.store, self.conditions, more, region, zone):
            raise self.refusal(409 if code == "OperationNotAllowed" else 400, code, message)
