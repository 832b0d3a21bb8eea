"""Takes one node through the stages of a job, and records how it ended."""

import os
import time
import traceback
from pathlib import Path
from typing import Any, Callable, Dict, Optional

from lodger.node import jobs, mounts
from lodger.node.commands import Commands, StepError
from lodger.node.jobs import FAILED, SUCCEEDED, Result
from lodger.node.log import STAGE, WARNING, Log
from lodger.node.masking import Masker
from lodger.node.peers import Peers
from lodger.node.rclone import Bucket
from lodger.node.uploads import wait_for_uploads


class Supervisor:
    def __init__(self, folder: Path, work: Dict[str, Any], peers: Peers) -> None:
        self._folder, self._work, self._peers = folder, work, peers
        self._masker = Masker(work["secrets"])
        self._log = Log(folder, self._masker)
        self._commands = Commands(peers, self._log, self._masker, work["shell_files"])
        self._failure: Optional[Result] = None
        self._started = time.time()
        #: By folder, each with the time from which its uploads are this job's.
        self._mounts = {mount.folder: (mount, self._started) for mount in mounts.live_mounts()}

    def run(self) -> None:
        for stage in self._work["stages"]:
            self._log.say(stage["name"], STAGE)
            for step in stage["steps"]:
                if self._failure is None and not self._peers.interrupted:
                    self._attempt(step["title"], self._do, step, interrupt=stage["interrupts"])
            # Also after a failure: a checkpoint that was saved on the way out is the one that counts.
            for mount, since in self._mounts.values():
                self._attempt(f"uploads from {mount.target}", wait_for_uploads, mount, self._commands, since)
            self._peers.finish_stage()
            if self._peers.verdict:
                break
            for mount, _ in self._mounts.values():
                mount.control("vfs/forget")
        jobs.write_result(self._folder, self._failure or self._peers.verdict or Result(SUCCEEDED, 0))

    def _attempt(self, title: str, action: Callable[..., None], *arguments: Any, interrupt: bool = False) -> None:
        try:
            action(*arguments)
        except StepError as error:
            self._fail(title, str(error), error.exit_code, interrupt)
        except Exception as error:
            self._log.say(traceback.format_exc().rstrip())
            self._fail(title, str(error), None, interrupt)

    def _fail(self, title: str, cause: str, exit_code: Optional[int], interrupt: bool) -> None:
        reason = os.fsdecode(self._masker.mask(os.fsencode(f"{self._work['node']}: {title}: {cause}")))
        if self._failure is None and not self._peers.interrupted:
            self._failure = Result(FAILED, exit_code, reason)
            self._peers.stop(self._failure, interrupt=interrupt)
        elif title.startswith("uploads"):
            self._log.say(f"{title}: {cause}", WARNING)

    def _do(self, step: Dict[str, Any]) -> None:
        if "script" in step:
            self._commands.run_script(step["script"], step["inside"])
        elif "check" in step:
            Bucket(step["check"], self._commands).check()
        elif "copy" in step:
            mounts.copy(step["copy"], self._commands)
        else:
            mount = self._mount(step["mount"])
            self._mounts[mount.folder] = (mount, 0)

    def _mount(self, settings: Dict[str, Any]) -> mounts.Mount:
        for old in mounts.existing(settings):
            if mounts.is_current(old, settings):
                return old
            is_same_bucket = all(old.facts[key] == settings[key] for key in ("url", "writes"))
            if not is_same_bucket:
                wait_for_uploads(old, self._commands)
            if len(jobs.running()) == 1 and old.unmount():
                self._mounts.pop(old.folder, None)
            elif is_same_bucket:
                until = f", which ends at {old.facts['expires']}" if old.facts["expires"] else ""
                self._log.say(f"{old.target} is in use, so it keeps the sign-in of an earlier run{until}.", WARNING)
                return old
            else:
                raise StepError(
                    f"another job or a shell uses {old.facts['url']} there. End it, or choose another path."
                )
        return mounts.mount(settings, self._commands)
