"""What the Pulumi CLI makes of a YAML scalar. It reads YAML with Go's library, and hands the program JSON."""

import math
import re
from datetime import datetime
from decimal import Decimal
from typing import Any

import yaml

from lodger.config.yaml_reader import MAX_DIGITS, is_marked_as_text

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TIMESTAMP = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)"
    r"(?:(?P<between>[Tt]| +)(\d\d?):(\d\d?):(\d\d?)(?:[.,](?P<fraction>\d+))?(?P<zone>Z|[-+]\d\d:\d\d)?)?",
    re.ASCII,
)
#: Go's calendar repeats itself after so many years, and unlike Python's it has a year 0.
_CYCLE = 400


def pulumi_scalar(node: yaml.ScalarNode) -> Any:
    """In a stack file: 0123 is 83, 1.0 is 1, a date gains a time, and yes is text."""
    if is_marked_as_text(node):
        return node.value
    value = _plain(node.value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def project_scalar(node: yaml.ScalarNode) -> Any:
    """In Pulumi.yaml, where a timestamp comes out in another form."""
    if is_marked_as_text(node) or not (parts := _timestamp(node.value)):
        return pulumi_scalar(node)
    return "{}T{}{}".format(*parts)


def pulumi_key(node: yaml.ScalarNode) -> str:
    return str(node.value) if is_marked_as_text(node) else plain_key(node.value)


def plain_key(text: str) -> str:
    """A map's key without quotes is read like a value, and then printed by Go."""
    match value := _plain(text):
        case None:
            return "<nil>"
        case bool():
            return str(value).lower()
        case float():
            number = Decimal(repr(value)).normalize()
            digits = len(number.as_tuple().digits)
            return f"{number:f}" if -4 <= number.adjusted() < 6 else f"{value:.{digits - 1}e}"
        case _:
            return str(value)


def _plain(text: str) -> Any:
    if text.lower() in _WORDS and text in (text.lower(), text.upper(), text.capitalize()):
        return _WORDS[text.lower()]
    digits = text if text.startswith(("_", "._")) else text.replace("_", "")
    if len(digits) > MAX_DIGITS:
        return text
    if _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    if parts := _timestamp(text):
        day, time, zone = parts
        offset = zone.replace(":", "")
        return f"{day} {time} +0000 UTC" if zone == "Z" else f"{day} {time} {offset} {offset}"
    return text


def _timestamp(text: str) -> tuple[str, str, str] | None:
    """The day, the time and the zone. Go wants a zone after a T, and none after a space."""
    found = _TIMESTAMP.fullmatch(text)
    if not found or (found["between"] in ("T", "t")) != bool(found["zone"]):
        return None
    year, month, day, hour, minute, second = (int(each or 0) for each in found.group(1, 2, 3, 5, 6, 7))
    try:
        moment = datetime(year or _CYCLE, month, day, hour, minute, second)
    except ValueError:
        return None
    fraction = f".{(found['fraction'] or '')[:9]}".rstrip("0").rstrip(".")
    zone = "Z" if found["zone"] in (None, "+00:00", "-00:00") else found["zone"]
    return f"{year:04}-{moment:%m-%d}", f"{moment:%H:%M:%S}{fraction}", zone
