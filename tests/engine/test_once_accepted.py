"""Mistakes that an earlier release let through stop a new stack, and leave a running one as it is."""

import json
import shutil
from pathlib import Path

import pytest

from support.common import AZURE, KEY, OTHER_KEY
from support.engine import Stack, writes

RELEASED = Path(__file__).with_name("released")
FOLDED = f"{KEY} me@laptop {OTHER_KEY} you@laptop"


@pytest.mark.parametrize("name", ["azure-own-group", "gcp"])
@pytest.mark.engine
def test_a_released_stack_that_got_only_the_first_key_is_warned_and_unchanged(tmp_path, name):
    (root := tmp_path / "project").mkdir()
    shutil.copy(RELEASED / name / "Pulumi.yaml", root)
    (root / "__main__.py").write_text("from lodger.program import main\n\nmain()\n")
    (root / "stacks").mkdir()
    (tmp_path / "two.pub").write_text(FOLDED)
    (root / "two.pub").symlink_to(tmp_path / "two.pub")
    text = (RELEASED / name / "Pulumi.dev.yaml").read_text()
    (root / "stacks" / "Pulumi.dev.yaml").write_text(text.replace(KEY, "two.pub"))
    stack = Stack(root, roles=["Owner"])
    stack.sandbox.folder.mkdir(parents=True)
    shutil.copy(RELEASED / name / "cloud.json", stack.sandbox.folder)
    stack.pulumi("stack", "import", "--file", str(RELEASED / name / "state.json"))

    outcome = stack.up()
    assert not writes(outcome)
    assert "holds several keys on one line" in outcome.stdout
    assert "leads out of the project" in outcome.stdout


def test_a_new_stack_is_refused_until_it_is_mended(stack):
    stack.configure(AZURE, ssh={"public_key": FOLDED, "jump_host": "gate:99999"})
    # Twice, since the first failure leaves the component in the state.
    for _ in range(2):
        outcome = stack.up(ok=False)
        assert "2 problems to fix" in outcome.stdout
        assert not writes(outcome)

    (stack.root / "team.pub").write_text(f"{KEY}\n{OTHER_KEY}\n")
    stack.configure(AZURE, ssh={"public_key": "team.pub"}).up()
    [vm] = stack.records("VirtualMachine")
    assert {each["keyData"] for each in vm.inputs["osProfile"]["linuxConfiguration"]["ssh"]["publicKeys"]} == {
        KEY,
        OTHER_KEY,
    }


@pytest.mark.engine
def test_too_many_files_stop_a_new_stack_and_not_a_running_one(stack):
    def list_files(count):
        config = {"lodger:cluster": AZURE, "lodger:from": ["cloud.yaml"] * count}
        stack.project.stack_path("dev").write_text(json.dumps({"config": config}))

    (stack.root / "cloud.yaml").write_text("cloud: azure\n")
    list_files(101)
    assert "more than 100 files" in stack.up(ok=False).stdout
    list_files(100)
    assert "more than 100 files" not in stack.up().stdout
    list_files(101)
    outcome = stack.up()
    assert "more than 100 files" in outcome.stdout
    assert not writes(outcome)


@pytest.mark.engine
def test_a_key_without_a_value_reaches_the_program(stack):
    stack.configure(AZURE).up()
    config = {"lodger:cluster": {**AZURE, "auto_stop": {"idle:30m": None}}}
    stack.project.stack_path("dev").write_text(json.dumps({"config": config}))
    outcome = stack.up()
    assert "Put a space after the colon" in outcome.stdout
    assert not writes(outcome)
