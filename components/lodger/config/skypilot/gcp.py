"""The parts of a SkyPilot task that only GCP has."""

import re
from collections.abc import Sequence

from lodger.config.draft import Section
from lodger.gcp import ids
from lodger.gcp.catalog import tpus

#: This `instance_type` stands for whichever host a TPU has.
ANY_TPU_HOST = "tpu-vm"


def is_region(name: str) -> bool:
    return bool(re.fullmatch(ids.REGION, name))


def first_sold_tpu(section: Section, key: str, names: Sequence[str]) -> str:
    """If none is sold, this returns the first, whose own check then says why."""
    chosen = next(filter(_is_sold, names), names[0])
    if len(names) > 1:
        section.note(key, f"only {chosen} is used. To fall back on other TPUs, list them under ordered.")
    return chosen


def _is_sold(name: str) -> bool:
    try:
        tpus.tpu_host(name, None)
    except ValueError:
        return False
    return True


def read_tpu_arguments(resources: Section, *, is_tpu: bool) -> None:
    if not is_tpu:
        resources.skip("accelerator_args", "it is for TPUs.")
        return
    arguments = resources.section("accelerator_args")
    arguments.skip("runtime_version", tpus.NO_RUNTIME_VERSION)
    arguments.skip("tpu_name", "the cluster's name and the pool's make a node's name.")
    if arguments.flag("tpu_vm") is False:
        arguments.error("tpu_vm", "is false, and Google has shut down TPU Nodes. Remove it to run on the TPU's hosts.")
    if arguments.flag("gcp_queued_resource"):
        arguments.skip("gcp_queued_resource", "a slice is always queued. To queue one host, set gcp.flex_start.")
