"""SkyPilot's `autostop`."""

import re

from lodger.config.formats.draft import Section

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
