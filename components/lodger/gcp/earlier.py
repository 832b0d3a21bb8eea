"""What earlier runs did, where the provider cannot tell it from the cloud."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lodger.gcp.boot import installer_for
from lodger.plan.deferred import Input, offline
from lodger.plan.stored import StoredCluster, StoredResource, has_secret
from lodger.spec.layers import value_at


@dataclass(frozen=True)
class HeldDisk:
    """A disk that is attached to an instance, other than its boot disk."""

    source: str
    device_name: str
    mode: str
    #: The customer's key, or no text.
    key: str

    @property
    def name(self) -> str:
        return _name(self.source)


#: Asks GCP for the disks that an instance holds, by its project, zone and name.
FindAttached = Callable[[str, str, str], Sequence[HeldDisk]]


@dataclass(frozen=True)
class Earlier:
    """The default is a stack that holds nothing yet."""

    #: By an instance's name, the family that it was made from and that the provider may not match to its image.
    families: Mapping[str, str] = field(default_factory=dict)
    #: The names of the instances that have tags.
    tagged: frozenset[str] = frozenset()
    #: By an instance's name, that of its boot device, which holds a hash of what cannot change in place.
    boot_devices: Mapping[str, str] = field(default_factory=dict)
    #: The name of each queued pool's group, by the pool.
    groups: Mapping[str, str] = field(default_factory=dict)
    #: The names of the groups whose resize request was made and is gone.
    spent: frozenset[str] = frozenset()
    #: The disks that each instance held, by its name.
    attached: Mapping[str, Sequence[HeldDisk]] = field(default_factory=dict)
    find_attached: FindAttached | None = None
    #: By an instance's name, the node script's installer if its settings must bring that.
    installers: Mapping[str, str | None] = field(default_factory=dict)
    #: Gives an input's value, or None for one that a preview cannot know.
    wait_for: Callable[[Input[str]], str | None] = offline

    def has_family(self, instance: str, image: Input[str]) -> bool:
        return instance in self.families and self.families[instance] == self.wait_for(image)

    def is_spent(self, group: Input[str]) -> bool:
        return bool(self.spent) and self.wait_for(group) in self.spent

    def attached_now(self, project: Input[str], zone: str, instance: str) -> Sequence[HeldDisk]:
        """As this run's refresh leaves them: the stored ones in their order, and then those attached since."""
        stored = self.attached.get(instance)
        if stored is None or self.find_attached is None or (known := self.wait_for(project)) is None:
            return stored or ()
        places = {disk.name: index for index, disk in enumerate(stored)}
        return sorted(self.find_attached(known, zone, instance), key=lambda disk: places.get(disk.name, len(places)))


def family_in(image: object) -> str | None:
    return image if isinstance(image, str) and "/images/family/" in image else None


def from_state(
    stored: StoredCluster,
    is_gone: Callable[[str], bool],
    find_attached: FindAttached | None = None,
) -> Earlier:
    """`stored` may be from before this run's refresh, so `is_gone` asks the cloud about a request's id."""
    record, instances = stored.record, [each for each in stored.current.values() if each.kind == "Instance"]
    requests = [each.id for each in stored.resources if each.kind == "ResizeRequest"]

    # The record names a group only once its request was made, and a request has its group's name.
    groups = {pool["pool"]: pool["group"] for pool in record.get("queued_pools", ())}
    made = {*groups.values()} | {_name(id_) for id_ in requests}
    recorded = {node["uid"]: node.get("image_family") for node in record.get("nodes", ())}
    families = {each.cloud_name: _family(each, recorded) for each in instances}
    devices = {each.cloud_name: value_at(each.inputs, ("bootDisk", "deviceName")) for each in instances}
    return Earlier(
        families={name: family for name, family in families.items() if family},
        tagged=frozenset(each.cloud_name for each in instances if each.inputs.get("labels")),
        boot_devices={name: device for name, device in devices.items() if isinstance(device, str)},
        groups=groups,
        attached={each.cloud_name: _held(each, find_attached) for each in instances},
        find_attached=find_attached,
        installers={each.cloud_name: installer_for(each.inputs) for each in instances},
        spent=frozenset(made - {_name(id_) for id_ in requests if not is_gone(id_)}),
    )


def _held(instance: StoredResource, find_attached: FindAttached | None) -> Sequence[HeldDisk]:
    if find_attached and has_secret(instance.outputs.get("attachedDisks")):
        return find_attached(*instance.id.split("/")[1::2])
    return [
        HeldDisk(each["source"], each["deviceName"], each["mode"], each.get("kmsKeySelfLink") or "")
        for each in instance.outputs.get("attachedDisks") or ()
    ]


def _family(instance: StoredResource, recorded: Mapping[str, str | None]) -> str | None:
    """None too where the provider is sure to match the names, so that a new disk there gets the newest image."""
    written, image = _image(instance.inputs), _image(instance.outputs)
    # The input serves for a node that no finished run recorded, until a refresh writes the image over it.
    family = recorded.get(instance.outputs.get("instanceId", "")) or family_in(written)
    is_plain = family and _name(family) in _name(image) and not re.search("-amd64|-arm64", _name(image))
    return None if is_plain else family


def _image(properties: Mapping[str, Any]) -> str:
    return str(properties.get("bootDisk", {}).get("initializeParams", {}).get("image"))


def _name(id_: str) -> str:
    return id_.rpartition("/")[2]
