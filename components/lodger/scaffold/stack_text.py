"""Writes a stack file's YAML so that Pulumi reads every value back as it was."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from lodger.config.stack_file import split_first

_PLAIN_START = re.compile(r"[A-Za-z/]")
_TEXT_TAG = "tag:yaml.org,2002:str"
_NO_WRAPPING = 1_000_000
_OPTIONS: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": _NO_WRAPPING}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        # Indents lists as Pulumi does, so that its first write makes a small diff.
        super().increase_indent(flow, False)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML quotes only what it would misread itself, and Pulumi also takes 1e3 and 0o17 for numbers.
        style = None if _PLAIN_START.match(data) and data.isprintable() else '"'
        is_script = "\n" in data and data[0].isalnum() and data.replace("\n", "").isprintable()
        return self.represent_scalar(_TEXT_TAG, data, "|" if is_script else style)


_Dumper.add_representer(str, _Dumper.represent_str)


def stack_text(config: Mapping[str, Any], before: str = "") -> str:
    """A stack file with `config`. All else in `before`, such as its salt and the providers' settings, stays."""
    root = yaml.compose(as_yaml({"config": dict(config)}), Loader=yaml.SafeLoader)
    assert root is not None
    own = root.value[0][1]
    first, rest = split_first(before)
    old = yaml.compose(first, Loader=yaml.SafeLoader)
    for key, value in old.value if isinstance(old, yaml.MappingNode) else ():
        if key.value != "config":
            root.value.insert(-1, (key, value))
        elif isinstance(value, yaml.MappingNode):
            own.value += [entry for entry in value.value if entry[0].value not in config]
    own.value = [(key, value) for key, value in own.value if config.get(key.value, "kept") is not None]
    return str(yaml.serialize(root, Dumper=_Dumper, allow_unicode=True, width=_NO_WRAPPING)) + rest


def one_line(value: Any) -> str:
    """A value as it may stand after a key, in a block or between braces."""
    return str(yaml.dump([value], Dumper=_Dumper, default_flow_style=True, **_OPTIONS)).strip()[1:-1]


def as_yaml(data: Mapping[str, Any]) -> str:
    return str(yaml.dump(data, Dumper=_Dumper, **_OPTIONS))
