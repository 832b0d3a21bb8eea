"""SkyPilot's spellings of amounts, accelerators and ports, in Lodger's."""

import math
import re

from lodger import clouds
from lodger.catalog.request import GpuRequest
from lodger.config.formats.draft import Section
from lodger.spec.models import cloud_named

_AMOUNT = re.compile(r"(?P<number>\d{1,12}(?:\.\d{1,9})?)\s*(?:(?P<unit>[kmgtp])(?:b|i|ib)?)?\s*(?P<suffix>[+x]?)")
_GB_IN = {"k": 1024**-2, "m": 1024**-1, "g": 1, "t": 1024, "p": 1024**2}


def _gigabytes(word: str) -> tuple[float, str] | None:
    parts = _AMOUNT.fullmatch(word)
    return (float(parts["number"]) * _GB_IN[parts["unit"] or "g"], parts["suffix"]) if parts else None


def memory_gb(section: Section) -> str | None:
    if (word := section.word("memory")) is None:
        return None
    if amount := _gigabytes(word):
        return f"{amount[0]:.6f}".rstrip("0").rstrip(".") + amount[1]
    section.error("memory", f"'{word}' is not an amount. Write 32, 32+, 32GB+, or 4x for 4 GB per vCPU.")
    return None


def disk_gb(section: Section) -> int | None:
    if (word := section.word("disk_size")) is None:
        return None
    amount = _gigabytes(word)
    if amount and not amount[1] and float(amount[0]).is_integer():
        return int(amount[0])
    section.error("disk_size", f"'{word}' is not a whole number of GB. Write 512, 512GB or 1TB.")
    return None


def ports(section: Section) -> list[int | str]:
    parts = [part.strip() for text in section.texts("ports") for part in text.split(",")]
    return [int(part) if re.fullmatch(r"[0-9]{1,5}", part) else part for part in parts if part]


def accelerators(section: Section, key: str, cloud: str | None) -> list[str]:
    """The alternatives, as `NAME[:COUNT]`."""
    value = section.get(key)
    if isinstance(value, dict) or (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        # YAML reads the set {L4:1, T4} as a map with no values.
        written = [
            f"{name}:{count}" if (count := each.text(name)) else name
            for each in section.sections(key)
            for name in each.data
        ]
    else:
        written = section.texts(key)
    return list(dict.fromkeys(_whole_unless_sold(section, key, text.strip(), cloud) for text in written))


def _whole_unless_sold(section: Section, key: str, text: str, cloud: str | None) -> str:
    """A SkyPilot job may ask for a share of a GPU, which takes a node with a whole one."""
    try:
        request = GpuRequest.parse(text)
    except ValueError:
        return text
    if request.count.is_integer() or (known := cloud_named(cloud)) is None:
        return text
    sold = [machine for machine in clouds.machines(known).machines() if request.accepts(machine.gpu)]
    # Deployed stacks got a whole GPU from such a file, and reading it otherwise would resize their nodes.
    unasked = [machine for machine in sold if "RTXPRO6000" in machine.name]
    if any(machine not in unasked or machine.name.lower() == section.word("instance_type") for machine in sold):
        return text
    whole = f"{text.rpartition(':')[0]}:{math.ceil(request.count)}"
    if sold:
        section.note(key, f"{text} becomes {whole}. For the share, set instance_type to {sold[0].name}.")
    else:
        section.note(key, f"{text} is not sold as a share, so it becomes {whole}.")
    return whole
