"""Stops the node when it is idle or its time has come, and winds up its work at an eviction or a shutdown."""

import json
import os
import time
import urllib.error
from contextlib import suppress
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Dict, Optional

from lodger.node.upkeep import activity
from lodger.node.upkeep.activity import Load
from lodger.node.upkeep.system import Source, UnmetError, call, run
from lodger.node.wind_up import AUTO_STOP, EVICTION, SECONDS_TO_WIND_UP, SHUTDOWN, WindUp

#: A notice comes 30 seconds ahead, at best.
_SECONDS_BETWEEN_LOOKS = 1
#: The first request for scheduled events takes up to two minutes.
_SECONDS_TO_SUBSCRIBE = 150
_SECONDS_TO_ANSWER_AT_SHUTDOWN = 1
_SECONDS_BETWEEN_CHECKS = 60


class Notices:
    def __init__(self, source: Source, seconds_to_answer: int) -> None:
        self._source, self._seconds = source, seconds_to_answer
        self._can_be_evicted: Optional[bool] = None if source.priority_path else True

    def is_evicted(self) -> bool:
        """Returns False also if the server gives no sound answer."""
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
    """Runs in a thread of its own, since a pass of the service can take minutes."""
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


class Stopper:
    """`clocks` outlives a restart of the service, but not a reboot."""

    def __init__(self, source: Source, clocks: Dict[str, Any]) -> None:
        self._source, self._clocks = source, clocks
        self._checked_at: Optional[float] = None
        self._obstacle: Optional[str] = None
        self._load, self._wind_up = Load(), WindUp()

    def keep(self, rules: Dict[str, Any]) -> None:
        # The cloud carries out a `schedule`. It has a key of its own, since an earlier script would power off for `at`.
        daily = rules.get("schedule", rules)
        lacks_zone = "at" in daily and not _is_known(daily["time_zone"])
        if "schedule" in rules and not lacks_zone:
            self._wind_up_before(daily)
        limit, is_idle = self._limit_reached({**rules, "at": None} if lacks_zone else rules), self._is_idle(rules)
        api = rules.get("api")
        obstacle = self._obstacle_to(api) if api else None
        # A job is not cancelled for a stop that cannot happen.
        if limit and not obstacle:
            if self._has_wound_up():
                self._stop(api, limit)
        else:
            self._clocks.pop("winding_up", None)
            if is_idle and not obstacle:
                self._stop(api, "idle")
        if obstacle:
            raise UnmetError(obstacle)
        if lacks_zone:
            raise UnmetError(f"this node does not know the time zone {daily['time_zone']}. Install tzdata.")

    def _since(self, clock: str) -> float:
        now = time.monotonic()
        return float(now - self._clocks.setdefault(clock, now))

    def _is_idle(self, rules: Dict[str, Any]) -> bool:
        if "idle" not in rules:
            self._clocks.pop("idle", None)
            return False
        started = activity.last_job_start()
        if self._load.has_work() or activity.busy_with() or started != self._clocks.get("last_job"):
            self._clocks.update(idle=time.monotonic(), last_job=started)
        return bool(self._since("idle") >= rules["idle"])

    def _limit_reached(self, rules: Dict[str, Any]) -> Optional[str]:
        """Each limit counts from when the node first saw it, so that adding one never ends a job at once."""
        clocks, daily = self._clocks, [rules.get("at"), rules.get("time_zone")]
        if "after" not in rules:
            clocks.pop("after", None)
        elif self._since("after") >= rules["after"]:
            return "after"
        if clocks.get("daily") != daily:
            clocks.update(at=next_time(rules["at"], rules["time_zone"], time.time()) if daily[0] else None, daily=daily)
        return "at" if clocks["at"] and time.time() >= clocks["at"] else None

    def _wind_up_before(self, schedule: Dict[str, str]) -> None:
        now = time.time()
        if next_time(schedule["at"], schedule["time_zone"], now) - now <= SECONDS_TO_WIND_UP:
            self._wind_up.step(activity.homes(), AUTO_STOP)

    def _has_wound_up(self) -> bool:
        """A bucket that refuses a file gets all the time that there is, since nobody is there to be asked."""
        if self._since("winding_up") >= SECONDS_TO_WIND_UP:
            return True
        left = self._wind_up.step(activity.homes(), AUTO_STOP)
        return not left.jobs and not any(each["is_mounted"] for each in left.uploads)

    def _token(self, api: Dict[str, str]) -> str:
        return str(json.loads(self._source.read(api["token"]))["access_token"])

    def _obstacle_to(self, api: Dict[str, str]) -> Optional[str]:
        now = time.monotonic()
        if self._checked_at is None or now - self._checked_at >= _SECONDS_BETWEEN_CHECKS:
            self._checked_at, self._obstacle = now, self._ask_for_rights(api)
        return self._obstacle

    def _ask_for_rights(self, api: Dict[str, str]) -> Optional[str]:
        def lists_it(patterns: Any) -> bool:
            return any(fnmatchcase(api["action"].lower(), each.lower()) for each in patterns or ())

        try:
            token = self._token(api)
        except OSError as error:
            return f"the node gets no token for its identity ({error})."
        try:
            entries = json.loads(call(api["rights"], token))["value"]
        except OSError as error:
            if not isinstance(error, urllib.error.HTTPError) or error.code != 403:
                return f"the node cannot reach the cloud's API ({error})."
            entries = []
        if any(lists_it(each.get("actions")) and not lists_it(each.get("notActions")) for each in entries):
            return None
        return "its identity may not stop it. Have an administrator run the stack's admin_commands."

    def _stop(self, api: Optional[Dict[str, str]], rule: str) -> None:
        print(f"Stopping, because of auto_stop.{rule}.", flush=True)
        if api is None:
            run("systemctl", "poweroff")
        else:
            # Never a power-off instead: that node would still bill.
            os.sync()
            call(api["stop"], self._token(api), b"")


def _is_known(zone: str) -> bool:
    return zone == "UTC" or Path("/usr/share/zoneinfo", zone).is_file()


def next_time(at: str, zone: str, now: float) -> float:
    """Returns when the zone's clocks next show `at`."""
    os.environ["TZ"] = zone
    time.tzset()
    hour, minute = map(int, at.split(":"))
    today = datetime.fromtimestamp(now).replace(hour=hour, minute=minute, second=0, microsecond=0)
    return next(moment for moment in (today.timestamp(), (today + timedelta(days=1)).timestamp()) if moment > now)
