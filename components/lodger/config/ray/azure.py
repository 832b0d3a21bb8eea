"""The Azure parts of a Ray cluster file."""

import re
from collections.abc import Sequence

from lodger.azure.catalog import machines
from lodger.azure.ids import SUBSCRIPTION_KEY
from lodger.config.draft import Section
from lodger.config.location import Context
from lodger.config.ray.node_types import NodeType
from lodger.settings.layers import Alternative, merge, value_at

_ZONE_KEY = "availability_zone"
_NO_ZONE = ("auto", "none", "null")
# Ray takes these where a file is silent. Its commands count on this image's conda and Docker.
_DEFAULT_SIZE = "Standard_D2s_v3"
_DEFAULT_IMAGE = "microsoft-dsvm:ubuntu-2204:2204-gen2:latest"
_IMAGE_KEYS = ("imagePublisher", "imageOffer", "imageSku", "imageVersion")
_OLD_IMAGE = re.compile(r"(16|18|20)[._]?04|xenial|bionic|focal")
_SET_BY_LAUNCHER = ("vmName", "vmTags", "vmCount", "provisionPublicIp", "msi", "nsg", "subnet", "zones")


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
    if config.has("tags"):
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
    if arm.has("imageId"):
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


def _zones(section: Section) -> str:
    return ",".join(section.texts(_ZONE_KEY)).replace(" ", "").lower()


def _read_zone(provider: Section, types: Sequence[NodeType], context: Context) -> None:
    """A cluster has one zone or none, so the head's counts."""
    arms = [(node, config.section("azure_arm_parameters")) for node in types for config in node.configs]
    head = [provider, *(arm for node, arm in arms if node.is_head and arm.has(_ZONE_KEY))][-1]
    zones = _zones(head)
    zone = "" if zones in _NO_ZONE or "," in zones else zones
    head.put(_ZONE_KEY, ("zone",), zone)
    if "," in zones:
        listed = filter(None, zones.split(","))
        provider.draft.alternatives += [Alternative(head.at(_ZONE_KEY), zone=each) for each in (None, *listed)]
        if context.location.zone is None:
            head.note(_ZONE_KEY, "the cluster starts with no set zone, which may be any. Pass --set zone=1 to pin one.")
    here = f"zone {zone}" if zone else "no set zone. Pass --set zone=1 to pin one"
    for section in (provider, *(arm for _, arm in arms)):
        if _zones(section) not in ([zone] if zone else [*_NO_ZONE, zones]):
            section.skip(_ZONE_KEY, f"all nodes share the head's placement: {here}.")
