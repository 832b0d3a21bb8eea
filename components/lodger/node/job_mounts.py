"""Looks after mounts for jobs and logins: waits for uploads, restores mounts after a reboot, and renews them."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Set

from lodger.node import jobs, mounts, rclone, wind_up
from lodger.node.background import in_background, open_folder
from lodger.node.commands import Commands, StepError
from lodger.node.delivery import STILL_OPEN, Delivery, is_pending, name_of, pending_in
from lodger.node.log import WARNING, Masker
from lodger.node.mounts import Mount

_NAMES_SHOWN = 3
#: A job must be over this long before its SAS ends, so that its last uploads arrive.
_SECONDS_TO_UPLOAD = 15 * 60


def wait_for_uploads(mount: Mount, commands: Commands, since: float = 0) -> List[Path]:
    """Covers the files that were written after the time `since`. Returns those that a process still has open."""
    pending, delivery = pending_in(mount.folder, since), Delivery(mount.folder)
    if pending:
        commands.log.say(f"lodger: waiting for the upload of {_file_names(mount, pending)}")
    while pending:
        obstacle = delivery.push().obstacle
        if obstacle == STILL_OPEN:
            break
        if obstacle:
            commands.log.write(mount.log_tail())
            raise StepError(
                f"{_file_names(mount, pending)} did not reach {mount.facts['url']}: {obstacle}. "
                f"The only copy is in {mount.folder}/cache/vfs on the node."
            )
        commands.peers.wait(0.2)
        pending = [note for note in pending if is_pending(note)]
    return pending


def _file_names(mount: Mount, notes: List[Path]) -> str:
    names = ", ".join(str(name_of(note, mount.folder)) for note in notes[:_NAMES_SHOWN])
    return names + (f" and {len(notes) - _NAMES_SHOWN} more" if len(notes) > _NAMES_SHOWN else "")


class JobMounts:
    def __init__(self, job: Path, commands: Commands) -> None:
        self._job, self._commands, self._started = job, commands, time.time()
        self._by_folder = {mount.folder: mount for mount in mounts.live_mounts()}
        self._own: Set[Path] = set()

    @property
    def all(self) -> List[Mount]:
        return list(self._by_folder.values())

    def warn_of_others(self, own: List[Dict[str, Any]]) -> None:
        for mount in self.all:
            if mount.facts["writes"] and mount.target not in map(mounts.target_of, own):
                self._warn(
                    f"an earlier task left {mount.facts['url']} mounted at {mount.target}, so what this one writes or "
                    f"deletes there reaches the bucket. To end that, run on the node: fusermount -u {mount.target}"
                )

    def add(self, settings: Dict[str, Any]) -> None:
        with mounts.one_at_a_time():
            mount = self._mount(settings)
        self._by_folder[mount.folder] = mount
        self._own.add(mount.folder)
        mount.finish_renames()
        if mount.facts.get("sas"):
            in_background(self._end_before_the_sas, mount.folder)

    def deliver(self, mount: Mount, is_the_end: bool) -> None:
        """An older file in a mount that the task does not list is not this job's."""
        still_open = wait_for_uploads(mount, self._commands, 0 if mount.folder in self._own else self._started)
        if not still_open:
            return
        message = f"{_file_names(mount, still_open)} cannot be uploaded while a process has it open."
        is_this_jobs = len(jobs.running()) == 1 and any(is_pending(note, self._started) for note in still_open)
        if is_the_end and is_this_jobs:
            raise StepError(f"{message} End what the script starts in the background, or wait for it.")
        self._warn(message)

    def _mount(self, settings: Dict[str, Any]) -> Mount:
        old = next((mount for mount in mounts.live_mounts() if mount.target == mounts.target_of(settings)), None)
        if old is None:
            mounts.set_aside(settings, self._warn)
            return mounts.mount(settings, self._commands)
        if mounts.is_current(old, settings):
            self._renew(old, settings)
            return old
        is_same_bucket = all(old.facts[key] == settings[key] for key in ("url", "writes"))
        is_usable = is_same_bucket and old.can_list()
        if not is_same_bucket:
            wait_for_uploads(old, self._commands)
        # Another job loses nothing with a mount whose sign-in has ended.
        if (len(jobs.running()) == 1 or (is_same_bucket and not is_usable)) and old.unmount():
            self._by_folder.pop(old.folder, None)
            return mounts.mount(settings, self._commands)
        if not is_usable:
            cause = "whose sign-in no longer works" if is_same_bucket else f"of {old.facts['url']}"
            raise StepError(f"another job or a shell uses the mount there, {cause}. End it, or choose another path.")
        self._warn(
            f"{old.target} may be in use, so it stays as an earlier run mounted it, with that run's sign-in. "
            "To mount it anew, run again when no other job or shell uses the node."
        )
        return old

    def _renew(self, mount: Mount, settings: Dict[str, Any]) -> None:
        token, old, new = mounts.sas_url_of(settings)[1], mount.facts["sas"], settings["sas"]
        # Another job may count on the SAS that lasts longer.
        is_shorter = old and new and new["ends"] < old["ends"] and len(jobs.running()) > 1
        if token and not (is_shorter and mount.can_list()):
            mount.renew(token, new)

    def _end_before_the_sas(self, folder: Path) -> None:
        margin = self._commands.grace + _SECONDS_TO_UPLOAD
        while True:
            time.sleep(1)
            with suppress(OSError):
                sas = Mount(folder).facts["sas"]
                if sas and sas["ends"] - time.time() < min(margin, sas["seconds"] / 2):
                    wind_up.cancel(self._job, wind_up.SIGN_IN_EXPIRY)
                    return

    def _warn(self, message: str) -> None:
        self._commands.log.say(message, WARNING)


def tend() -> Dict[str, Any]:
    """Returns `warnings`, and under `with_sas` the facts of each mount whose SAS Lodger made."""
    warnings: List[str] = []
    ended = mounts.ended_mounts()
    if any(not mounts.is_locked(each.folder) or (each.folder / rclone.TO_RESTORE).exists() for each in ended):
        with mounts.one_at_a_time():
            for mount in mounts.ended_mounts():
                _restore(mount, warnings)
    live = [{**each.facts, "id": each.folder.name} for each in mounts.live_mounts()]
    return {"warnings": warnings, "with_sas": [facts for facts in live if "digest" in (facts.get("sas") or ())]}


def renew(mount_id: str, token: str, sas: Dict[str, Any]) -> None:
    with mounts.one_at_a_time():
        for mount in mounts.live_mounts():
            if mount.folder.name == mount_id:
                mount.renew(token, sas)


def _restore(mount: mounts.Mount, warnings: List[str]) -> None:
    file = mount.folder / rclone.TO_RESTORE
    if file.exists():
        try:
            settings = json.loads(file.read_text())
            mounts.set_aside(settings, warnings.append)
            mounts.start(settings, Masker()).finish_renames()
        except (OSError, ValueError, StepError) as error:
            # The next run tries again, and can tell more.
            with suppress(FileNotFoundError):
                file.unlink()
            warnings.append(f"{mount.facts['url']} could not be mounted again at {mount.target}: {error}")
    # An earlier release left its mount points open.
    if not mounts.is_locked(mount.folder) and not jobs.running() and not mounts.mount_holding(mount.target):
        with suppress(OSError), open_folder(mount.target) as descriptor:
            if not os.listdir(descriptor):  # noqa: PTH208
                mounts.lock_mount_point(mount.folder, descriptor)
