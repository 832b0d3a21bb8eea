"""The node script, seen from the client: whether a node's settings are in effect, and what installs it."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lodger.errors import LodgerError
from lodger.jobs import Console
from lodger.jobs.fleet import Fleet
from lodger.jobs.health import Health, probe
from lodger.jobs.ssh import NodeError
from lodger.model import clouds, node_script
from lodger.model.record import NodeRecord
from lodger.node.upkeep.service import AUTO_STOP, KEYS, METADATA, fingerprint
from lodger.system.programs import Timeout

CANNOT_TELL = "this cannot be told until the node runs and answers."
_SECONDS_TO_MOUNT = 120


def unmet(health: Health) -> dict[str, str]:
    """Returns each of the node's settings that is not in effect, with the reason."""
    settings, report = _settings(health.node), health.script
    duties = [*_mounts(health.node), *(duty for duty, key in ((KEYS, "keys"), (AUTO_STOP, "stop")) if key in settings)]
    if report is None:
        return dict.fromkeys(duties, "the node lacks the node script.")
    if report["problems"] is None:
        return dict.fromkeys(duties, "the node script is not running.")
    problems = dict(report["problems"])
    cause = problems.pop(METADATA, None)
    if report["fingerprint"] == fingerprint(health.node.settings):
        return problems
    delay = f"the node cannot read its metadata: {cause}" if cause else "the node has not read its new settings yet."
    # A key that was revoked may still be there.
    return dict.fromkeys(duties or ([KEYS] if health.node.settings or report["fingerprint"] else []), delay)


def unmounted(health: Health) -> str | None:
    found = unmet(health)
    return "; ".join(f"{name}: {found[name]}" for name in _mounts(health.node) if name in found) or None


def not_armed(rule: str, node: NodeRecord, health: Health | None) -> str | None:
    """Says why a rule of `auto_stop` would not stop this node. A stopped node has no `health`."""
    if rule == "at" and node.is_scheduled:
        return None
    if rule not in _settings(node).get("stop", ()):
        return "pulumi up could not set it up. See lodger show, and the last pulumi up."
    if health is None or not health.answers:
        return CANNOT_TELL
    return unmet(health).get(AUTO_STOP)


def ready_scripts(
    fleet: Fleet, healths: Sequence[Health], timeout: Timeout, console: Console, *, is_wanted: bool
) -> None:
    """Installs, updates or turns off the script, which winds up the job if its node ends, and mounts its disks."""

    def ready(health: Health) -> Health:
        if failure := _set_up(fleet, health, console, is_wanted=is_wanted or bool(_settings(health.node))):
            console.warn(f"{health.node.key}: no node script: {failure} To go without it, set node_script: false.")
            return health
        deadline, told = time.monotonic() + _SECONDS_TO_MOUNT, None
        for pause in timeout.pauses(5):
            if not unmounted(health) or time.monotonic() > deadline or fleet.stopping.wait(pause):
                break
            health = replace(health, script=probe(fleet, health.node).script or health.script)
            if unmounted(health) not in (None, told):
                console.say(f"Waiting for {health.node.key}: {(told := unmounted(health))}")
        return health

    healths = fleet.each(healths, ready)
    if lines := [f"  - {health.node.key}: {problem}" for health in healths if (problem := unmounted(health))]:
        raise LodgerError("\n".join(["The job would write to the boot disk, because a disk is not ready:", *lines]))
    for health in healths:
        for setting, problem in ((health.script and health.script["problems"]) or {}).items():
            if setting in (KEYS, AUTO_STOP):
                console.warn(f"{health.node.key}: {setting} is not in effect: {problem}")


def _set_up(fleet: Fleet, health: Health, console: Console, *, is_wanted: bool) -> str | None:
    report = health.script
    is_running = report is not None and report["problems"] is not None
    if is_wanted and not (is_running and report and report["version"] == node_script.version()):
        console.say(f"{health.node.key} | lodger: installing the node script")
        script = node_script.installer(clouds.deployed(fleet.client.record.cloud).SETTINGS_SOURCE, at_boot=False)
    elif is_running and not is_wanted:
        console.say(f"{health.node.key} | lodger: turning off the node script")
        script = node_script.TURN_OFF
    else:
        return None
    try:
        done = fleet.ask(health.node, "prepare", script=f"sudo -n sh <<'END OF SCRIPT'\n{script}\nEND OF SCRIPT")
    except NodeError as error:
        return f"{error}."
    return f"{done['output'].strip().rstrip('.')}." if done["status"] else None


def _settings(node: NodeRecord) -> dict[str, Any]:
    return dict(json.loads(node.settings or "{}"))


def _mounts(node: NodeRecord) -> list[str]:
    return [each["name"] for each in node.mounts]
