"""Stacks that earlier releases made.

Each folder in `engine/released/` holds a project, and the Pulumi state and the sandbox's cloud that the release left.
Only the state's `sourcePosition` fields were dropped. Never write these files again.

- Commit a164e55 made `azure-own-group`, `azure-existing-group` and `gcp`, with `lodger init` and `pulumi up`.
- Commit 1e2097b made `*-by-hand` with `pulumi up`. They leave the machine, image, zone and disk to its defaults.
- Commit 1e2097b made `*-moved` with `lodger launch`, which moved them to a fallback's subnet.
"""

import shutil

from support.common import ROOT
from support.engine import Stack

RELEASED = ROOT / "tests" / "engine" / "released"


def released_stack(root, name):
    (root / "stacks").mkdir()
    shutil.copy(RELEASED / name / "Pulumi.yaml", root)
    shutil.copy(RELEASED / name / "Pulumi.dev.yaml", root / "stacks")
    (root / "__main__.py").write_text("from lodger.program import main\n\nmain()\n")
    stack = Stack(root, roles=["Owner"])
    stack.config = stack.project.read_stack("dev").data["config"]
    stack.sandbox.folder.mkdir(parents=True)
    shutil.copy(RELEASED / name / "cloud.json", stack.sandbox.folder)
    stack.pulumi("stack", "import", "--file", str(RELEASED / name / "state.json"))
    return stack
