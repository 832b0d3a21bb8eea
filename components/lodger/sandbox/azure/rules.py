"""What a subscription refuses of a write: its sizes, disks, quotas and policies."""

import re
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from lodger.sandbox.azure.kinds import ADDRESS, ASSIGNMENT, DISK, EXTENSION, SUBNET, VM
from lodger.sandbox.cloud import RefusedError, StandInCloud
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.store import Call, Properties, Record, Store, changed, dig

_ARM = re.compile(r"standard_[a-z]+\d+[a-z]*p[a-z]*_v\d+|.*_gb\d00_.*")
_NVME_ONLY = re.compile(r".*_v[6-9]")
_NAME = re.compile(r"standard_([a-z]+)(\d+)(?:-\d+)?(.*)")
#: The families whose name is not the size's own without its number.
_FAMILIES = {
    "ncas_t4_v3": "Standard NCASv3_T4 Family",
    "ncadis_h100_v5": "StandardNCadsH100v5Family",
    "nvadms_a10_v5": "StandardNVADSA10v5Family",
    "nvadms_v710_v5": "StandardNVadsV710v5Family",
    "ndasr_v4": "Standard NDASv4_A100 Family",
    "ndamsr_a100_v4": "standard NDAMSv4_A100Family",
    "ndisr_h100_v5": "standardNDSH100v5Family",
    "ndisr_mi300x_v5": "standardNDISv5MI300XFamily",
    "ndis_mi300x_v5": "standardNDISv5MI300XFamily",
    "nccads_h100_v5": "StandardNCCads2023Family",
    "ndrs_v2": "standardNDSv2Family",
    "ndisr_ndr_gb200_v6": "standardNDISRGB200V6NDRFamily",
    "ncds_xl_rtxpro6000bse_v6": "StandardNCdsRTXPRO6000BSEv6XLFamily",
    "nclds_xl_rtxpro6000bse_v6": "StandardNCdsRTXPRO6000BSEv6XLFamily",
    "hbrs_v3": "standardHBv3Family",
    "hbrs_v4": "standardHBv4Family",
}
#: By the start of a marketplace image's name. Any other image takes 30 GB.
_IMAGE_GB = {"microsoft-dsvm:ubuntu-hpc:": 64, "microsoft-dsvm:": 150}


def can_resize(old: str, new: str) -> bool:
    """A VM keeps its processor architecture and its disk controller."""
    return all(bool(kind.fullmatch(old.lower())) == bool(kind.fullmatch(new.lower())) for kind in (_ARM, _NVME_ONLY))


def cores(size: str) -> int:
    parts = _NAME.fullmatch(size.lower())
    return int(parts[2]) if parts else 1


def family(size: str) -> str:
    """The name of its quota."""
    short = _NAME.sub(r"\1\3", size.lower())
    plain = re.sub(r"V(\d+)$", r"v\1", short.replace("_", "").upper())
    return _FAMILIES.get(short, f"standard{plain}Family")


def most_data_disks(size: str) -> int:
    """Azure's rule for most general-purpose sizes."""
    return min(2 * cores(size), 32)


def image_gb(image: str) -> int:
    return next((gb for start, gb in _IMAGE_GB.items() if image.lower().startswith(start)), 30)


def data_disks(vm: Properties) -> list[Properties]:
    return list(vm["storageProfile"].get("dataDisks") or ())


def broken_by_update(disk: Record, inputs: Properties, store: Store) -> Iterator[str]:
    old, new, user = disk.inputs["diskSizeGB"], inputs["diskSizeGB"], store.user_of(disk.id)
    if new < old:
        yield "Reducing the size of a disk is not supported."
    if user and user.state["powerState"] == "running" and changed(disk.inputs, inputs, "sku", "encryption"):
        yield "The type and encryption of a disk can change only while its VM is deallocated."


def broken_by_attaching(vm: Record, inputs: Properties, store: Store) -> Iterator[str]:
    held = {each["lun"]: each["managedDisk"]["id"].lower() for each in data_disks(vm.inputs)}
    entries = data_disks(inputs)
    if len({each["lun"] for each in entries}) < len(entries):
        yield "Two data disks have the same LUN."
    for entry in entries:
        id_ = entry["managedDisk"]["id"].lower()
        disk = store.get(id_)
        if held.get(entry["lun"], id_) != id_ or (id_ in held.values() and entry["lun"] not in held):
            yield "Changing property 'dataDisk.managedDisk.id' is not allowed."
        if disk and not disk.foreign and changed(disk.inputs, inputs, "zones", "location"):
            yield f"'{id_}' is not in the VM's zone."
        if disk and entry.get("diskSizeGB") not in (None, disk.inputs.get("diskSizeGB")):
            yield "A managed disk cannot be resized through its VM."


CORES, SPOT_CORES, ADDRESSES = "cores", "lowPriorityCores", "PublicIPAddresses"
COMPUTE = (CORES, SPOT_CORES, "virtualMachines", "PremiumDiskCount", "StandardSSDDiskCount", "StandardDiskCount")
_OUT_OF_REACH = 1_000_000


def draws(type_: str, inputs: Properties) -> Counter[str]:
    if type_ == VM:
        size, disk = dig(inputs, "hardwareProfile.vmSize"), dig(inputs, "storageProfile.osDisk.managedDisk")
        of_cores = [SPOT_CORES] if inputs.get("priority") == "Spot" else [family(size), CORES]
        boot_disk = _disks(dig(disk, "storageAccountType") or "Standard_LRS")
        return Counter({**dict.fromkeys(of_cores, cores(size)), "virtualMachines": 1, boot_disk: 1})
    if type_ == DISK:
        return Counter([_disks(dig(inputs, "sku.name") or "Standard_LRS")])
    return Counter([ADDRESSES] if type_ == ADDRESS else [])


def held_by(records: Iterable[Record]) -> Counter[str]:
    """A deallocated VM counts, as Microsoft documents. One that Azure never placed does not."""
    held = Counter[str]()
    for each in records:
        if each.state.get("provisioningState") == "Succeeded":
            held.update(draws(each.type, each.inputs))
    return held


def usage(store: Store, region: str) -> Counter[str]:
    return held_by(each for each in store.records.values() if each.inputs.get("location") == region)


def limit(conditions: Conditions, name: str, region: str, zone: str | None = None) -> int:
    if name in (CORES, SPOT_CORES) and conditions.fails_in("quota", region, zone):
        return 0
    given = conditions.limit(name)
    return _OUT_OF_REACH if given is None else given


def exceeded(
    store: Store, conditions: Conditions, needed: Counter[str], region: str, zone: str | None
) -> Iterator[tuple[str, str]]:
    """The code and the message for each quota that has no room for `needed` more."""
    limits = {name: limit(conditions, name, region, zone) for name in needed}
    # Counting goes through the whole store, so it is done only for a limit that may be met.
    used = usage(store, region) if any(each < _OUT_OF_REACH for each in limits.values()) else Counter()
    for name, most in limits.items():
        if used[name] + needed[name] > most:
            yield quota_refusal(name, region, most, used[name], needed[name])


def quota_refusal(name: str, region: str, most: int, used: int, needed: int) -> tuple[str, str]:
    if name == ADDRESSES:
        text = f"Cannot create more than {most} public IP addresses for this subscription in this region."
        return "PublicIPCountLimitReached", text
    words = {CORES: "Total Regional Cores", SPOT_CORES: "LowPriorityCores"}.get(name, name)
    return "OperationNotAllowed", (
        f"Operation could not be completed as it results in exceeding approved {words}"
        f"{' Cores' if name.endswith('Family') else ''} quota. Additional details - "
        f"Deployment Model: Resource Manager, Location: {region}, Current Limit: {most}, Current Usage: {used}, "
        f"Additional Required: {needed}, (Minimum) New Limit Required: {used + needed}."
    )


def _disks(disk_type: str) -> str:
    return f"{disk_type.removesuffix('_LRS')}DiskCount"


ENCRYPTION_AT_HOST = "EncryptionAtHost"
_LOCKS = {"read-only-lock": "ReadOnly", "delete-lock": "CanNotDelete"}


@dataclass(frozen=True)
class No:
    status: int
    code: str
    message: str
    #: What a policy says of itself.
    info: Properties | None = None

    def as_json(self) -> dict[str, Any]:
        more = {"additionalInfo": [{"type": "PolicyViolation", "info": self.info}]} if self.info else {}
        return {"code": self.code, "message": self.message, **more}


def locks(conditions: Conditions) -> dict[str, str]:
    """The level of each lock on the subscription, by its name."""
    return {name: level for name, level in _LOCKS.items() if name in conditions.policies}


def by_locks(conditions: Conditions, verb: str, id_: str) -> Iterator[No]:
    if any(level == "ReadOnly" or verb == "delete" for level in locks(conditions).values()):
        scope = "/".join(id_.split("/")[:3])
        locked = f"cannot perform {verb} operation because following scope(s) are locked: '{scope}'"
        yield No(409, "ScopeLocked", f"The scope '{id_}' {locked}. Please remove the lock and try again.")


def is_registered(conditions: Conditions, name: str) -> bool:
    """`name` is a provider's namespace or a feature."""
    return f"unregistered:{name}".lower() not in (each.lower() for each in conditions.policies)


def by_registration(conditions: Conditions, namespace: str) -> Iterator[No]:
    if not is_registered(conditions, namespace):
        message = f"The subscription is not registered to use namespace '{namespace}'."
        yield No(409, "MissingSubscriptionRegistration", message)


def by_policies(conditions: Conditions, subscription: str, type_: str, name: str, inputs: Properties) -> Iterator[No]:
    #: The field that each broken policy looks at, with its value.
    broken: dict[str, tuple[str, str | None]] = {}
    for tag in conditions.required_tags:
        if type_ not in (ASSIGNMENT, SUBNET) and tag not in inputs.get("tags", {}):
            broken[f"require-tag:{tag}"] = (f"tags[{tag}]", None)
    if "no-public-ip" in conditions.policies and type_ == ADDRESS:
        broken["no-public-ip"] = ("type", "Microsoft.Network/publicIPAddresses")
    is_open = any("networkSecurityGroup" not in each for each in inputs.get("subnets", ()))
    if "subnet-needs-nsg" in conditions.policies and is_open:
        broken["subnet-needs-nsg"] = ("properties.subnets[*].properties.networkSecurityGroup.id", None)
    for policy, (path, value) in broken.items():
        assignments = f"/subscriptions/{subscription}/providers/Microsoft.Authorization/policyAssignments"
        info = {
            "policyAssignmentId": f"{assignments}/{policy.replace(':', '-')}",
            "policyAssignmentDisplayName": policy,
            "evaluationDetails": {
                "evaluatedExpressions": [{"expression": path, "path": path, "expressionValue": value}]
            },
        }
        yield No(403, "RequestDisallowedByPolicy", f"'{name}' was disallowed by policy {policy}.", info)


def by_size(vm: Properties) -> Iterator[No]:
    if len(data_disks(vm)) > (most := most_data_disks(vm["hardwareProfile"]["vmSize"])):
        message = f"The maximum number of data disks allowed to be attached to a VM of this size is {most}."
        yield No(409, "OperationNotAllowed", message)


def of_new_vm(conditions: Conditions, vm: Properties) -> Iterator[No]:
    reference, asked = dig(vm, "storageProfile.imageReference") or {}, dig(vm, "storageProfile.osDisk.diskSizeGB")
    image = ":".join(reference.get(key, "") for key in ("publisher", "offer", "sku", "version"))
    if "publisher" in reference and conditions.is_absent(image):
        yield No(404, "PlatformImageNotFound", f"The platform image '{image}' is not available.")
    if asked and asked < (gb := image_gb(image)):
        smaller = f"is smaller than the size of the corresponding disk in the VM image: {gb} GB. This is not allowed."
        yield No(409, "OperationNotAllowed", f"The specified disk size {asked:.0f} GB {smaller}")
    if dig(vm, "securityProfile.encryptionAtHost") and not is_registered(conditions, ENCRYPTION_AT_HOST):
        why = f"the 'Microsoft.Compute/{ENCRYPTION_AT_HOST}' feature is not enabled for this subscription."
        yield No(400, "InvalidParameter", f"The property 'securityProfile.encryptionAtHost' is not valid because {why}")


def not_sold(vm: Properties) -> No:
    sizes = f"Following SKUs have failed for Capacity Restrictions: {vm['hardwareProfile']['vmSize']}"
    message = f"The requested VM size for resource '{sizes}' is currently not available in location '{vm['location']}'."
    return No(409, "SkuNotAvailable", message)


def zone_of(inputs: Properties) -> str | None:
    return next(iter(inputs.get("zones") or ()), None)


class Vms(StandInCloud):
    def _create_vm(self, vm: Record) -> None:
        if not dig(vm.inputs, "osProfile.adminUsername") or not dig(
            vm.inputs, "osProfile.linuxConfiguration.ssh.publicKeys"
        ):
            raise self.refusal(400, "InvalidParameter", "A Linux VM needs an admin user and a key or password.")
        if self._fails("unsold", vm):
            self._obey([not_sold(vm.inputs)])
        self._obey(of_new_vm(self.conditions, vm.inputs))
        if self._fails("quota", vm):
            name = SPOT_CORES if vm.inputs.get("priority") == "Spot" else CORES
            raise self.refusal(409, *quota_refusal(name, vm.inputs["location"], 0, 0, draws(VM, vm.inputs)[name]))
        os_disk = vm.inputs["storageProfile"]["osDisk"]
        disk_id = (
            f"{vm.id.partition('/providers/')[0]}/providers/Microsoft.Compute/disks/{os_disk.get('name', vm.name)}"
        )
        if self.store.get(disk_id):
            raise self.refusal(409, "ConflictingUserInput", f"Disk '{disk_id}' already exists.")
        # Unless told otherwise, Azure keeps the disk of a deleted VM.
        self.store.put(Record(disk_id, "disk", parent=vm.key if os_disk.get("deleteOption") == "Delete" else vm.parent))
        self._boot(vm)
        self._allocate(self.store.put(vm))

    def _boot(self, vm: Record) -> None:
        if "vmId" not in vm.state:
            vm.state |= {"vmId": self._guid(), "powerState": "running"}

    def _allocate(self, vm: Record) -> None:
        # Azure has taken the write by the time it finds no room, so the VM stays, failed.
        if self._fails("capacity", vm):
            vm.state["provisioningState"] = "Failed"
            code = "ZonalAllocationFailed" if vm.inputs.get("zones") else "AllocationFailed"
            refusal = self.refusal(200, code, "There is not enough capacity for the requested VM size.")
            raise RefusedError(str(refusal), partial=vm)

    def _fails(self, kind: str, vm: Record) -> bool:
        return self.conditions.fails(kind, "create", vm.id, vm.inputs["location"], zone_of(vm.inputs))

    def _check_resize(self, old: str, new: str) -> None:
        if not can_resize(old, new):
            raise self.refusal(409, "OperationNotAllowed", f"A VM of size {old} cannot be resized to {new}.")

    def _check_vm_is_running(self, record: Record) -> None:
        if record.type == EXTENSION and self.find(str(record.parent)).state["powerState"] != "running":
            raise self.refusal(409, "OperationNotAllowed", "Cannot modify extensions in the VM when it is not running.")

    def act_on_vm(self, id_: str, action: str, power_state: str | None = None) -> Record:
        with self.logged(Call("client", f"az vm {action}", id_)):
            self.require(f"Microsoft.Compute/virtualMachines/{action}", id_)
            vm = self.find(id_)
            vm.state["powerState"] = power_state or vm.state["powerState"]
            return vm

    def _obey(self, refusals: Iterable[No]) -> None:
        for each in refusals:
            raise self.refusal(each.status, each.code, each.message)

    def _guid(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, str(self.store.next_serial())))
