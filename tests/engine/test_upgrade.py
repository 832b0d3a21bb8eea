"""Stacks that the release at commit a164e55 made, met by today's code.

Each folder in `released/` holds what that release's `lodger init` wrote, and the Pulumi state and the sandbox's cloud
after its `pulumi up`. Only the state's `sourcePosition` fields were dropped. Never write these files again.
"""

import json
import shutil
from pathlib import Path

import pytest

from support.engine import Stack, writes

RELEASED = Path(__file__).with_name("released")
NODES = {
    "azure-own-group": ["head-0", "gpu-0"],
    "azure-existing-group": ["gpu-0", "gpu-1"],
    "gcp": ["head-0", "flex-0", "flex-1", "near-0"],
}


def released_stack(root, name):
    (root / "stacks").mkdir()
    shutil.copy(RELEASED / name / "Pulumi.yaml", root)
    shutil.copy(RELEASED / name / "Pulumi.dev.yaml", root / "stacks")
    (root / "__main__.py").write_text("from lodger.program import main\n\nmain()\n")
    stack = Stack(root, roles=["Owner"])
    stack.sandbox.folder.mkdir(parents=True)
    shutil.copy(RELEASED / name / "cloud.json", stack.sandbox.folder)
    stack.pulumi("stack", "import", "--file", str(RELEASED / name / "state.json"))
    return stack


@pytest.mark.parametrize("name", NODES)
@pytest.mark.engine
def test_a_released_stack_is_unchanged_found_and_destroyed(tmp_path, name):
    stack = released_stack(tmp_path, name)
    outputs, vms = stack.outputs(), stack.nodes()

    # The sandbox's nodes never answer SSH, so status exits with 1.
    found = json.loads(stack.run("lodger", "status", "dev", "--json", ok=False).stdout)["nodes"]
    assert [(node["node"], node["state"]) for node in found] == [(key, "running") for key in NODES[name]]
    assert {node["name"] for node in found} == vms.keys()

    stack.expect_no_changes()
    assert not writes(stack.up())
    assert stack.outputs() == outputs

    stack.destroy()
    assert stack.leftovers() == []
