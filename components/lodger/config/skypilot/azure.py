"""The Azure parts of SkyPilot's files."""

import re
import shlex
from typing import Any

from lodger.azure.catalog.machines import is_size_name
from lodger.config.draft import Context, Section
from lodger.settings.layers import merge, value_at
from lodger.settings.task import ACCOUNT


def is_machine(name: str) -> bool:
    return is_size_name(name)


def is_region(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z]+\d?", name))


def read_config(section: Section, context: Context) -> None:
    section.copy("resource_group_vm", ("azure", "resource_group"))
    if re.fullmatch(ACCOUNT, (section.text("storage_account") or "").strip()):
        section.copy("storage_account", ("buckets", "storage_account"))
    else:
        section.skip("storage_account", "it is not the name of a storage account.")
    if network := section.text("vpc_name"):
        settings = merge(merge(context.merged, section.draft.data), context.later)
        _check_subnet_named(section, network.strip(), settings)


def _check_subnet_named(section: Section, network: str, settings: dict[str, Any]) -> None:
    """SkyPilot takes the network's first subnet, whichever that is on the day."""
    subnet = value_at(settings, ("azure", "subnet"))
    if subnet is not None and "/" in str(subnet):
        if network.lower() not in str(subnet).lower().split("/"):
            section.skip("vpc_name", "azure.subnet names another network.")
        return
    group = "" if value_at(settings, ("azure", "resource_group")) else "GROUP/"
    setting = shlex.quote(f"azure.subnet={group}{network}/{subnet or 'SUBNET'}")
    section.error("vpc_name", f"names no subnet, and Lodger never picks one. Pass --set {setting}")
