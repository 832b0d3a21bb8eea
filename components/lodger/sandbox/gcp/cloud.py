"""GCP behind the gcp provider and gcloud's listings."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress

from lodger.model.plan import Plan
from lodger.sandbox.cloud import TOKEN, RefusedError, UnknownError
from lodger.sandbox.gcp import instances, kinds, rules
from lodger.sandbox.gcp.instances import DISK_LABELS, IMAGE, SUBNET, Groups, with_disk
from lodger.sandbox.store import Call, Properties, Record, Store, changed, dig, touches

DEFAULT_PROJECT = "sandbox-project"

_MEMBERS = (kinds.PROJECT_MEMBER, kinds.BUCKET_MEMBER)


class Gcp(Groups):
    def _kind(self, type_: str) -> kinds.Kind:
        if type_ not in kinds.KINDS:
            raise self.unknown(f"the type {type_}")
        return kinds.KINDS[type_]

    def knows(self, type_: str) -> bool:
        return type_ in kinds.KINDS

    def unchecked_id(self, type_: str, name: str, inputs: Properties) -> str:
        with suppress(KeyError, UnknownError):
            return self.id_for(type_, inputs)
        return kinds.guessed_id(type_, {"project": self.account, "name": name, **inputs})

    def implied_by(self, id_: str) -> Properties:
        project = kinds.project_of(id_) if id_.startswith("projects/") else self.account
        return {"name": id_.rpartition("/")[2], "project": project, "selfLink": kinds.LINK + id_}

    def derive(self, record: Record) -> None:
        if record.type == kinds.ACCOUNT:
            record.state |= {"email": record.name, "member": f"serviceAccount:{record.name}", "name": record.id}
        if record.type == kinds.INSTANCE and record.inputs.get("networkInterfaces") and not record.state:
            self._boot(record)

    def name_input(self, type_: str) -> str | None:
        return self._kind(type_).name_input

    def replacing_inputs(self, type_: str) -> Sequence[str]:
        return [*self._kind(type_).id_inputs, *self._kind(type_).replaces]

    def id_for(self, type_: str, inputs: Properties) -> str:
        return self._kind(type_).id.format(**{"project": self.account, **inputs})

    def named_by(self, plan: Plan) -> list[str]:
        gcp, identity = plan.spec.gcp, plan.spec.identity
        project = str(gcp.project or DEFAULT_PROJECT)
        network = gcp.network and kinds.network_path(str(gcp.network), project)
        named = [
            gcp.subnet
            and kinds.subnet_path(str(gcp.subnet), kinds.project_of(network) if network else project, plan.region),
            network,
            identity and identity.existing and kinds.account_path(str(identity.existing), project),
        ]
        return [str(path) for path in named if path]

    def outputs(self, record: Record) -> Properties:
        added: Properties = {"selfLink": kinds.LINK + record.id, **record.state}
        if record.type == kinds.DISK and (user := self.store.user_of(record.id)):
            added["users"] = [kinds.LINK + user.id]
        if record.type == kinds.INSTANCE:
            added["attachedDisks"] = self._held_by(record)
        return {"project": kinds.project_of(record.id), **record.inputs, **added}

    def diff(self, type_: str, old: Properties, new: Properties, stored: Properties) -> dict[str, str]:
        # The provider compares a stated size with the group's real one.
        if type_ == kinds.GROUP and "targetSize" in new:
            old = {**old, "targetSize": stored.get("targetSize")}
        changes = super().diff(type_, old, new, stored)
        if type_ == kinds.DISK and "size" in changes and new["size"] < stored["size"]:
            changes["size"] = "UPDATE_REPLACE"
        if type_ != kinds.INSTANCE:
            return changes
        # It holds the image against the one that the disk reports, and not against the last input.
        changes.pop(IMAGE, None)
        if not rules.provider_matches(dig(stored, IMAGE), dig(new, IMAGE)):
            changes[IMAGE] = "UPDATE_REPLACE"
        # It takes omitted labels of a disk for "as they are".
        if dig(new, DISK_LABELS) in (None, dig(stored, DISK_LABELS) or {}):
            changes = {path: kind for path, kind in changes.items() if not touches(path, [DISK_LABELS])}
        return changes

    def refreshed_inputs(self, record: Record, inputs: Properties, outputs: Properties) -> Properties:
        """The provider writes what it read over the inputs, so an image takes its family's place."""
        if record.type != kinds.INSTANCE:
            return record.inputs
        return with_disk(record.inputs, image=dig(self.outputs(record), IMAGE))

    def refusal(self, status: int, code: str, message: str) -> RefusedError:
        return RefusedError(f"googleapi: Error {status}: {message}, {code}")

    def _denial(self, permission: str, scope: str) -> RefusedError:
        return self.refusal(403, "forbidden", f"Required '{permission}' permission for '{scope}'")

    def _read(self, type_: str, id_: str) -> Record | None:
        self._require_all(self._kind(type_).read, id_, self._kind(type_).prefix)
        return self.store.get(id_)

    def _create(self, type_: str, id_: str, inputs: Properties) -> Record:
        kind = self._kind(type_)
        self._require_all(kind.create, id_, kind.prefix)
        if self._read(type_, id_) and type_ not in _MEMBERS:
            raise self.refusal(409, "alreadyExists", f"The resource '{id_}' already exists")
        if kind.name_input and not kinds.is_name(inputs[kind.name_input]):
            raise self.refusal(400, "invalid", f"Invalid value for field '{kind.name_input}'")
        record = Record(id_, type_, inputs, uses=self._uses(type_, inputs))
        if type_ in (kinds.NAT, kinds.REQUEST):
            record.parent = self.find(id_.rsplit("/", 2)[0]).key
        if type_ == kinds.SUBNET:
            self._check_overlap(record)
        if type_ == kinds.DISK:
            self._check_labels(inputs.get("labels", {}))
        if type_ == kinds.ACCOUNT:
            self.derive(record)
        if type_ == kinds.TEMPLATE:
            self._check_new_node(id_, inputs)
            self._require_account(id_, inputs)
        if type_ == kinds.GROUP:
            self._prepare_group(record)
        if type_ == kinds.REQUEST:
            self._check_request(record)
            record.state["state"] = "ACCEPTED"
        if type_ == kinds.INSTANCE:
            return self._create_instance(record)
        self._check_quota(record, f"Creating {type_.rpartition(':')[2]}")
        return self.store.put(record)

    def _update(self, record: Record, inputs: Properties) -> Record:
        if record.type == kinds.INSTANCE:
            self._update_instance(record, inputs)
        elif record.type == kinds.DISK:
            needed = (each for field, each in kinds.DISK_UPDATES.items() if changed(record.inputs, inputs, field))
            self._require_all(f"{' '.join(needed)} zoneOperations.get", record.id)
            self._check_quota(Record(record.id, record.type, inputs), "Updating Disk")
        elif record.type == kinds.FIREWALL:
            self._require_all("firewalls.update networks.updatePolicy globalOperations.get", record.id)
        elif record.type == kinds.GROUP:
            self._require_all("instanceGroupManagers.update zoneOperations.get", record.id)
            if "bulk" in record.state:
                raise self.refusal(400, "invalid", "A group in bulk mode cannot be updated")
            if "targetSize" in inputs:
                self._resize(record, inputs["targetSize"])
        else:
            raise self.refusal(400, "invalid", f"'{record.id}' cannot be changed in place")
        self._read(record.type, record.id)
        record.inputs, record.uses = inputs, self._uses(record.type, inputs)
        return record

    def _delete(self, type_: str, id_: str, stored: Properties) -> None:
        if stored.get("deletionPolicy") == "ABANDON":
            return
        self._require_all(self._kind(type_).delete, id_, self._kind(type_).prefix)
        record = self.store.get(id_)
        if record is None:
            if noun := kinds.MUST_EXIST_TO_DELETE.get(type_):
                missing = self.refusal(404, "notFound", f"The resource '{id_}' was not found")
                raise RefusedError(f"Error deleting {noun}: {missing}")
            return
        if record.state.get("failsDeletes"):
            # The provider overlooks the failed operation of an instance, and of a group whose stored size is 0.
            if type_ == kinds.INSTANCE or (type_ == kinds.GROUP and not stored.get("targetSize")):
                return
            what = type_.rpartition(":")[2]
            raise RefusedError(f"Error waiting for Deleting {what}: Internal error. Please try again.")
        # The provider cancels by the state that it stored, not by the live one.
        if type_ == kinds.REQUEST and stored.get("state") == "ACCEPTED" != record.state["state"]:
            raise self.refusal(
                400, "invalid", "Cancelling resize request that has reached a final state is not possible"
            )
        if type_ == kinds.DISK and (user := self.store.user_of(id_)):
            # The provider detaches it, even from under a running job.
            self._require_all("instances.get instances.detachDisk", user.id)
            user.uses.remove(record.key)
            user.inputs["attachedDisks"] = [each for each in user.inputs["attachedDisks"] if id_ not in each["source"]]
        self.remove_unless_used(record, "resourceInUseByAnotherResource")

    def _invoke(self, function: str, arguments: Properties) -> Properties:
        if function == "gcp:compute/getDisk:getDisk":
            disk = self._look_up(kinds.DISK, arguments)
            key = disk.get("diskEncryptionKey")
            return {**disk, "diskEncryptionKeys": [key] if key else []}
        if function == "gcp:compute/getInstance:getInstance":
            instance = self._look_up(kinds.INSTANCE, arguments)
            return {key: instance[key] for key in ("id", "attachedDisks")}
        if function != "gcp:organizations/getClientConfig:getClientConfig":
            raise self.unknown(f"the function {function}")
        return {"accessToken": TOKEN, "project": self.account, "id": f"projects/{self.account}"}

    def _look_up(self, type_: str, arguments: Properties) -> Properties:
        id_ = self.id_for(type_, arguments)
        if (record := self._read(type_, id_)) is None:
            raise RefusedError(f"{id_} not found")
        return {**self.outputs(record), "id": id_}

    def _uses(self, type_: str, inputs: Properties) -> list[str]:
        paths: tuple[str, ...] = ("network", SUBNET, "versions.instanceTemplate")
        paths += ("resourcePolicies.workloadPolicy",) if type_ == kinds.GROUP else ("resourcePolicies",)
        links = [*filter(None, (dig(inputs, path) for path in paths)), *instances.sources(inputs)]
        return [self.referenced(kinds.path_of(link)).key for link in links]

    def _check_overlap(self, subnet: Record) -> None:
        own = ipaddress.ip_network(subnet.inputs["ipCidrRange"])
        for other in self.store.of_type(kinds.SUBNET):
            if other.uses == subnet.uses and own.overlaps(ipaddress.ip_network(other.inputs["ipCidrRange"])):
                raise self.refusal(400, "invalid", f"Invalid IPCidrRange: it conflicts with '{other.id}'")

    def fail_deletes(self, id_: str) -> None:
        """From now on GCP accepts each delete of the resource, and then its operation fails."""
        self.find(id_).state["failsDeletes"] = True


#: The API's collection, by the words of gcloud before `list`.
COLLECTIONS = {
    "compute instance-groups managed": "compute.instanceGroupManagers",
    "compute instance-templates": "compute.instanceTemplates",
    "compute disks": "compute.disks",
    "compute resource-policies": "compute.resourcePolicies",
    "compute firewall-rules": "compute.firewalls",
    "compute routers": "compute.routers",
    "compute networks subnets": "compute.subnetworks",
    "compute networks": "compute.networks",
    "iam service-accounts": "iam.serviceAccounts",
}


def listed(cloud: Gcp, collection: str, project: str) -> list[Properties]:
    with cloud.logged(Call("client", f"gcloud {collection}.list", project)):
        cloud.require(f"{collection}.list", project)
    within = (each for each in cloud.store.records.values() if each.id.startswith(f"{project}/"))
    return [_shown(cloud.store, each) for each in within if each.id.split("/")[-2] == collection.partition(".")[2]]


def _shown(store: Store, record: Record) -> Properties:
    if "/serviceAccounts/" in record.id:
        return {"name": record.id, "email": record.name}
    shown: Properties = {"name": record.name, "selfLink": kinds.LINK + record.id}
    if "/disks/" in record.id:
        # A boot disk is made from its instance's inputs.
        user = store.get(record.parent or "") or store.user_of(record.id)
        facts = record.inputs or _boot_disk(user)
        zone = record.id.partition("/disks/")[0]
        shown |= {"sizeGb": str(facts.get("size", 10)), "type": f"{kinds.LINK}{zone}/diskTypes/{facts.get('type')}"}
        shown |= {"users": [kinds.LINK + user.id]} if user else {}
    return shown


def _boot_disk(instance: Record | None) -> Properties:
    return dict(instance.inputs.get("bootDisk", {}).get("initializeParams", {})) if instance else {}
