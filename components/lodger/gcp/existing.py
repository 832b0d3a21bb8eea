"""Reads what each pool has from its instances in the state, or from its group's template."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lodger.gcp import ids
from lodger.gcp.machine_setup import UBUNTU_PROJECT
from lodger.gcp.machines import gpu_of_type
from lodger.plan.existing import ExistingCluster, ExistingPool
from lodger.plan.stored import StoredCluster, StoredResource
from lodger.spec.layers import value_at

_UBUNTU_IMAGE = re.compile(rf"(projects/{UBUNTU_PROJECT}/global/images)/(ubuntu-\d{{4}})-[a-z]+-(amd64|arm64)-v\w+")


def existing(stored: StoredCluster) -> ExistingCluster:
    pools: dict[str, ExistingPool] = {}
    for name, pool in _pools(stored):
        pools.setdefault(name, pool)
    disks = (_zone(each) for each in stored.current.values() if each.kind == "Disk")
    zones = [*(each.zone for each in pools.values()), *disks, stored.record.get("zone")]
    return ExistingCluster(pools, zones[0])


def _pools(stored: StoredCluster) -> Iterator[tuple[str, ExistingPool]]:
    templates = {each.cloud_name: each.inputs for each in stored.resources if each.kind == "RegionInstanceTemplate"}
    for each in stored.current.values():
        name = each.key.rpartition("-")[0]
        if each.kind == "Instance":
            disk = value_at(each.inputs, ("bootDisk", "initializeParams")) or {}
            yield name, _pool(each.inputs, _zone(each), _family_of(disk.get("image")), disk.get("size"))
        elif each.kind == "InstanceGroupManager" and (template := templates.get(_template_of(each))):
            disk = template["disks"][0]
            yield name, _pool(template, _zone(each), disk.get("sourceImage"), disk.get("diskSizeGb"))


def _pool(inputs: Mapping[str, Any], zone: str, image: object, disk_gb: Any) -> ExistingPool:
    scheduling = inputs.get("scheduling") or {}
    gpus = (f"{gpu_of_type(each['type'])}:{int(each['count'])}" for each in inputs.get("guestAccelerators") or ())
    on_eviction: Any = "delete" if scheduling.get("instanceTerminationAction") == "DELETE" else "stop"
    machine = inputs["machineType"].rpartition("/")[2]
    return ExistingPool(
        region=ids.region_of(zone) or "",
        zone=zone,
        machine=machine,
        # A refresh also lists the GPUs that are built in.
        gpus=next(gpus, None) if machine.startswith("n1-") else None,
        image=ids.relative(image) if isinstance(image, str) else None,
        boot_data=inputs.get("metadata") or {},
        disk_gb=disk_gb and int(disk_gb),
        on_eviction=on_eviction if scheduling.get("provisioningModel") == "SPOT" else None,
    )


def _zone(resource: StoredResource) -> str:
    return ids.relative(resource.id).split("/")[3]


def _template_of(group: StoredResource) -> str:
    """No text if the state has it encrypted."""
    link = group.inputs["versions"][0]["instanceTemplate"]
    return link.rpartition("/")[2] if isinstance(link, str) else ""


def _family_of(image: object) -> object:
    """A refresh writes the image over its family, and new nodes should get the family's newest."""
    found = _UBUNTU_IMAGE.fullmatch(ids.relative(image)) if isinstance(image, str) else None
    return f"{found[1]}/family/{found[2]}-lts-{found[3]}" if found else image
