"""GCP's rules for making, changing, stopping and starting instances, alone or in a managed group."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from lodger.sandbox.cloud import RefusedError, StandInCloud
from lodger.sandbox.gcp import kinds, rules
from lodger.sandbox.store import Call, Properties, Record, changed, dig, texts_at

IMAGE = "bootDisk.initializeParams.image"
DISK_LABELS = "bootDisk.initializeParams.labels"
_KEY = "kmsKeySelfLink"
_ACCESS_CONFIGS = "networkInterfaces.accessConfigs"
_REQUEST_STATES = {"queued": "ACCEPTED", "granted": "SUCCEEDED", "failed": "FAILED", "expired": "SUCCEEDED"}
_NO_ROOM = {"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "The zone does not have enough resources available."}


def _attachment(written: Properties, key: str | None) -> Properties:
    """Returns each field that the provider compares. It detaches and attaches a disk when one of them changes."""
    source = kinds.LINK + kinds.path_of(written["source"])
    return {"source": source, "deviceName": written["deviceName"], "mode": written.get("mode", "READ_WRITE"), _KEY: key}


def _attachments(instance: Properties, held: Sequence[Properties] = ()) -> list[Properties]:
    """An entry that states no key gets that of the entry which was in its place."""
    pairs = zip_longest(instance.get("attachedDisks", ()), held)
    return [_attachment(new, new.get(_KEY) or (old or {}).get(_KEY)) for new, old in pairs if new]


def with_disk(instance: Properties, **changes: object) -> Properties:
    """Returns a copy of an instance's inputs, with changes to what its boot disk is made from."""
    disk = instance["bootDisk"]
    return {**instance, "bootDisk": {**disk, "initializeParams": {**disk["initializeParams"], **changes}}}


class Instances(StandInCloud):
    def require(self, permission: str, scope: str) -> None:
        service = permission.partition(".")[0].replace("resourcemanager", "cloudresourcemanager")
        rules.check_service(self.conditions, service, self.account)
        super().require(permission, scope)

    def _check_quota(self, wanted: Record, activity: str) -> None:
        if not self.conditions.quotas or not wanted.id.startswith("projects/"):
            return
        if message := rules.exceeded(self.conditions, self.store.records.values(), wanted):
            raise RefusedError(f"Error waiting for {activity}: {message}")

    def _require_all(self, permissions: str, scope: str, service: str = "compute") -> None:
        for permission in permissions.split():
            self.require(f"{service}.{permission}", scope)

    def _links(self, inputs: Properties) -> Iterator[tuple[kinds.Kind, str]]:
        """Yields the kind and the id of each resource that the inputs refer to."""
        for type_, kind in kinds.KINDS.items():
            for text in (text for path in kind.linked_by for text in texts_at(inputs, path)):
                owners = (each for each in self.store.of_type(type_) if text in map(each.state.get, kind.makes))
                yield kind, next((each.id for each in owners), kinds.path_of(text))

    def _require_links(self, inputs: Properties, held: Collection[str] = ()) -> None:
        """A reference to one of the keys in `held` exists already, and takes no permission."""
        for kind, id_ in self._links(inputs):
            if id_.lower() not in held:
                self._require_all(kind.use, id_, kind.service)

    def _attached_disks(self, instance: Record) -> list[Properties]:
        written = instance.inputs.get("attachedDisks", ())
        return [_attachment(each, self._key_of(each["source"])) for each in written]

    def _key_of(self, link: str) -> str | None:
        disk = self.store.get(kinds.path_of(link))
        return dig(disk.inputs, f"diskEncryptionKey.{_KEY}") if disk else None

    def _check_node(self, node: Properties) -> None:
        """`node` is the inputs of an instance or a template."""
        has_gpus = rules.has_built_in_gpus(node["machineType"]) or node.get("guestAccelerators")
        if has_gpus and dig(node, "scheduling.onHostMaintenance") != "TERMINATE":
            raise self.error(400, "invalid", "Instances with guest accelerators do not support live migration")
        if rule := rules.broken_node_rule(node):
            raise self.error(400, "invalid", f"A TPU needs {rule}")
        disk_labels = dig(node, DISK_LABELS) or dig(node, "disks.labels") or {}
        self._check_labels(node.get("labels", {}).keys() & disk_labels.keys())
        if "no-public-ip" in self.conditions.policies and dig(node, _ACCESS_CONFIGS):
            raise self.error(412, "conditionNotMet", "Constraint constraints/compute.vmExternalIpAccess violated")

    def _check_new_node(self, id_: str, node: Properties) -> None:
        """Checks also the rules that a node which exists is not held to."""
        self._check_node(node)
        project, image = kinds.project_of(id_), kinds.path_of(dig(node, IMAGE) or dig(node, "disks.sourceImage"))
        has_secure_boot = dig(node, "shieldedInstanceConfig.enableSecureBoot")
        if "require-shielded-vm" in self.conditions.policies and not has_secure_boot:
            reason = "Secure Boot is not enabled in the 'shielded_instance_config' field."
            raise self._violation("requireShieldedVm", project, reason)
        trusted = rules.trusted_image_projects(self.conditions)
        # A program of the user's own may give an image by its name alone, and no size.
        home = kinds.project_of(image) if image.startswith("projects/") else project
        if trusted is not None and f"projects/{home}" not in trusted:
            raise self._violation("trustedImageProjects", project, f"Use of images from project {home} is prohibited.")
        if self.conditions.is_absent(image):
            raise rules.not_found(image)
        if rules.architecture(image) == ("X86_64" if rules.is_arm(node["machineType"]) else "ARM64"):
            raise self.error(400, "invalid", "The boot disk's architecture is not compatible with the machine type's")
        size = dig(node, "bootDisk.initializeParams.size") or dig(node, "disks.diskSizeGb")
        if size and size < rules.size_gb(image):
            message = f"Requested disk size cannot be smaller than the image size ({rules.size_gb(image)} GB)"
            raise self.error(400, "invalid", message)

    def _violation(self, constraint: str, project: str, reason: str) -> RefusedError:
        message = f"Constraint constraints/compute.{constraint} violated for project {project}. {reason}"
        return self.error(412, "conditionNotMet", message)

    def _check_labels(self, labels: Collection[str]) -> None:
        for tag in self.conditions.policy_values("require-tag"):
            if tag not in labels:
                raise self.error(412, "conditionNotMet", f"Operation denied by the org policy require-tag:{tag}")

    def _attach(self, instance: Record, entries: Sequence[Properties]) -> None:
        for entry in entries:
            source = kinds.path_of(entry["source"])
            self.require("compute.disks.use", source)
            if source.partition("/disks/")[0] != instance.id.partition("/instances/")[0]:
                raise self.error(400, "invalid", f"'{source}' is not in the instance's zone")
            if user := self.store.user_of(source, other_than=instance.id):
                raise self.error(400, "resourceInUseByAnotherResource", f"'{source}' is in use by '{user.id}'")
            if entry[_KEY] not in (None, self._key_of(source)):
                raise self.error(400, "invalid", f"'{source}' is not protected by that key")

    def _require_account(self, id_: str, node: Properties) -> None:
        if email := dig(node, "serviceAccount.email"):
            account = kinds.account_path(email, kinds.project_of(id_))
            self.require("iam.serviceAccounts.actAs", account)
            self.referenced(account)

    def _require_making_vms(self, id_: str, node: Properties) -> None:
        optional = {
            "instances.setMetadata": node.get("metadata"),
            "instances.setTags": node.get("tags"),
            "instances.setServiceAccount": node.get("serviceAccount"),
            "disks.setLabels": dig(node, DISK_LABELS) or dig(node, "disks.labels"),
        }
        self._require_all("instances.create disks.create instances.setLabels", id_)
        self._require_all(" ".join(permission for permission, value in optional.items() if value), id_)
        if dig(node, _ACCESS_CONFIGS):
            self.require("compute.subnetworks.useExternalIp", kinds.path_of(dig(node, kinds.SUBNET_LINK)))
        image = dig(node, IMAGE) or dig(node, "disks.sourceImage")
        if rules.is_private(image):
            self.require("compute.images.useReadOnly", image)
        self._require_account(id_, node)

    def _create_instance(self, instance: Record) -> Record:
        self._require_making_vms(instance.id, instance.inputs)
        self._check_new_node(instance.id, instance.inputs)
        self._attach(instance, _attachments(instance.inputs))
        zone, machine = instance.inputs["zone"], instance.inputs["machineType"]
        region, path = zone.rpartition("-")[0], instance.id.partition("/instances/")[0]
        if self.conditions.fails("unsold", "create", instance.id, region, zone):
            field = f"Invalid value for field 'resource.machineType': '{path}/machineTypes/{machine}'."
            missing = f"Machine type with name '{machine}' does not exist in zone '{zone}'."
            raise RefusedError(f"Error creating instance: {self.error(400, 'invalid', f'{field} {missing}')}")
        # These come from the operation, and the provider prints an operation's message without its code.
        messages = {
            "quota": f"Quota 'CPUS' exceeded.  Limit: 0.0 in region {region}.",
            "capacity": f"The zone '{path}' does not have enough resources available to fulfill the request.  "
            "Try a different zone, or try again later.",
        }
        for fault, message in messages.items():
            if self.conditions.fails(fault, "create", instance.id, region, zone):
                raise RefusedError(f"Error waiting for instance to create: {message}")
        self._check_quota(instance, "instance to create")
        image = rules.resolve(dig(instance.inputs, IMAGE))
        instance.state["bootDisk"] = with_disk(instance.inputs, image=image)["bootDisk"]
        return self._boot(instance)

    def _boot(self, instance: Record) -> Record:
        instance.state["instanceId"] = str(10**15 + self.store.next_serial())
        self._set_power(instance, instance.inputs, "RUNNING")
        if rules.has_local_ssd(instance.inputs["machineType"]):
            instance.state["scratchDisks"] = [{"interface": "NVME", "size": 375}]
        owner = None if dig(instance.inputs, "bootDisk.autoDelete") is False else instance.key
        self.store.put(Record(instance.id.replace("/instances/", "/disks/"), "disk", parent=owner))
        return self.store.put(instance)

    def _set_power(self, instance: Record, inputs: Properties, status: str) -> None:
        """The private address lasts, and so does a reserved one. Any other is given up at a stop."""
        interface = dict(inputs["networkInterfaces"][0])
        interface["networkIp"] = dig(instance.state, "networkInterfaces.networkIp") or self.store.new_address(
            public=False
        )
        if interface.get("accessConfigs"):
            address = dig(inputs, kinds.NAT_IP) or ""
            if not address and status == "RUNNING":
                held = None if dig(instance.inputs, kinds.NAT_IP) else dig(instance.state, kinds.NAT_IP)
                address = held or self.store.new_address(public=True)
            interface["accessConfigs"] = [{"natIp": address}]
        instance.state |= {"networkInterfaces": [interface], "currentStatus": status}

    def _update_instance(self, instance: Record, inputs: Properties, needed: str) -> None:
        """`needed` has the permissions that follow from the instance's row."""
        old, status = instance.inputs, instance.state["currentStatus"]
        reported = self.outputs(instance)
        disk = with_disk(inputs, image=dig(reported, IMAGE))
        if dig(inputs, DISK_LABELS) is None:
            disk = with_disk(disk, labels=dig(reported, DISK_LABELS))
        if (dig(disk, DISK_LABELS) or {}) != (dig(reported, DISK_LABELS) or {}):
            needed += " disks.setLabels"
        if changed(old, inputs, _ACCESS_CONFIGS):
            # As the beta provider does, from which pulumi-gcp is built: see its resource_compute_instance.go.
            if status != "RUNNING":
                raise RefusedError(
                    'Error to update security policy because the current instance status must be "RUNNING".'
                )
            needed += " instances.setSecurityPolicy"
            if dig(old, _ACCESS_CONFIGS):
                needed += " instances.deleteAccessConfig"
            if dig(inputs, _ACCESS_CONFIGS):
                needed += " instances.addAccessConfig"
                self.require("compute.subnetworks.useExternalIp", kinds.path_of(dig(inputs, kinds.SUBNET_LINK)))
        held = reported["attachedDisks"]
        # The engine keeps an ignored list as it is, and the provider then leaves it alone.
        wanted = _attachments(inputs, held) if changed(old, inputs, "attachedDisks") else held
        if added := [each for each in wanted if each not in held]:
            needed += " instances.attachDisk"
            self._attach(instance, added)
        if any(each not in wanted for each in held):
            needed += " instances.detachDisk"
        if status == "RUNNING" and changed(old, inputs, "scheduling.instanceTerminationAction"):
            raise self.error(400, "resourceNotReady", "The termination action of a running instance cannot change")
        self._require_all(needed, instance.id)
        self._check_node(inputs)
        if changed(old, inputs, "serviceAccount"):
            self._require_account(instance.id, inputs)
        if dig(inputs, "bootDisk.initializeParams.size") < dig(old, "bootDisk.initializeParams.size"):
            raise self.error(400, "invalid", "The new disk size must be larger than the existing size")
        if not rules.can_resize(old["machineType"], inputs["machineType"]):
            raise self.error(400, "invalid", f"The machine type cannot be changed to {inputs['machineType']}")
        self._check_quota(replace(instance, inputs=inputs), "instance to update")
        if "instances.stop" in needed:
            if not inputs.get("allowStoppingForUpdate"):
                raise RefusedError("This change stops the instance, which allow_stopping_for_update must permit")
            self._stop(instance, discard_local_ssd=False)
            self._check_startable(instance)
        self._set_power(instance, inputs, status)
        instance.state["bootDisk"] = disk["bootDisk"]

    def _stop(self, instance: Record, *, discard_local_ssd: bool) -> None:
        if instance.parent:
            raise self.error(400, "invalid", "An instance of this group cannot be stopped")
        if rules.has_local_ssd(instance.inputs["machineType"]) and not discard_local_ssd:
            raise self.error(400, "invalid", "The VM has a Local SSD attached, so discardLocalSsd must be given")
        self._set_power(instance, instance.inputs, "TERMINATED")

    def _check_startable(self, instance: Record) -> None:
        if rules.tpu_chips(instance.inputs["machineType"]) and instance.state["currentStatus"] == "TERMINATED":
            raise self.error(400, "invalid", "A stopped TPU instance cannot be started")

    def act_on_instance(self, id_: str, action: str, *, discard_local_ssd: bool = False) -> None:
        with self.logged(Call("client", f"gcloud compute instances {action}", id_)):
            self._require_all(f"instances.{action} zoneOperations.get", id_)
            instance = self.find(id_)
            if action == "stop":
                self._stop(instance, discard_local_ssd=discard_local_ssd)
            else:
                self._check_startable(instance)
                self._check_quota(replace(instance, state={}), "instance to start")
                self._set_power(instance, instance.inputs, "RUNNING")


class Groups(Instances):
    def _template_of(self, group: Record) -> Record:
        return self.find(kinds.path_of(dig(group.inputs, "versions.instanceTemplate")))

    def _policy_of(self, group: Record) -> Properties | None:
        link = dig(group.inputs, "resourcePolicies.workloadPolicy")
        return self.find(kinds.path_of(link)).inputs if link else None

    def _prepare_group(self, group: Record) -> None:
        template = self._template_of(group).inputs
        self._require_making_vms(group.id, template)
        self._require_links(template)
        if rule := rules.broken_group_rule(group.inputs, template, self._policy_of(group)):
            raise self.error(400, "invalid", f"The group needs {rule}")
        group.state["targetSize"] = group.inputs.get("targetSize", 0)
        if dig(group.inputs, "targetSizePolicies.mode") == "BULK":
            group.state["bulk"] = "queued"

    def requests(self) -> list[Record]:
        """Returns what waits for room: each resize request, and each group in bulk mode."""
        bulk_groups = (each for each in self.store.of_type(kinds.GROUP) if "bulk" in each.state)
        return [*self.store.of_type(kinds.REQUEST), *bulk_groups]

    def _move_bulk_group(self, group: Record, state: str) -> None:
        size = group.inputs["targetSize"]
        self._resize(group, size if state == "granted" else 0)
        group.state |= {"bulk": state, "targetSize": 0 if state == "expired" else size}

    def described(self, group: Record) -> Properties:
        """Returns what gcloud says of a group in bulk mode."""
        state = group.state["bulk"]
        operation: Properties = {"inProgress": state == "queued"}
        if state in ("queued", "failed"):
            operation["lastProgressCheck"] = {"error": {"errors": [_NO_ROOM]}}
        status: Properties = {"bulkInstanceOperation": operation}
        if self._policy_of(group) and state == "granted":
            hosts = [each for each in self.store.children(group) if each.state["currentStatus"] == "RUNNING"]
            is_whole = len(hosts) == group.inputs["targetSize"]
            status["appliedAcceleratorTopologies"] = [{"state": "ACTIVE" if is_whole else "FAILED"}]
        return {"name": group.name, "targetSize": group.state["targetSize"], "status": status}

    def _check_request(self, request: Record) -> None:
        group = self.find(str(request.parent))
        if rule := rules.broken_request_rule(request.inputs, group.inputs, self._template_of(group).inputs):
            raise self.error(400, "invalid", f"A resize request needs {rule}")

    def _resize(self, group: Record, size: int) -> None:
        members = [child for child in self.store.children(group) if child.type == kinds.INSTANCE]
        for member in members[size:]:
            self.store.remove(member)
        for _ in range(size - len(members)):
            name = f"{group.inputs['baseInstanceName']}-{self.store.next_serial():04x}"
            template = self._template_of(group)
            id_ = f"{group.id.rsplit('/', 2)[0]}/instances/{name}"
            self._boot(Record(id_, kinds.INSTANCE, template.inputs, parent=group.key, uses=template.uses))
        group.state["targetSize"] = size

    def move_request(self, request: Record, state: str) -> None:
        if request.type == kinds.GROUP:
            self._move_bulk_group(request, state)
            return
        group = self.find(str(request.parent))
        was_granted = request.state["state"] == "SUCCEEDED"
        if state == "expired":
            self._resize(group, 0)
        elif (state == "granted") != was_granted:
            more = request.inputs["resizeBy"]
            self._resize(group, max(0, group.state["targetSize"] + (-more if was_granted else more)))
        request.state["state"] = _REQUEST_STATES[state]
