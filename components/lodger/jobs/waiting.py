"""Waits until a cluster can take a task, and gives up at once where waiting cannot help."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from lodger.errors import LodgerError
from lodger.jobs import Console, NodeError
from lodger.jobs.health import Health, mount_problem, probe, script_settings
from lodger.jobs.ssh import Fleet
from lodger.model import clouds, node_script
from lodger.model.live import FAILED, GONE, STOPPED, RequestState, stopped_for_good
from lodger.model.record import ClusterRecord, NodeRecord
from lodger.node.upkeep.service import AUTO_STOP, KEYS
from lodger.stack import state
from lodger.system.programs import Timeout

#: A new node refuses every key until its guest agent has written them.
_SECONDS_FOR_KEYS = 180
_SECONDS_TO_MOUNT = 120


def wait_for_grants(record: ClusterRecord, pools: Collection[str], timeout: Timeout, console: Console) -> ClusterRecord:
    """Returns the record with the nodes of its queued pools. It waits only for those among `pools`."""
    if not record.queued_pools:
        return record
    pauses, told = timeout.pauses(60), ""
    found = state.survey(record)
    while awaited := [pool for pool in found.requests if pool in pools]:
        reasons = " ".join(found.requests[pool].explanation for pool in awaited)
        if {found.requests[pool].state for pool in awaited} != {RequestState.QUEUED}:
            raise LodgerError(reasons)
        if (pause := next(pauses, None)) is None:
            raise LodgerError(f"{reasons} To wait longer, raise --wait.")
        if reasons != told:
            console.say(f"{(told := reasons)} Waiting.")
        time.sleep(pause)
        found = state.survey(record)
    for pool in record.queued_pools:
        left = sum(node.pool == pool.pool for node in found.record.nodes)
        if pool.pool in pools and left < pool.count:
            console.warn(f"the {pool.title} has only {left} of its {pool.count} nodes.")
    return found.record


def wait_for_nodes(
    fleet: Fleet,
    nodes: Sequence[NodeRecord],
    stack: str,
    driverless: Collection[str],
    timeout: Timeout,
    console: Console,
) -> list[Health]:
    """`driverless` names the pools whose GPUs need not show, because the task installs their driver."""

    def problem(health: Health) -> str | None:
        # No driver is involved in counting a TPU's chips, so waiting would not bring more.
        return health.problem(needs_gpus=health.node.pool not in driverless and not health.node.tpu)

    def wait(health: Health) -> Health:
        told, refused_since = None, None
        for pause in timeout.pauses(10):
            is_refused = "Permission denied" in (health.error or "")
            refused_since = (refused_since or time.monotonic()) if is_refused else None
            is_locked_out = refused_since and time.monotonic() - refused_since > _SECONDS_FOR_KEYS
            if problem(health) is None or health.is_permanent or is_locked_out:
                break
            if problem(health) != told:
                console.say(f"Waiting for {health.node.key}, which {(told := problem(health))}")
            if fleet.stopping.wait(pause):
                break
            health = probe(fleet, health.node)
        return health

    healths = fleet.each(nodes, lambda node: probe(fleet, node))
    if unreachable := [health.node for health in healths if not health.answers]:
        _check_unreachable_nodes(fleet.client.record, unreachable, stack)
    if not any(health.is_permanent for health in healths):
        healths = fleet.each(healths, wait)
    if unready := [health for health in healths if problem(health)]:
        lines = [f"  - {health.node.key} {problem(health)}" for health in unready]
        raise LodgerError("\n".join(["Not all nodes are ready:", *lines, _advice(unready[0], stack)]))
    for health in healths:
        if health.boot == "error":
            console.warn(f"cloud-init failed on {health.node.key}. See /var/log/cloud-init-output.log there.")
        if health.node.tpu and (lack := health.problem()):
            console.warn(f"{health.node.key} {lack}, so the task may fail.")
    return healths


def _check_unreachable_nodes(record: ClusterRecord, unreachable: list[NodeRecord], stack: str) -> None:
    try:
        found = state.survey(record)
    except LodgerError:
        # The cloud's word only saves time, so its client and the rights to read are optional.
        return
    moved = found.moved_since(record)
    for node in unreachable:
        if found.power[node.name] == GONE:
            raise LodgerError(f"{node.key} no longer exists. Run: pulumi up --refresh --stack {stack}")
        if found.power[node.name] == STOPPED:
            raise LodgerError(
                stopped_for_good(node) if node.tpu else f"{node.key} is stopped. Run: lodger start {stack}"
            )
        if found.power[node.name] == FAILED:
            raise LodgerError(f"{node.key} has failed in the cloud. To learn more, run: lodger status {stack}")
        if node in moved:
            raise LodgerError(f"{node.key} has a new address. Run: lodger start {stack}")


def _advice(health: Health, stack: str) -> str:
    if "bad permissions" in (health.error or ""):
        return "ssh takes no private key that others can read. Run chmod 600 on it."
    if health.is_permanent:
        return f"Waiting would not help. To look into it: lodger ssh {stack} {health.node.key}"
    if not health.answers:
        return (
            f"Check ssh.allow_from and your key with: lodger ssh {stack} {health.node.key}\n"
            "Unlike `run`, it can ask for a passphrase or about a jump host's key."
        )
    if health.boot == "running":
        return "To wait longer, raise --wait."
    return f"If the task itself installs the driver, pass --set pools.{health.node.pool}.gpu_driver=none"


def prepare_node_scripts(
    fleet: Fleet, healths: Sequence[Health], timeout: Timeout, console: Console, *, is_wanted: bool
) -> None:
    """Installs, updates or turns off the script, which winds up the job if its node ends, and mounts its disks."""

    def ready(health: Health) -> Health:
        if failure := _set_up_script(fleet, health, console, is_wanted=is_wanted or bool(script_settings(health.node))):
            console.warn(f"{health.node.key}: no node script: {failure} To go without it, set node_script: false.")
            return health
        deadline, told = time.monotonic() + _SECONDS_TO_MOUNT, None
        for pause in timeout.pauses(5):
            if not mount_problem(health) or time.monotonic() > deadline or fleet.stopping.wait(pause):
                break
            health = replace(health, script=probe(fleet, health.node).script or health.script)
            if mount_problem(health) not in (None, told):
                console.say(f"Waiting for {health.node.key}: {(told := mount_problem(health))}")
        return health

    healths = fleet.each(healths, ready)
    if lines := [f"  - {health.node.key}: {problem}" for health in healths if (problem := mount_problem(health))]:
        raise LodgerError("\n".join(["The job would write to the boot disk, because a disk is not ready:", *lines]))
    for health in healths:
        for setting, problem in ((health.script and health.script["problems"]) or {}).items():
            if setting in (KEYS, AUTO_STOP):
                console.warn(f"{health.node.key}: {setting} is not in effect: {problem}")


def _set_up_script(fleet: Fleet, health: Health, console: Console, *, is_wanted: bool) -> str | None:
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
