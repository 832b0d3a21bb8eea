"""SkyPilot's spellings of amounts, accelerators, ports, `autostop` and `remote_identity`, in Lodger's."""

import math
import re
from fnmatch import fnmatchcase

from lodger.config.draft import Section
from lodger.config.location import Context
from lodger.model import clouds
from lodger.model.catalog import GpuRequest
from lodger.settings.layers import value_at
from lodger.settings.models import cloud_named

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
    sold = [machine for machine in clouds.catalog(known).machines() if request.accepts(machine.gpu)]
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


_TARGET = ("auto_stop", "idle")
_DEFAULT_MINUTES = 5
_MINUTES_IN = {"": 1, "m": 1, "h": 60, "d": 1440, "w": 10080}


def read(resources: Section, *, is_tpu: bool) -> None:
    section, key = resources, "autostop"
    if isinstance(resources.raw(key), dict):
        section, key = resources.section(key), "idle_minutes"
        _note_the_rest(section, is_tpu=is_tpu)
        word = "true" if section.get(key) is None else str(section.get(key))
    else:
        word = str(resources.get(key) if resources.get(key) is not None else "false")
    word = word.strip().lower()
    amount = re.fullmatch(r"(\d{1,5}) ?([mhdw]?)", word)
    is_on = amount or word in ("true", "yes", "on")
    if is_on and is_tpu:
        resources.warn(
            "autostop",
            "not used, since a stopped TPU never starts again. It bills until you run lodger down. "
            "To end it at a set time, set gcp.flex_start.run_duration.",
        )
    elif is_on:
        minutes = int(amount[1]) * _MINUTES_IN[amount[2]] if amount else _DEFAULT_MINUTES
        resources.put("autostop", _TARGET, f"{max(minutes, 1)}m")
    elif word not in ("false", "no", "off", "-1"):
        section.error(key, "is not a time. Write minutes, like 10 or 1h, or false.")


def _note_the_rest(autostop: Section, *, is_tpu: bool) -> None:
    if is_tpu:
        autostop.skip(("down", "wait_for", "hook", "hook_timeout"), "nothing stops or deletes an idle TPU.")
        return
    if str(autostop.get("down")).lower() in ("true", "yes", "on"):
        autostop.note("down", "nodes stop, and their disks go on billing. To delete them, run pulumi destroy.")
    if autostop.get("wait_for") != "jobs_and_ssh":
        autostop.skip("wait_for", "a job or a login always keeps a node up. For a hard limit, set auto_stop.after.")
    autostop.skip(("hook", "hook_timeout"), "Lodger runs no command before a stop.")


_IDENTITY_MODES = ("local_credentials", "service_account", "no_upload")


def read_identity(section: Section, cluster: object, context: Context) -> None:
    identity = _identity_for(section, cluster)
    if identity and identity.lower() in _IDENTITY_MODES:
        _no_identity(section, context)
    elif identity:
        section.put("remote_identity", ("identity", "existing"), identity)


def _identity_for(section: Section, cluster: object) -> str | None:
    """A list maps patterns of cluster names to identities, and the first match counts."""
    if not isinstance(section.get("remote_identity"), list | dict):
        return (section.text("remote_identity") or "").strip()
    rules = [(pattern, each.text(pattern)) for each in section.sections("remote_identity") for pattern in each.data]
    name = str(cluster or "")
    identity = next((identity for pattern, identity in rules if fnmatchcase(name, pattern)), None)
    if not name:
        section.note("remote_identity", "only '*' can match a cluster with no name of its own. Pass --set name=NAME")
    elif identity is None:
        section.skip("remote_identity", f"no pattern matches the cluster's name, {name}.")
    return identity


def _no_identity(section: Section, context: Context) -> None:
    section.note("remote_identity", "nodes get no credentials, and no identity unless the `identity` setting asks.")
    if value_at(context.earlier, ("identity",)) == {"existing": value_at(context.earlier, ("identity", "existing"))}:
        section.draft.put(("identity",), None, section.at("remote_identity"))
