"""The GCP parts of SkyPilot's files."""

import re
from collections.abc import Sequence

from lodger.config.draft import Context, Section
from lodger.gcp import ids
from lodger.gcp.catalog import machines, tpus
from lodger.settings.layers import value_at

#: This `instance_type` stands for whichever host a TPU has.
ANY_TPU_HOST = "tpu-vm"


def is_machine(name: str) -> bool:
    return machines.unlisted(name) is not None


def is_region(name: str) -> bool:
    return bool(re.fullmatch(ids.REGION, name))


def read_config(section: Section, context: Context) -> None:
    section.copy("vpc_name", ("gcp", "network"))
    section.put("subnet_names", ("gcp", "subnet"), _first(section, "subnet_names", "subnet"))
    if section.flag("force_enable_external_ips"):
        section.put("force_enable_external_ips", ("public_ips",), "all")
    queue = section.section("managed_instance_group")
    if queue.data:
        section.draft.put(("gcp", "flex_start"), {}, queue.path)
        queue.copy("run_duration", ("gcp", "flex_start", "run_duration"))
        queue.skip("provision_timeout", "up does not wait: the request stays queued until it is granted or destroyed.")
    is_queued = bool(queue.data) or value_at(context.merged, ("gcp", "flex_start")) is not None
    _read_for_pools(section, context, is_queued=is_queued)


def _read_for_pools(section: Section, context: Context, *, is_queued: bool) -> None:
    pools = context.merged.get("pools")
    reservation = _first(section, "specific_reservations", "reservation")
    gvnic = section.flag("enable_gvnic")
    compact = section.word("placement_policy") == "compact"
    if not compact:
        section.skip("placement_policy", "compact is the only policy.")
    elif is_queued:
        section.skip("placement_policy", "it cannot go with managed_instance_group.")
    for pool in pools if isinstance(pools, dict) else ():
        section.put("enable_gvnic", ("pools", pool, "accelerated_networking"), gvnic)
        if compact and not is_queued:
            section.put("placement_policy", ("pools", pool, "close_placement"), True)
        if reservation and value_at(pools, (pool, "spot")) is True:
            section.note("specific_reservations", f"not used for pool {pool}, because spot nodes take no reservation.")
        else:
            section.put("specific_reservations", ("pools", pool, "reservation"), reservation)


def _first(section: Section, key: str, what: str) -> str | None:
    names = section.texts(key)
    if len(names) > 1:
        section.note(key, f"Lodger takes one {what}, so only {names[0]} is used.")
    return names[0] if names else None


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
