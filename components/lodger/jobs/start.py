"""Copies a task's files to its nodes, and starts the job there."""

import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lodger.errors import LodgerError
from lodger.jobs.copies import Copy, Transfer, preparation
from lodger.jobs.fleet import Fleet
from lodger.jobs.records import Job, cancel_job
from lodger.jobs.ssh import NodeError
from lodger.jobs.steps import NodeWork, busy_stages
from lodger.jobs.waiting import Say
from lodger.model.record import NodeRecord
from lodger.node.host import FILE, FOLDER
from lodger.node.jobs import RUNNING, Result

_CONFLICTS_SHOWN = 5
_UNLINKED = (
    "{nodes} cannot reach {first} at {address}, so each runs the job alone. Its stages do not wait for the other "
    "nodes, and once nobody is attached, a failure there or elsewhere stops no other node. "
    "Let the nodes reach each other on every TCP port, as distributed work also needs."
)


def copy_files(fleet: Fleet, work: Sequence[NodeWork], say: Say, warn: Say) -> None:
    busy = [each for each in work if each.pool.copies]
    if not busy:
        return
    say(f"==> copy ({len(busy)} of {len(work)} nodes)")
    copies = dict.fromkeys(copy for each in busy for copy in each.pool.copies)
    transfers = {copy: Transfer.of(copy, fleet.client) for copy in copies}
    held_back = {copy.source / name for copy in copies for name in transfers[copy].keys}
    if keys := sorted(map(str, held_back - {copy.source for copy in copies})):
        say(f"Private SSH keys are not copied: {_some(keys)}. To send one, name the file under task.file_mounts.")
    _on_all(fleet, busy, partial(_copy_to, fleet, transfers, say, warn))


def _copy_to(fleet: Fleet, transfers: dict[Copy, Transfer], say: Say, warn: Say, work: NodeWork) -> None:
    node = work.node
    # Asked first, since even making a folder could write to a bucket.
    in_the_way = {copy: _in_the_way(fleet, node, transfers[copy], warn) for copy in work.pool.copies}
    prepared = fleet.ask(node, "prepare", None, script=preparation(work.pool.copies))
    if prepared["status"]:
        raise NodeError(f"file_mounts: {prepared['output'].strip().removeprefix('lodger: ')}")
    for line in prepared["output"].splitlines():
        say(f"{node.key} | {line}")
    # A copy into another's folder comes after it, and so wins.
    for copy, without in sorted(in_the_way.items(), key=lambda pair: pair[0].target):
        transfer = transfers[copy]
        for command in transfer.commands(fleet.client, node, without) if transfer.name not in without else ():
            if failure := fleet.run_local(command):
                raise NodeError(f"copy to {copy.target}: {failure}")
        if links := {name: to for name, to in transfer.links.items() if name not in without}:
            fleet.ask(node, "note_links", target=transfer.folder, links=links)


def _in_the_way(fleet: Fleet, node: NodeRecord, transfer: Transfer, warn: Say) -> list[str]:
    """What the copy must leave out on this node: the links and mounts that a task has put in a local path's place."""
    folder, kinds = transfer.folder, transfer.kinds
    found = fleet.ask(node, "in_the_way", target=folder, kinds=kinds, links=transfer.links)
    conflicts = [
        f"{name} is a {own} there and a {kinds[name]} here" for name, own in found.items() if own in (FILE, FOLDER)
    ]
    if conflicts:
        raise NodeError(
            f"the copy to {folder} would delete something: {'; '.join(conflicts[:_CONFLICTS_SHOWN])}. "
            "Move it away on the node, or list it under task.exclude."
        )
    for kind in set(found.values()):
        shown = _some([name for name, own in found.items() if own == kind])
        warn(f"{node.key}: not copied, because the node has a {kind} of that name in {folder}: {shown}")
    return list(found)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_CONFLICTS_SHOWN]) + (", ..." if len(names) > _CONFLICTS_SHOWN else "")


def start_job(fleet: Fleet, work: Sequence[NodeWork], task_id: str, task_digest: str, warn: Say) -> Job:
    first, *others = (each.node for each in work)
    token, address = secrets.token_hex(16) if others else "", first.private_ip
    (opened,) = _on_all(fleet, work[:1], lambda _: fleet.ask(first, "listen", address=address, token=token))

    def connect(each: NodeWork) -> Any:
        place = {"first": first.key, "address": address, "port": opened["port"]}
        return opened["port"] and fleet.ask(each.node, "connect", **place, token=token, name=each.node.key)

    reached = _on_all(fleet, work[1:], connect)
    if alone := [node.key for node, is_linked in zip(others, reached, strict=True) if not is_linked]:
        warn(_UNLINKED.format(nodes=", ".join(alone), first=first.key, address=address))
    stages = busy_stages(work)
    results = {each.node: Result(RUNNING) for each in work}
    job = Job(secrets.token_hex(3), opened["time"], len(work), not alone, stages, results, task_id, task_digest)

    def start(each: NodeWork) -> Any:
        return fleet.ask(each.node, "start", facts={**job.facts, "rank": each.rank}, work=each.as_json(stages))

    try:
        warnings = _on_all(fleet, work, start)
    except LodgerError:
        cancel_job(fleet.client, job)
        raise
    for warning in dict.fromkeys(warning for own in warnings for warning in own):
        warn(warning)
    return job


def _on_all(fleet: Fleet, work: Sequence[NodeWork], action: Callable[[NodeWork], Any]) -> list[Any]:
    """Lets every node finish, and then raises one error for all that failed."""
    failures: dict[int, str] = {}

    def attempt(each: NodeWork) -> Any:
        try:
            return action(each)
        except NodeError as error:
            failures[each.rank] = f"  - {each.node.key}: {error}"
            return None

    results = fleet.each(work, attempt)
    if failures:
        raise LodgerError("\n".join(["The job did not start:", *(failures[rank] for rank in sorted(failures))]))
    return results
