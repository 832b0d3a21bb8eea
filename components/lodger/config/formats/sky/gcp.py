"""The GCP parts of SkyPilot's files."""

import re

from lodger.config.formats.context import Context
from lodger.config.formats.draft import Section
from lodger.config.formats.sky.identity import read_identity
from lodger.gcp import ids, machines
from lodger.spec.layers import value_at


def is_machine(name: str) -> bool:
    return machines.unlisted(name) is not None


def is_region(name: str) -> bool:
    return bool(re.fullmatch(ids.REGION, name))


def read_workspace(workspace: Section) -> None:
    workspace.section("gcp").copy("project_id", ("gcp", "project"))


def read_config(section: Section, context: Context) -> None:
    section.copy("vpc_name", ("gcp", "network"))
    section.put("subnet_names", ("gcp", "subnet"), _first(section, "subnet_names", "subnet"))
    if section.flag("force_enable_external_ips"):
        section.put("force_enable_external_ips", ("public_ips",), "all")
    read_identity(section, context.merged.get("name"), context)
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
