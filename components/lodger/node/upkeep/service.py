"""Brings the node into line with its settings every few seconds, and reports what stands in the way."""

import hashlib
import json
import os
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Dict, Iterator

from lodger.node.upkeep import setup, stopping
from lodger.node.upkeep.stopping import Stopper
from lodger.node.upkeep.system import Source

NAME = "lodger-upkeep"
#: These are the keys of the report's problems, besides one for each disk.
METADATA, KEYS, AUTO_STOP, DRIVERS = "metadata", "ssh.extra_keys", "auto_stop", "drivers"
#: systemd removes the folder when the service is stopped.
_STATE = Path("/run", NAME, "state.json")
_SECONDS_BETWEEN_PASSES = 10


def fingerprint(settings: str) -> str:
    """Tells the client whether a node has seen the last `pulumi up`."""
    return hashlib.sha256(settings.encode()).hexdigest()[:12] if settings else ""


class Service:
    def __init__(self, source: Source, state: Dict[str, Any]) -> None:
        self._source, self.state = source, state
        self._stopper = Stopper(source, state.setdefault("clocks", {}))
        self._problems: Dict[str, str] = {}

    def make_pass(self) -> None:
        self._problems = {}
        # While the server does not answer, the last settings hold.
        with self._duty(METADATA):
            text = self._source.settings()
            self.state.update(settings={**json.loads(text or "{}")}, fingerprint=fingerprint(text))
        with self._duty(DRIVERS):
            setup.hold_drivers()
        if "settings" in self.state:
            self._apply(self.state["settings"], self.state.setdefault("mounted", {}))
        for duty, problem in sorted(self._problems.items() - self.state.get("problems", {}).items()):
            print(f"{duty}: {problem}", flush=True)
        self.state["problems"] = self._problems

    def _apply(self, settings: Dict[str, Any], mounted: setup.Mounted) -> None:
        user, data, scratch = settings.get("user", ""), settings.get("disks", []), settings.get("scratch")
        with self._duty(KEYS):
            setup.keep_keys(user, settings.get("keys", ()))
        setup.release_others([*data, *filter(None, [scratch])], mounted)
        for disk in data:
            with self._duty(disk["name"]):
                setup.keep_data_disk(disk, user, mounted)
        if scratch:
            with self._duty(scratch["name"]):
                setup.keep_scratch(scratch, user, mounted)
        with self._duty(AUTO_STOP):
            self._stopper.keep(settings.get("stop", {}))

    @contextmanager
    def _duty(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # One duty's trouble must not keep the node from stopping.
            self._problems[name] = str(error)


def main(version: str, source: Source) -> None:
    source = source._replace(address=os.environ.get("LODGER_METADATA") or source.address)
    if sys.argv[1:] == ["wind-up"]:
        stopping.before_shutdown(source)
        return
    state: Dict[str, Any] = {}
    with suppress(OSError, ValueError):
        state = json.loads(_STATE.read_text())
    if sys.argv[1:] != ["serve"]:
        print(json.dumps({"version": version, **{key: state.get(key) for key in ("fingerprint", "problems")}}))
        return
    threading.Thread(target=stopping.watch_for_eviction, args=(source,), daemon=True).start()
    service = Service(source, state)
    while True:
        service.make_pass()
        _STATE.with_suffix(".new").write_text(json.dumps(service.state))
        _STATE.with_suffix(".new").replace(_STATE)
        time.sleep(_SECONDS_BETWEEN_PASSES)
