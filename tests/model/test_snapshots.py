"""Each resource's inputs and options in a new stack. A difference may update or replace users' resources.

A file has the plain cluster in full, and for every other case the lines that it adds (+) and lacks (-).
"""

import json
import os
from pathlib import Path

import pytest

from lodger.config.target import Target
from lodger.model.deferred import evaluate
from lodger.planner.permissions import offline_blueprint
from lodger.settings.layers import merge
from support.blueprints import without_node_script
from support.common import ROOT, plan_of
from support.edits import BASES, EDITS, EXCEPTIONS, setting
from support.engine import EXAMPLES
from support.wire import VARIANTS

OPTIONS = ("replace_on_changes", "ignore_changes", "delete_before_replace", "protect", "retain_on_delete", "import_")


def leaves(path, value):
    if isinstance(value, dict | list) and value:
        for key, item in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
            yield from leaves(f"{path}.{key}", item)
    elif value is not None:
        yield f"{path} = {json.dumps(value)}"


def lines_of(plan):
    def known(value):
        return evaluate(value, lambda ref: ref.placeholder or f"<{ref.resource.key}.{ref.attribute}>")

    lines = []
    for each in offline_blueprint(plan).declarations:
        options = {name: getattr(each, name) or None for name in OPTIONS} | {"id": each.call.existing_id}
        options["depends_on"] = sorted(other.call.key for other in each.depends_on) or None
        lines += [f"{each.call.key} is a {each.call.resource_class}"]
        lines += [
            *leaves(each.call.key, known(without_node_script(each))),
            *leaves(f"{each.call.key}.opts", known(options)),
        ]
    return lines


def cases(cloud):
    base = BASES[cloud]
    for name in EXAMPLES:
        if (plan := Target(name).load(ROOT).plan).cloud == cloud:
            yield f"example {name}", plan
    for name, changes in {**VARIANTS[cloud], "protected": {"protect": True}}.items():
        yield f"variant {name}", plan_of(base, **changes)
    edits = {key: (setting(key, value), start) for key, (value, start) in EDITS[cloud].items()} | EXCEPTIONS[cloud]
    for name, (edit, start) in edits.items():
        if start:
            yield f"before the edit {name}", plan_of(base, **start)
        yield f"edit {name}", plan_of(merge(base, start), **edit)


@pytest.mark.parametrize("cloud", BASES)
def test_inputs_and_options_change_only_on_purpose(cloud):
    plain = lines_of(plan_of(BASES[cloud]))
    text = ["# plain", *plain]
    for title, plan in cases(cloud):
        lines = lines_of(plan)
        text += ["", f"# {title}", *(f"+ {line}" for line in lines if line not in plain)]
        # A resource that is gone takes one line, and a changed value none beside its new one.
        keys = {line.split()[0] for line in lines}
        lacking = (line.split()[0] for line in plain if line.split()[0] not in keys)
        text += [f"- {key}" for key in lacking if "." not in key or key.partition(".")[0] in keys]
    snapshot = Path(__file__).with_name("snapshots") / f"{cloud}.txt"
    now = "\n".join(text)
    if os.environ.get("LODGER_WRITE_SNAPSHOTS"):
        before = snapshot.read_text().strip() if snapshot.exists() else now
        changed = set(before.split("\n\n")) - set(now.split("\n\n"))
        assert not changed, "Only new cases are written. If these leave running nodes alone, delete the file."
        snapshot.write_text(now + "\n")
    assert text == snapshot.read_text().splitlines(), "For a new case alone: LODGER_WRITE_SNAPSHOTS=1"
