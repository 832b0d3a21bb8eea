"""The GCP parts of a Ray cluster file, whose node settings are the body of an instances.insert call."""

import re
from collections.abc import Sequence

from lodger.config.draft import Section
from lodger.config.location import Context, Location, put_zone
from lodger.config.ray.node_types import NodeType
from lodger.gcp.catalog.tpus import NO_RUNTIME_VERSION
from lodger.gcp.ids import region_of
from lodger.model.catalog import gpu_name
from lodger.settings.layers import Alternative, dotted, value_at

_DEFAULT_MACHINE = "n1-standard-2"
_TIERS = {"pd-standard": "low", "pd-balanced": "medium", "hyperdisk-balanced": "medium", "pd-ssd": "high"}
_OLD_IMAGE = re.compile(r"/family/(common-(cpu|gpu|cu1[01]\d)|tf-[\w-]+)$|ubuntu-(16|18|20)04|debian-(9|10)")
_NO_SETTING = "Lodger has no such setting for a node."


def first_zone(provider: Section) -> str | None:
    return provider.word("availability_zone").split(",")[0].strip() or None


def read(provider: Section, types: Sequence[NodeType], context: Context) -> None:
    put_zone(provider, "availability_zone", Location("gcp", zone=first_zone(provider)), context.location)
    zones = (zone.strip() for zone in provider.word("availability_zone").split(","))
    origin = provider.at("availability_zone")
    provider.draft.alternatives += [Alternative(origin, region_of(zone), zone) for zone in zones if zone]
    provider.copy("project_id", ("gcp", "project"))
    provider.skip("gcp_credentials", "Pulumi's GCP provider finds its own credentials.")
    for node in types:
        provider.draft.add_pool(node.pool, ("machine", _DEFAULT_MACHINE))
        for config in node.configs:
            _read_machine(config, node, context)
            _read_tpu(config, node)
            _read_disks(config, node, provider.text("project_id"))
            _read_scheduling(config, node)
            _read_network(config, node)
            _read_cluster_wide(config)
            config.skip("tags", "network tags are not passed on, so firewall rules that match them will not apply.")
            config.skip_rest(_NO_SETTING)
    _read_public_addresses(types)


def _last_part(section: Section, key: str) -> str:
    """Types may be written as names or as links."""
    return section.word(key).rpartition("/")[2]


def _read_machine(config: Section, node: NodeType, context: Context) -> None:
    machine = _last_part(config, "machineType")
    config.put("machineType", node.path("machine"), machine)
    if config.get("sourceInstanceTemplate") and not (machine or value_at(context.merged, node.path("machine"))):
        config.error("sourceInstanceTemplate", "Lodger cannot read a template. Give machineType and disks here.")
    config.skip("sourceInstanceTemplate", "Lodger cannot read a template. Only what this file says applies.")
    for index, gpu in enumerate(config.sections("guestAccelerators")):
        name, count = _last_part(gpu, "acceleratorType"), gpu.count("acceleratorCount")
        if index or not name:
            gpu.error("acceleratorType", "a node takes one type of GPU, like nvidia-tesla-t4. Name exactly one.")
        elif count != 0:
            gpu.put("acceleratorType", node.path("gpus"), f"{gpu_name(name)}:{count or 1}")
    affinity = config.section("reservationAffinity")
    if affinity.word("consumeReservationType") == "specific_reservation" and (names := affinity.texts("values")):
        affinity.accept("key")
        affinity.put("values", node.path("reservation"), names[0])
    else:
        affinity.skip(affinity.data, "a pool either names one reservation or takes any that is open.")


def _read_tpu(config: Section, node: NodeType) -> None:
    """For a TPU, the node settings are the body of the Cloud TPU API's nodes.create."""
    config.copy("acceleratorType", node.path("tpu"))
    shape = config.section("acceleratorConfig")
    if shape.data and config.has("acceleratorType"):
        config.error("acceleratorConfig", "cannot go with acceleratorType. Keep one.")
    if (generation := shape.word("type")) and (topology := shape.word("topology")):
        config.put("acceleratorConfig", node.path("tpu"), f"{generation.replace('_', '')}-{topology}")
    elif shape.data:
        config.error("acceleratorConfig", "needs a type and a topology, like {type: V6E, topology: 4x4}.")
    config.skip("runtimeVersion", NO_RUNTIME_VERSION)
    scheduling = config.section("schedulingConfig")
    for key in filter(scheduling.flag, ("preemptible", "spot")):
        scheduling.put(key, node.path("spot"), True)
    if scheduling.flag("reserved"):
        scheduling.skip("reserved", f"a reservation is used by its name. Set pools.{node.pool}.reservation.")
    _read_subnet(config.section("networkConfig"))


def _read_disks(config: Section, node: NodeType, project: str | None) -> None:
    disks = config.sections("disks")
    boot = next((disk for disk in disks if disk.flag("boot")), disks[0] if disks else None)
    for disk in disks:
        if disk is not boot:
            disk.skip(disk.data, "nodes get a boot disk only.")
            continue
        disk.accept("type")
        if disk.flag("autoDelete") is False:
            disk.skip("autoDelete", "a node's disk is always deleted with it.")
        params = disk.section("initializeParams")
        params.put("diskSizeGb", node.path("disk_gb"), params.count("diskSizeGb"))
        if tier := _TIERS.get(_last_part(params, "diskType")):
            params.put("diskType", node.path("disk_tier"), tier)
        else:
            params.skip("diskType", "Lodger has no such boot disk. See disk_tier.")
        image = params.line("sourceImage")
        image = f"projects/{project}/{image}" if project and image.startswith("global/") else image
        params.put("sourceImage", node.path("image"), image)
        if _OLD_IMAGE.search(image):
            params.note("sourceImage", f"is old and may be withdrawn. Set pools.{node.pool}.image to a newer one.")
        for section in (disk, params):
            section.skip_rest(_NO_SETTING)


def _read_scheduling(config: Section, node: NodeType) -> None:
    for part in config.sections("scheduling"):
        part.copy_flag("preemptible", node.path("spot"))
        if (model := part.word("provisioningModel")) == "spot":
            part.put("provisioningModel", node.path("spot"), True)
        elif model != "standard":
            part.skip("provisioningModel", "it is set by gcp.flex_start or a pool's reservation.")
        part.skip_rest("the machine and `spot` decide how a node is scheduled.")


def _put_shared(section: Section, key: str, target: tuple[str, ...], value: str) -> None:
    """Lodger has this setting of a node once for the whole cluster, so all node types must agree."""
    if value and value_at(section.draft.data, target) not in (None, value):
        message = f"differs from another node type's, and a cluster has one {dotted(target)}. Make them equal."
        section.error(key, message)
    section.put(key, target, value)


def _read_subnet(card: Section) -> None:
    for key, setting in (("network", "network"), ("subnetwork", "subnet")):
        link = card.line(key)
        _put_shared(card, key, ("gcp", setting), link if "projects/" in link else link.rpartition("/")[2])


def _read_network(config: Section, node: NodeType) -> None:
    for index, card in enumerate(config.sections("networkInterfaces")):
        if index:
            card.skip(card.data, "nodes get one network interface.")
            continue
        _read_subnet(card)
        if card.word("nicType") == "gvnic":
            card.put("nicType", node.path("accelerated_networking"), True)
        card.accept("kind", "accessConfigs")
        card.skip_rest(_NO_SETTING)


def _read_public_addresses(types: Sequence[NodeType]) -> None:
    """An interface that a file spells out is private unless it has an access config."""
    private: dict[str, tuple[Section, str]] = {}
    for node in types:
        for config in node.configs:
            if (cards := config.sections("networkInterfaces")) and not cards[0].has("accessConfigs"):
                private[node.pool] = cards[0], "accessConfigs"
            if config.section("networkConfig").flag("enableExternalIps") is False:
                private[node.pool] = config.section("networkConfig"), "enableExternalIps"
    if not private:
        return
    card, key = next(iter(private.values()))
    card.put(key, ("public_ips",), "none" if any(node.is_head and node.pool in private for node in types) else "head")
    if any(node.pool not in private and not node.is_head for node in types):
        card.draft.note(card.path, "has no public address, so no other worker gets one either.")


def _read_cluster_wide(config: Section) -> None:
    if config.has("labels"):
        config.copy_tags("labels")
        config.note("labels", "go on the whole cluster, since a pool has no labels of its own.")
    for account in (*config.sections("serviceAccounts"), *config.sections("serviceAccount")):
        if "@" in (email := account.line("email")):
            _put_shared(account, "email", ("identity", "existing"), email)
            account.note("email", "becomes the identity of every node.")
        else:
            account.skip("email", "Lodger attaches an account only by its full email.")
        account.skip(("scopes", "scope"), "the account's roles alone decide what a node may do.")
    shielded = config.section("shieldedInstanceConfig")
    if shielded.flag("enableSecureBoot"):
        shielded.put("enableSecureBoot", ("gcp", "shielded_vm"), True)
    shielded.skip_rest("gcp.shielded_vm turns on all three protections together.")
    for item in config.section("metadata").sections("items"):
        key = item.word("key") or None
        if key == "enable-oslogin":
            item.copy_flag("value", ("gcp", "os_login"))
        elif key == "install-nvidia-driver":
            item.skip("value", "the pool's gpu_driver setting stands in for install-nvidia-driver.")
        else:
            item.skip("value", f"metadata such as {key} is not passed on. Put scripts in setup_commands.")
