"""Winds up the node's work when the cloud evicts it, and when it shuts down."""

import json
import os
import time
from contextlib import suppress
from typing import Any, Dict, Optional

from lodger.node.upkeep import activity
from lodger.node.upkeep.metadata import Source
from lodger.node.upkeep.system import run
from lodger.node.wind_up import EVICTION, SECONDS_TO_WIND_UP, SHUTDOWN, WindUp

#: A notice comes 30 seconds ahead, at best.
_SECONDS_BETWEEN_LOOKS = 1
#: The first request for scheduled events takes up to two minutes.
_SECONDS_TO_SUBSCRIBE = 150
_SECONDS_TO_ANSWER_AT_SHUTDOWN = 1


class Notices:
    def __init__(self, source: Source, seconds_to_answer: int) -> None:
        self._source, self._seconds = source, seconds_to_answer
        self._can_be_evicted: Optional[bool] = None if source.priority_path else True

    def is_evicted(self) -> bool:
        """False also if the server gives no sound answer."""
        with suppress(Exception):
            if self._can_be_evicted is None:
                self._can_be_evicted = self._read(self._source.priority_path) == "Spot"
            # To ask for events makes the cloud hold back a restart, so only a node that needs them does.
            if self._can_be_evicted:
                answer = self._read(self._source.eviction_path)
                return answer == "TRUE" or (answer != "FALSE" and self._has_eviction(json.loads(answer)))
        return False

    def _has_eviction(self, document: Dict[str, Any]) -> bool:
        """Lodger's spot VMs are in no set, so every event is this node's own."""
        events = document["Events"]
        if any(each["EventType"] == "Preempt" for each in events):
            return True
        # A restart that the user asked for would wait 15 minutes for this. The shutdown winds up the work.
        held = [each for each in events if (each.get("EventSource"), each["EventStatus"]) == ("User", "Scheduled")]
        if held:
            approval = {"StartRequests": [{"EventId": each["EventId"]} for each in held]}
            self._source.read(self._source.eviction_path, self._seconds, json.dumps(approval).encode())
        return False

    def _read(self, path: str) -> str:
        return self._source.read(path, self._seconds).decode().strip()


def watch_for_eviction(source: Source) -> None:
    """Has a thread of its own, since a pass of the service can take minutes."""
    notices = Notices(source, _SECONDS_TO_SUBSCRIBE)
    while True:
        if notices.is_evicted():
            try:
                _wind_up(EVICTION)
            except Exception as error:  # The next look tries again.
                print(f"{EVICTION}: {error}", flush=True)
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def before_shutdown(source: Source) -> None:
    """systemd also calls it when the service is only restarted or turned off."""
    if run("systemctl", "is-system-running", also_fine=1).strip() == "stopping":
        # A cloud may begin the shutdown together with its notice.
        _wind_up(EVICTION if Notices(source, _SECONDS_TO_ANSWER_AT_SHUTDOWN).is_evicted() else SHUTDOWN)


def _wind_up(cause: str) -> None:
    wind_up, deadline = WindUp(), time.monotonic() + SECONDS_TO_WIND_UP
    progress = wind_up.step(activity.homes(), cause)
    if not progress.is_over:
        print(f"Winding up the jobs and uploads, because of the {cause}.", flush=True)
    while not progress.is_over and time.monotonic() < deadline:
        time.sleep(0.2)
        progress = wind_up.step(activity.homes(), cause)
    os.sync()
