"""The settings that stop nodes by themselves."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator
from tzlocal.windows_tz import tz_win

from lodger.errors import near_miss
from lodger.spec.base import Change, Settings, setting
from lodger.spec.values import Duration, Line, seconds_in

#: Azure's schedules know only Windows's names. The same list serves both clouds, whatever this computer has.
WINDOWS_ZONES: dict[str, str] = tz_win
_BY_LOWER_CASE = {name.lower(): name for name in WINDOWS_ZONES}


def _a_minute_or_more(duration: int | str) -> int | str:
    if isinstance(duration, int):
        raise ValueError(f"needs a unit. Write {duration}m for minutes or {duration}h for hours.")
    if seconds_in(duration) < 60:
        raise ValueError(f"is {seconds_in(duration)} seconds, and the least is a minute. Write it like 30m or 72h.")
    return duration


def _time_of_day(value: object) -> str:
    found = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", value.strip()) if isinstance(value, str) else None
    if not found:
        raise ValueError(f"'{value}' is not a time of day. Write it like \"19:00\", from 00:00 to 23:59.")
    return f"{int(found[1]):02}:{found[2]}"


def _time_zone(written: str) -> str:
    if written.lower() not in _BY_LOWER_CASE:
        hint = near_miss(written, WINDOWS_ZONES) or " Write it like Europe/Paris or America/New_York."
        raise ValueError(f"'{written}' is not a time zone.{hint}")
    return _BY_LOWER_CASE[written.lower()]


Limit = Annotated[Duration, AfterValidator(_a_minute_or_more)]


class AutoStop(Settings):
    idle: Limit | None = setting(
        None, "Stop a node that has had no job, login, busy process or pending upload for this long.", Change.IN_PLACE
    )
    after: Limit | None = setting(None, "Stop a node this long after each start, even if it is busy.", Change.IN_PLACE)
    at: Annotated[str, BeforeValidator(_time_of_day)] | None = setting(
        None, 'Stop the nodes every day at this time, such as `"19:00"`, even if they are busy.', Change.IN_PLACE
    )
    time_zone: Annotated[Line, AfterValidator(_time_zone)] = setting(
        "UTC", "The time zone of `at`, such as `Europe/Paris`.", Change.IN_PLACE
    )

    @property
    def rules(self) -> dict[str, str]:
        """Each that is set, in words, by its key."""
        words = {
            "idle": f"when idle for {self.idle}",
            "after": f"{self.after} after each start",
            "at": f"daily at {self.at} {self.time_zone}",
        }
        return {key: text for key, text in words.items() if getattr(self, key)}
