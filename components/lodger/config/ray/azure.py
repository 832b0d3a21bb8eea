"""The Azure parts of a Ray cluster file."""

import re
from collections.abc import Sequence

from lodger.azure.catalog import machines
from lodger.azure.ids import SUBSCRIPTION_KEY
from lodger.config.draft import Context, Section
from lodger.config.ray.node_types import NodeType
from lodger.settings.layers import Alternative, merge, value_at

REGION_KEY = "location"

_NO_ZONE = ("auto", "none", "null")
# Ray takes these where a file is silent. Its commands count on this image's conda and Docker.
_DEFAULT_SIZE = "Standard_D2s_v3"
_DEFAULT_IMAGE = "microsoft-dsvm:ubuntu-2204:2204-gen2:latest"
_IMAGE_KEYS = ("imagePublisher", "imageOffer", "imageSku", "imageVersion")
_OLD_IMAGE = re.compile(r"(16|18|20)[._]?04|xenial|bionic|focal")
_SET_BY_LAUNCHER = ("vmName", "vmTags", "vmCount", "provisionPublicIp", "msi", "nsg", "subnet", "zones")


def zone_of(provider: Section) -> None:
    """Ray names Azure's zones for each node type."""


def read(provider: Section, types: Sequence[NodeType], context: Context) -> None:
    provider.copy("resource_group", ("azure", "resource_group"))
    provider.copy("subnet_id", ("azure", "subnet"))
    provider.copy_tags("tags")
    if provider.flag("use_external_head_ip") and provider.flag("use_internal_ips"):
        provider.put("use_external_head_ip", ("public_ips",), "head")
    if name := provider.text("msi_name"):
        group = provider.text("msi_resource_group")
        provider.put("msi_name", ("identity", "existing"), f"{group}/{name}" if group else name)
    else:
        provider.skip("msi_resource_group", "msi_name is not set.")
    if subscription := provider.text("subscription_id"):
        provider.draft.provider_config[SUBSCRIPTION_KEY] = subscription
        provider.note("subscription_id", f"counts only as {SUBSCRIPTION_KEY} in the stack file, where init puts it.")
    provider.skip(("unique_id", "subnet_mask"), "Lodger names its own resources and lays out its own network.")
    for each in types:
        provider.draft.add_pool(each.pool, ("machine", _DEFAULT_SIZE))
        for config in each.configs:
            _read_node(config, each)
            _read_image(config.section("azure_arm_parameters"), each, context)
        _default_image(provider, each, context)
    _read_zone(provider, types, context)


def _read_node(config: Section, node: NodeType) -> None:
    if config.get("tags") is not None:
        config.copy_tags("tags")
        config.note("tags", "go on the whole cluster, since a pool has no tags of its own.")
    arm = config.section("azure_arm_parameters")
    arm.copy("vmSize", node.path("machine"))
    arm.put("osDiskSize", node.path("disk_gb"), arm.count("osDiskSize") or None)
    arm.copy_flag("enableAcceleratedNetworking", node.path("accelerated_networking"))
    if (priority := arm.word("priority")) in ("spot", "low", "regular"):
        arm.put("priority", node.path("spot"), priority != "regular")
    elif priority:
        arm.error("priority", "must be Spot or Regular.")
    if arm.word("evictionPolicy") != "delete":
        arm.skip("evictionPolicy", "an evicted node is always deleted.")
    billing = arm.section("billingProfile")
    if billing.word("maxPrice") not in ("-1", "-1.0"):  # Azure takes -1 for no limit.
        billing.copy("maxPrice", node.path("max_price"))
    arm.skip(("adminUsername", "publicKey"), "auth gives every node its login, as in Ray.")
    arm.skip(_SET_BY_LAUNCHER, "the launcher sets it, as in Ray.")


def _image_so_far(section: Section, node: NodeType, context: Context) -> object:
    return value_at(merge(context.earlier, section.draft.data), node.path("image"))


def _read_image(arm: Section, node: NodeType, context: Context) -> None:
    if arm.get("imageId") is not None:
        arm.copy("imageId", node.path("image"))
        arm.skip(_IMAGE_KEYS, "imageId names the image.")
        return
    parts = [arm.text(key) for key in _IMAGE_KEYS]
    if not any(parts):
        return
    below = str(_image_so_far(arm, node, context)).split(":")
    if len(below) != len(parts):
        below = _DEFAULT_IMAGE.split(":")
    image = ":".join((part or default).strip() for part, default in zip(parts, below, strict=True))
    key = next(key for key, part in zip(_IMAGE_KEYS, parts, strict=True) if part)
    arm.put(key, node.path("image"), image)
    if _OLD_IMAGE.search(image.rpartition(":")[0]):
        arm.note(key, f"{image} is past its support and may be withdrawn. Set pools.{node.pool}.image to a newer one.")


def _default_image(provider: Section, node: NodeType, context: Context) -> None:
    size = str(value_at(context.settings_with(provider.draft), node.path("machine")) or _DEFAULT_SIZE)
    can_boot = machines.is_size_name(size) and machines.traits(size).generation_2 and not machines.traits(size).arm
    if can_boot and _image_so_far(provider, node, context) is None:
        provider.draft.put(node.path("image"), _DEFAULT_IMAGE)


def _read_zone(provider: Section, types: Sequence[NodeType], context: Context) -> None:
    """A cluster has one zone or none, so the head's counts."""

    def stating(node: NodeType) -> list[Section]:
        sections = [config.section("azure_arm_parameters") for config in node.configs]
        return [section for section in sections if section.get("availability_zone") is not None]

    def zones(section: Section) -> str:
        return ",".join(section.texts("availability_zone")).replace(" ", "").lower()

    deciding = [provider, *(section for node in types if node.is_head for section in stating(node))][-1]
    zone = zones(deciding) if zones(deciding) not in _NO_ZONE and "," not in zones(deciding) else ""
    deciding.put("availability_zone", ("zone",), zone)
    shared = [zone] if zone else [*_NO_ZONE]
    if "," in zones(deciding):
        shared.append(zones(deciding))
        origin = deciding.at("availability_zone")
        listed = filter(None, zones(deciding).split(","))
        provider.draft.alternatives += [Alternative(origin, zone=each) for each in (None, *listed)]
        if context.location.zone is None:
            advice = "the cluster starts with no set zone, which may be any. Pass --set zone=1 to pin one."
            deciding.note("availability_zone", advice)
    for section in (provider, *(section for node in types for section in stating(node))):
        if zones(section) not in shared:
            here = f"zone {zone}" if zone else "no set zone. Pass --set zone=1 to pin one"
            section.skip("availability_zone", f"all nodes share the head's placement: {here}.")
