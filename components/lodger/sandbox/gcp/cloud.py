"""GCP as the gcp provider meets it. The rows in kinds.py decide all that is not special to one type."""

import ipaddress

from lodger.model.plan import Plan
from lodger.sandbox.cloud import TOKEN, RefusedError, UnknownError
from lodger.sandbox.gcp import kinds, rules
from lodger.sandbox.gcp.instances import DISK_LABELS, IMAGE, Groups, with_disk
from lodger.sandbox.gcp.kinds import KINDS
from lodger.sandbox.store import Properties, Record, changed, dig, touches

DEFAULT_PROJECT = "sandbox-project"


class Gcp(Groups):
    rows = KINDS
    error = rules.GcpError

    def _guess_id(self, type_: str, name: str, inputs: Properties) -> str:
        return kinds.guess_id(type_, {"project": self.account, "name": name, **inputs})

    def implied_by(self, id_: str) -> Properties:
        project = kinds.project_of(id_) if id_.startswith("projects/") else self.account
        return {"name": id_.rpartition("/")[2], "project": project, "selfLink": kinds.LINK + id_}

    def derive(self, record: Record) -> None:
        self._make_outputs(record)
        if record.type == kinds.ACCOUNT:
            record.state |= {"email": record.name, "member": f"serviceAccount:{record.name}", "name": record.id}
        if record.type == kinds.INSTANCE and record.inputs.get("networkInterfaces") and not record.state:
            self._boot(record)

    def name_input(self, type_: str) -> str | None:
        return KINDS[type_].name_input

    def named_by(self, plan: Plan) -> list[str]:
        gcp, identity = plan.spec.gcp, plan.spec.identity
        project = str(gcp.project or DEFAULT_PROJECT)
        network = gcp.network and kinds.network_path(str(gcp.network), project)
        host = kinds.project_of(network) if network else project
        named = [
            gcp.subnet and kinds.subnet_path(str(gcp.subnet), host, plan.region),
            network,
            identity and identity.existing and kinds.account_path(str(identity.existing), project),
        ]
        return [str(path) for path in named if path]

    def outputs(self, record: Record) -> Properties:
        added: Properties = {"selfLink": kinds.LINK + record.id, **record.state}
        if record.type == kinds.DISK and (user := self.store.user_of(record.id)):
            added["users"] = [kinds.LINK + user.id]
        if record.type == kinds.INSTANCE:
            added["attachedDisks"] = self._attached_disks(record)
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
        # The provider compares the image with the one that the disk reports, and not with the previous input.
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

    def _denial(self, permission: str, scope: str) -> RefusedError:
        return rules.denial(permission, scope)

    def _read(self, type_: str, id_: str) -> Record | None:
        self._require_all(KINDS[type_].read, id_, KINDS[type_].service)
        return self.store.get(id_)

    def _create(self, type_: str, id_: str, inputs: Properties) -> Record:
        kind = KINDS[type_]
        self._require_all(kind.create, id_, kind.service)
        # A binding has no name, and may be made twice.
        if self._read(type_, id_) and kind.name_input:
            raise self.error(409, "alreadyExists", f"The resource '{id_}' already exists")
        if kind.name_input and not kinds.is_name(inputs[kind.name_input]):
            raise self.error(400, "invalid", f"Invalid value for field '{kind.name_input}'")
        record = Record(id_, type_, inputs, uses=self._uses(inputs))
        if type_ == kinds.TEMPLATE:
            # GCP checks a template's references only once a group uses it.
            self._check_new_node(id_, inputs)
            self._require_account(id_, inputs)
        else:
            self._require_links(inputs)
        if type_ == kinds.INSTANCE:
            return self._create_instance(record)
        if type_ in (kinds.NAT, kinds.REQUEST):
            record.parent = self.find(id_.rsplit("/", 2)[0]).key
        if "labels" in kind.updates:
            self._check_labels(inputs.get("labels", {}))
        if type_ == kinds.SUBNET:
            self._check_overlap(record)
        if type_ == kinds.GROUP:
            self._prepare_group(record)
        if type_ == kinds.REQUEST:
            self._check_request(record)
            record.state["state"] = "ACCEPTED"
        self._check_quota(record, f"Creating {type_.rpartition(':')[2]}")
        self.derive(record)
        return self.store.put(record)

    def _update(self, record: Record, inputs: Properties) -> Record:
        kind = KINDS[record.type]
        if not kind.updates:
            raise self.error(400, "invalid", f"'{record.id}' cannot be changed in place")
        of_changes = (each for path, each in kind.updates.items() if not path or changed(record.inputs, inputs, path))
        needed, uses = " ".join([*of_changes, kind.wait]), self._uses(inputs)
        self._require_links(inputs, held=record.uses)
        if record.type == kinds.INSTANCE:
            self._update_instance(record, inputs, needed)
        else:
            self._require_all(needed, record.id, kind.service)
            self._check_quota(Record(record.id, record.type, inputs), f"Updating {record.type.rpartition(':')[2]}")
        if "bulk" in record.state:
            raise self.error(400, "invalid", "A group in bulk mode cannot be updated")
        if record.type == kinds.GROUP and "targetSize" in inputs:
            self._resize(record, inputs["targetSize"])
        self._read(record.type, record.id)
        record.inputs, record.uses = inputs, uses
        return record

    def _delete(self, type_: str, id_: str, stored: Properties) -> None:
        if stored.get("deletionPolicy") == "ABANDON":
            return
        kind = KINDS[type_]
        self._require_all(kind.delete, id_, kind.service)
        record = self.store.get(id_)
        if record is None:
            if kind.missing_is_error:
                raise RefusedError(f"Error deleting {kind.missing_is_error}: {rules.not_found(id_)}")
            return
        if record.state.get("failsDeletes"):
            # The provider overlooks the failed operation of an instance, and of a group whose stored size is 0.
            if type_ == kinds.INSTANCE or (type_ == kinds.GROUP and not stored.get("targetSize")):
                return
            what = type_.rpartition(":")[2]
            raise RefusedError(f"Error waiting for Deleting {what}: Internal error. Please try again.")
        # The provider cancels by the state that it stored, not by the live one.
        if type_ == kinds.REQUEST and stored.get("state") == "ACCEPTED" != record.state["state"]:
            raise self.error(400, "invalid", "Cancelling resize request that has reached a final state is not possible")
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
            raise UnknownError(f"the function {function}")
        return {"accessToken": TOKEN, "project": self.account, "id": f"projects/{self.account}"}

    def _look_up(self, type_: str, arguments: Properties) -> Properties:
        id_ = self.id_for(type_, arguments)
        if (record := self._read(type_, id_)) is None:
            raise RefusedError(f"{id_} not found")
        return {**self.outputs(record), "id": id_}

    def _uses(self, inputs: Properties) -> list[str]:
        return [self.referenced(id_).key for _, id_ in self._links(inputs)]

    def _check_overlap(self, subnet: Record) -> None:
        own = ipaddress.ip_network(subnet.inputs["ipCidrRange"])
        for other in self.store.of_type(kinds.SUBNET):
            if other.uses == subnet.uses and own.overlaps(ipaddress.ip_network(other.inputs["ipCidrRange"])):
                raise self.error(400, "invalid", f"Invalid IPCidrRange: it conflicts with '{other.id}'")

    def fail_deletes(self, id_: str) -> None:
        """From now on GCP accepts each delete of the resource, and then its operation fails."""
        self.find(id_).state["failsDeletes"] = True
