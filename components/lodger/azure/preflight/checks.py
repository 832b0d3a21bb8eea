"""The live checks of images, management locks and resource providers."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lodger.azure import ids
from lodger.azure.catalog.machine_setup import setup_for
from lodger.azure.preflight.arm import Arm, Found, Refusal, Reply, in_region
from lodger.azure.preflight.changes import Writes, setting_of
from lodger.azure.resources.blueprint import ENCRYPTION_AT_HOST, KINDS, register_line, registrations
from lodger.errors import Finding
from lodger.model.permissions import is_within
from lodger.model.plan import PoolPlan
from lodger.settings.layers import value_at
from lodger.system.http import CannotTellError, NotFoundError

_VERSION, _GALLERY_VERSION = "2024-07-01", "2024-03-03"
#: A 404 may also be about the subscription, the region or the API version.
_MISSING = ("NotFound", "ResourceNotFound", "ParentResourceNotFound", "ResourceGroupNotFound")
#: Where a gallery's image, a managed one and the marketplace's give their size, under `properties`.
_SIZES = (
    ("storageProfile", "osDiskImage", "sizeInGB"),
    ("storageProfile", "osDisk", "diskSizeGB"),
    ("osDiskImage", "sizeInGb"),
)


def images_of(writes: Writes) -> dict[str, list[PoolPlan]]:
    images: dict[str, list[PoolPlan]] = {}
    for pool in writes.pools_from_image:
        images.setdefault(str(setup_for(pool).image), []).append(pool)
    return images


def is_readable(image: str) -> bool:
    """One of a community or shared gallery is left to the validation."""
    return not image.startswith("/") or image.lower().startswith("/subscriptions/")


def check_image(arm: Arm, writes: Writes, image: str) -> Found:
    try:
        reply = _by_id(arm, image) if image.startswith("/") else _from_marketplace(arm, image, writes.plan.region)
    except NotFoundError as error:
        if (refusal := Refusal.of(error.body)) and refusal.code in _MISSING:
            return _missing(writes, image)
        raise
    sizes = (value_at(reply, ("properties", *path)) for path in _SIZES)
    gb = next((size for size in sizes if isinstance(size, int)), 0)
    # The marketplace's figure is undocumented, and may be rounded up.
    slack = 0 if image.startswith("/") else 1
    return _too_small([pool for pool in images_of(writes)[image] if pool.settings.disk_gb < gb - slack], gb)


def refused_image(writes: Writes, message: str) -> Found:
    """Empty for an image that only a resized VM has, which does not need it again."""
    images, of_resized = images_of(writes), len(writes.pools_from_image) < len(writes.pools)
    named = [image for image in images if image.lower() in message.lower()]
    found = Found()
    for image in named or (list(images) if len(images) == 1 and not of_resized else ()):
        found |= _missing(writes, image)
    return found


def refused_disk_size(writes: Writes, asked: int, gb: int) -> Found:
    pools = [pool for pool in writes.pools_from_image if pool.settings.disk_gb == asked]
    if len({setup_for(pool).image for pool in pools}) > 1:
        # Only a pool's own image can be the larger one: the defaults are checked offline.
        pools = [pool for pool in pools if pool.settings.image]
    return _too_small(pools, gb)


def _by_id(arm: Arm, image: str) -> Any:
    # `latest` is no resource. The image's definition then tells that it exists, and no size.
    id_ = re.sub(r"/versions/latest$", "", image, flags=re.IGNORECASE)
    return arm.api.call(arm.url(id_, _GALLERY_VERSION if "/galleries/" in id_.lower() else _VERSION))


def _from_marketplace(arm: Arm, image: str, region: str) -> Any:
    publisher, offer, sku, version = image.split(":")
    versions = (
        f"{in_region('Microsoft.Compute', region)}/publishers/{publisher}/artifacttypes/vmimage"
        f"/offers/{offer}/skus/{sku}/versions"
    )
    if version.lower() == "latest":
        listed = arm.api.call(arm.url(versions, _VERSION))
        names = [str(value_at(each, ("name",))) for each in listed] if isinstance(listed, list) else []
        if not names:
            raise CannotTellError("no version was listed")
        version = max(names, key=lambda name: [int(number) for number in re.findall(r"[0-9]+", name)])
    return arm.api.call(arm.url(f"{versions}/{version}", _VERSION))


def _missing(writes: Writes, image: str) -> Found:
    region, message = writes.plan.region, f"Azure has no image {image}. Set another."
    if not image.startswith("/"):
        listing = f"az vm image list --all --location {region} --publisher {image.partition(':')[0]} --output table"
        message = f"Azure has no image {image} in {region}. Set one from: {listing}"
    return {f"image {image}": Finding.of_check(setting_of(images_of(writes)[image], "image"), message)}


def _too_small(pools: list[PoolPlan], gb: int) -> Found:
    return {
        f"disk_gb {pool.name}": Finding.of_check(
            setting_of([pool], "disk_gb"), f"is {pool.settings.disk_gb}, and the image takes {gb} GB. Set {gb} or more."
        )
        for pool in pools
    }


_LOCKS = "/providers/Microsoft.Authorization/locks"
_WHERE = "azure.resource_group"
_READ_ONLY = "read-only lock"


class _Level(Reply):
    level: str


class _Lock(Reply):
    id: str
    name: str
    properties: _Level


def check_locks(arm: Arm, writes: Writes) -> Found:
    """A group's list also has the locks on other people's resources in it, which do not matter."""
    group, found = arm.id(writes.group_id), Found()
    replaced = [vm.old.id for vm in writes.vms if vm.old and vm.is_from_image]
    changed = [vm.old.id for vm in writes.vms if vm.old] + ([group] if writes.declarations else [])
    for lock in arm.listed(_Lock, arm.url((ids.SUBSCRIPTION if writes.new_group else group) + _LOCKS, "2016-09-01")):
        scope, level = lock.id.lower().rpartition(_LOCKS.lower())[0], lock.properties.level
        if level not in ("ReadOnly", "CanNotDelete") or not _covers(scope, [group, *writes.stored_ids]):
            continue
        if level == "ReadOnly":
            blocks, effect = _covers(scope, changed), "any change, stop and destroy"
        else:
            blocks, effect = _covers(scope, replaced), "destroy, and any change that replaces or removes a node"
        message = (
            f"the {level} lock '{lock.name}' on {scope.rpartition('/')[2]} makes Azure refuse {effect}. "
            f"An owner removes it with: {shlex.join(['az', 'lock', 'delete', '--ids', lock.id])}"
        )
        is_first_to_block = blocks and level == "ReadOnly" and _READ_ONLY not in found
        found[_READ_ONLY if is_first_to_block else lock.id] = Finding.of_check(_WHERE, message, blocks=blocks)
    return found


def refused_by_lock(message: str) -> Found:
    said = f"Azure says: {message} An owner finds the lock with az lock list, and removes it with az lock delete."
    return {_READ_ONLY: Finding.of_check(_WHERE, said)}


def _covers(scope: str, resource_ids: list[str]) -> bool:
    return any(is_within(id_, scope) for id_ in resource_ids)


#: Whether the caller holds each permission on a scope.
Held = Callable[[str, Sequence[str]], Mapping[str, bool]]

_OFF = ("NotRegistered", "Unregistered")
#: The setting that does without a provider. Every cluster needs the others.
_SETTINGS = {"Microsoft.DevTestLab": "auto_stop.at", "Microsoft.ManagedIdentity": "identity"}


class _Provider(Reply):
    registration_state: str


class _State(Reply):
    state: str


class _Feature(Reply):
    properties: _State


def namespaces_of(writes: Writes) -> list[str]:
    namespaces = {KINDS[each.kind].arm_type.partition("/")[0] for each in writes.declarations}
    return sorted(namespaces - {"Microsoft.Authorization"})  # Which is always registered.


def check_providers(arm: Arm, writes: Writes, held: Held) -> Found:
    found = Found()
    for namespace in namespaces_of(writes):
        provider = arm.api.read(_Provider, arm.url(f"{ids.SUBSCRIPTION}/providers/{namespace}", "2021-04-01"))
        if provider.registration_state in _OFF:
            found |= unregistered(namespace, held)
    return found


def unregistered(namespace: str, held: Held) -> Found:
    """The Pulumi provider registers a namespace at its first write, if the caller may."""
    action = f"{namespace}/register/action"
    try:
        may = held(ids.SUBSCRIPTION, [action]).get(action)
    except CannotTellError:
        may = None
    where = _SETTINGS.get(namespace)
    message = (
        f"the subscription has not registered {namespace}, which takes {action} on it. "
        f"{f'Remove {where}, or an' if where else 'An'} administrator runs: {register_line(namespace)}"
    )
    return {} if may else {namespace: Finding.of_check(where or ids.SUBSCRIPTION_KEY, message, blocks=may is False)}


def check_encryption_at_host(arm: Arm, writes: Writes) -> Found:
    feature = f"{ids.SUBSCRIPTION}/providers/Microsoft.Features/providers/Microsoft.Compute/features/EncryptionAtHost"
    is_off = arm.api.read(_Feature, arm.url(feature, "2021-07-01")).properties.state in _OFF
    return without_encryption_at_host(writes) if is_off else {}


def without_encryption_at_host(writes: Writes) -> Found:
    line = registrations(writes.plan).get(ENCRYPTION_AT_HOST)
    message = f"the subscription has not turned on the feature. Set this to false, or an administrator runs: {line}"
    obstacle = Finding.of_check(".".join(ENCRYPTION_AT_HOST), message, blocks=bool(writes.pools_from_image))
    return {"encryption at host": obstacle} if line else {}
