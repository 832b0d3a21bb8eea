"""The contents of the mock clouds, how two versions of a resource differ, and the log of calls."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from lodger.errors import LodgerError

Properties = dict[str, Any]


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Literal["ADD", "DELETE", "UPDATE"]]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            escaped = key.replace('"', r"\"")
            step = f".{key}" if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else f'["{escaped}"]'
            yield from differences(old.get(key), new.get(key), f"{path}{step}".removeprefix("."))
    elif isinstance(old, list) and isinstance(new, list):
        for index, (before, after) in enumerate(zip_longest(old, new)):
            yield from differences(before, after, f"{path}[{index}]")
    else:
        yield path, "ADD" if old is None else "DELETE" if new is None else "UPDATE"


def touches(path: str, fields: Iterable[str]) -> bool:
    """Tells whether `path` is one of `fields`, lies in one, or holds one. Fields have no list indices."""
    plain = re.sub(r"\[\d+\]", "", path).replace('["', ".") + "."
    return any(plain.startswith(f"{field}.") or f"{field}.".startswith(plain) for field in fields)


def is_ignored(path: str, ignored: Iterable[str]) -> bool:
    """Tells whether `path` is one of the paths of `ignore_changes`, or lies in one."""

    def steps(text: str) -> list[str]:
        return [quoted or plain for quoted, plain in re.findall(r'\["((?:[^"\\]|\\.)*)"\]|([^.\[\]]+)', text)]

    own = steps(path)
    return any(
        len(pattern) <= len(own) and all(step in ("*", other) for step, other in zip(pattern, own, strict=False))
        for pattern in map(steps, ignored)
    )


def changed_paths(old: Any, new: Any, *fields: str) -> list[str]:
    return [path for path, _ in differences(old, new) if touches(path, fields)]


def patch(value: Any, before: Any, now: Any) -> Any:
    """Returns `value` with each change between `before` and `now`."""
    if before == now:
        return value
    if all(isinstance(each, dict) for each in (value, before, now)):
        patched = {key: patch(value.get(key), before.get(key), now.get(key)) for key in value | now}
        return {key: item for key, item in patched.items() if item is not None}
    if all(isinstance(each, list) for each in (value, before, now)):
        common = [patch(*items) for items in zip(value, before, now, strict=False)]
        return common + now[len(common) :]
    return now


def dig(value: Any, path: str) -> Any:
    """Returns the value at a dotted path, through the first item of any list, or None if it is absent."""
    for key in path.split("."):
        value = value[0] if isinstance(value, list) and value else value
        value = value.get(key) if isinstance(value, dict) else None
    return value


def texts_at(value: Any, path: str) -> list[str]:
    """Returns each text at a dotted path, through every item of any list."""
    if isinstance(value, list):
        return [text for item in value for text in texts_at(item, path)]
    if not path:
        return [value] if value and isinstance(value, str) else []
    key, _, rest = path.partition(".")
    return texts_at(value.get(key), rest) if isinstance(value, dict) else []


@dataclass
class Record:
    id: str
    #: This is Pulumi's type token, or a word for what has none.
    type: str
    inputs: Properties = field(default_factory=dict)
    #: The cloud adds these to the inputs.
    state: Properties = field(default_factory=dict)
    #: The record with this key takes this one along when it is deleted.
    parent: str | None = None
    #: The records with these keys cannot be deleted while this one exists.
    uses: list[str] = field(default_factory=list)
    #: It was there before any stack was.
    foreign: bool = False
    #: A stack made it, outside any cluster.
    is_unchecked: bool = False

    @property
    def key(self) -> str:
        return self.id.lower()

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]


@dataclass
class Call:
    verb: Literal["create", "read", "update", "delete", "invoke", "http", "client"]
    type: str
    id: str
    inputs: Properties = field(default_factory=dict)
    #: The cloud checked these permissions, each at its scope.
    checked: list[tuple[str, str]] = field(default_factory=list)
    refused: str | None = None

    @property
    def is_write(self) -> bool:
        return self.verb in ("create", "update", "delete")


@dataclass
class Store:
    records: dict[str, Record] = field(default_factory=dict)
    #: This counter makes every address and unique id a new one.
    serial: int = 0
    #: These calls came since the store was loaded.
    calls: list[Call] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> "Store":
        try:
            saved = json.loads((folder / "cloud.json").read_text())
            records = [Record(**fields) for fields in saved["records"]]
            return cls({record.key: record for record in records}, saved["serial"])
        except FileNotFoundError:
            return cls()
        except (ValueError, KeyError, TypeError):
            raise LodgerError(f"{folder} is damaged. Start afresh with: lodger sandbox --reset") from None

    def save(self, folder: Path) -> None:
        draft = folder / "cloud.json.new"
        draft.write_text(json.dumps({"serial": self.serial, "records": [vars(each) for each in self.records.values()]}))
        draft.replace(folder / "cloud.json")
        with (folder / "calls.jsonl").open("a") as log:
            log.writelines(json.dumps(vars(call)) + "\n" for call in self.calls)

    def get(self, id_: str) -> Record | None:
        return self.records.get(id_.lower())

    def put(self, record: Record) -> Record:
        self.records[record.key] = record
        return record

    def children(self, record: Record) -> list[Record]:
        return [each for each in self.records.values() if each.parent == record.key]

    def family(self, record: Record) -> list[Record]:
        """Returns the record and all that goes with it."""
        return [record, *(member for child in self.children(record) for member in self.family(child))]

    def remove(self, record: Record) -> None:
        for member in self.family(record):
            del self.records[member.key]

    def user_of(self, id_: str, *, other_than: str = "") -> Record | None:
        key, skipped = id_.lower(), other_than.lower()
        return next((each for each in self.records.values() if key in each.uses and each.key != skipped), None)

    def users_of_family(self, record: Record) -> list[Record]:
        """Returns the other records that keep the record, or what goes with it, from being deleted."""
        family = {member.key for member in self.family(record)}
        return [each for each in self.records.values() if each.key not in family and family.intersection(each.uses)]

    def under(self, id_: str) -> list[Record]:
        """Returns the records whose ids lie below this one."""
        start = f"{id_.lower()}/"
        return [each for key, each in self.records.items() if key.startswith(start)]

    def of_type(self, type_: str) -> list[Record]:
        return [each for each in self.records.values() if each.type == type_]

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def new_address(self, *, public: bool) -> str:
        # Public ones come from the range that is set aside for tests and never routed.
        high, low = divmod(self.next_serial(), 250)
        return f"{'198.18' if public else '10.42'}.{high % 256}.{low + 4}"

    def new_guid(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, str(self.next_serial())))

    def contents(self) -> dict[str, Properties]:
        return {key: asdict(record) for key, record in self.records.items()}


def read_log(folder: Path) -> list[Call]:
    log = folder / "calls.jsonl"
    return [Call(**json.loads(line)) for line in log.read_text().splitlines()] if log.exists() else []
