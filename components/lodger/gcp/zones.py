"""GCP's regions and zones, and what each sells. docs/prices.md gives the sources."""

from collections.abc import Sequence
from functools import cache

from lodger.catalog.machine import Machine
from lodger.gcp.ids import region_of
from lodger.gcp.tpus import generation_of

_REGIONS = """
africa-south1 asia-east1 asia-east2 asia-northeast1 asia-northeast2 asia-northeast3 asia-south1 asia-south2
asia-southeast1 asia-southeast2 asia-southeast3 australia-southeast1 australia-southeast2 europe-central2 europe-north1
europe-north2 europe-southwest1 europe-west1 europe-west2 europe-west3 europe-west4 europe-west6 europe-west8
europe-west9 europe-west10 europe-west12 me-central1 me-central2 me-west1 northamerica-northeast1
northamerica-northeast2 northamerica-south1 southamerica-east1 southamerica-west1 us-central1 us-east1 us-east4 us-east5
us-south1 us-west1 us-west2 us-west3 us-west4
"""
REGIONS: Sequence[str] = _REGIONS.split()
_LETTERS = {"us-central1": "abcf", "us-east1": "bcd", "europe-west1": "bcd"}  # Every other region has a, b and c.

# In these tables us-east4:ac stands for us-east4-a and us-east4-c.
#: The zones that sell each GPU. A machine's name or a part of a GPU has an entry where it is sold in other zones.
_WITH_GPU = {
    "T4": """asia-east1:ac asia-east2:ac asia-northeast1:ac asia-northeast3:bc asia-south1:abc asia-southeast1:abc
        asia-southeast2:ab australia-southeast1:ac europe-central2:bc europe-west1:bcd europe-west2:ab europe-west3:b
        europe-west4:abc me-west1:bc northamerica-northeast1:c southamerica-east1:abc us-central1:abcf us-east1:bcd
        us-east4:abc us-west1:ab us-west2:bc us-west3:b us-west4:ab""",
    "P4": """asia-southeast1:abc australia-southeast1:ab europe-west4:bc northamerica-northeast1:bc us-central1:ac
        us-east4:abc us-west2:bc""",
    "V100": "asia-east1:c europe-west4:abc us-central1:abcf us-east1:bc us-west1:ab",
    "L4": """asia-east1:abc asia-northeast1:abc asia-northeast3:ab asia-south1:abc asia-southeast1:abc europe-west1:bc
        europe-west2:ab europe-west3:ab europe-west4:abc europe-west6:bc me-central2:ac northamerica-northeast1:bc
        northamerica-northeast2:ab us-central1:abc us-east1:bcd us-east4:ac us-west1:ab us-west4:ac""",
    "RTXPRO6000": """asia-east1:a asia-northeast1:b asia-south1:c asia-south2:ac asia-southeast1:abc asia-southeast2:bc
        europe-north1:abc europe-west1:bc europe-west2:bc europe-west4:abc europe-west8:bc europe-west10:b
        me-central2:a southamerica-east1:ab us-central1:bcf us-east1:bd us-east4:bc us-east5:abc us-south1:ab
        us-west1:abc us-west3:a us-west4:abc""",
    "part of RTXPRO6000": "us-central1:b",
    "A100": """asia-northeast1:ac asia-northeast3:b asia-southeast1:ac europe-west4:ab me-west1:ac us-central1:abcf
        us-east1:b us-west1:b us-west3:b us-west4:b""",
    "a2-megagpu-16g": "asia-southeast1:c europe-west4:ab us-central1:abcf",
    "A100-80GB": "asia-southeast1:c europe-west4:a us-central1:ac us-east4:c us-east5:a",
    "H100": """asia-east1:c asia-northeast3:c asia-southeast1:bc australia-southeast2:b europe-west1:c europe-west3:c
        europe-west4:bc europe-west9:c us-central1:abc us-east4:abc us-east5:a us-west1:ab us-west4:a""",
    "a3-edgegpu-8g": "asia-northeast3:c asia-south1:c northamerica-northeast2:c",
    "H100-MEGA": """asia-northeast1:b asia-southeast1:bc australia-southeast1:c europe-west1:bc europe-west4:bc
        us-central1:abc us-east4:ab us-east5:a us-west1:ab us-west4:a""",
    "H200": """asia-south1:b asia-south2:c europe-west1:b europe-west4:a us-central1:b us-east4:b us-south1:b
        us-west1:c""",
    "B200": """asia-northeast1:b asia-southeast1:b europe-north1:bc europe-west1:b europe-west4:b us-central1:b
        us-east1:bd us-east4:b us-south1:b us-west2:c us-west3:bc""",
    "GB200": "europe-west4:b us-central1:ab us-east1:d us-east4:b",
    "GB300": "us-central1:b us-east4:ab us-east5:bc",
}
_NEWEST = "asia-southeast3:abc europe-north2:abc northamerica-south1:abc"
#: The zones that lack each family of CPU machines.
_WITHOUT_FAMILY = {
    "e2": "asia-southeast3:abc",
    "n2": _NEWEST,
    "n2d": _NEWEST,
    "t2d": f"{_NEWEST} asia-northeast3:abc europe-west10:b",
    "n1": f"""{_NEWEST} africa-south1:abc europe-southwest1:abc europe-west8:abc europe-west9:abc europe-west10:abc
        europe-west12:abc me-central1:abc me-central2:abc me-west1:a southamerica-west1:abc us-east5:abc
        us-south1:abc""",
    "n4": """asia-east2:b asia-northeast2:b europe-central2:b europe-west10:b europe-west12:ab me-central1:a
        me-central2:b me-west1:c northamerica-northeast1:c northamerica-northeast2:a us-south1:c""",
    "c3": """africa-south1:abc asia-east2:bc asia-northeast1:a asia-northeast2:b asia-northeast3:c asia-southeast2:bc
        asia-southeast3:abc australia-southeast2:c europe-central2:abc europe-north1:ac europe-north2:c
        europe-southwest1:abc europe-west6:abc europe-west8:abc europe-west10:bc europe-west12:abc me-central1:b
        northamerica-northeast1:c northamerica-northeast2:abc northamerica-south1:abc southamerica-west1:abc""",
}


def default_zone(region: str) -> str:
    return f"{region}-{_LETTERS.get(region, 'a')[0]}"


def zones(region: str) -> Sequence[str]:
    return [f"{region}-{letter}" for letter in _LETTERS.get(region, "abc")] if region in REGIONS else []


def zones_selling(machine: Machine, region: str) -> Sequence[str] | None:
    if region not in REGIONS:
        return None
    if generation := generation_of(machine.name):
        return [zone for zone in generation.zones if region_of(zone) == region]
    if gpu := machine.gpu:
        table = _WITH_GPU.get(machine.name) or _WITH_GPU.get(gpu.name if gpu.count >= 1 else f"part of {gpu.name}")
        return _listed(table, region) if table else None
    table = _WITHOUT_FAMILY.get(machine.family)
    return [zone for zone in zones(region) if zone not in _listed(table, region)] if table else None


@cache
def _listed(table: str, region: str) -> Sequence[str]:
    letters = dict(entry.split(":") for entry in table.split()).get(region, "")
    return [f"{region}-{letter}" for letter in letters]
