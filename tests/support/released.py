"""Stacks that earlier releases made.

Each folder in `engine/released/` holds a project, and the Pulumi state and the sandbox's cloud that the release left.
Only the state's `sourcePosition` fields were dropped. Never write these files again.

- Commit a164e55 made `azure-own-group`, `azure-existing-group` and `gcp`, with `lodger init` and `pulumi up`.
- Commit 1e2097b made `*-by-hand` with `pulumi up`. They leave the machine, image, zone and disk to its defaults.
- Commit 1e2097b made `*-moved` with `lodger launch`, which moved them to a fallback's subnet.
"""

import json
import shutil

import yaml

from lodger.config.stack_config import StackConfig
from lodger.model.deferred import offline
from lodger.model.names import StackId
from lodger.model.stored import StoredState
from lodger.planner.permissions import offline_blueprint
from lodger.planner.resolve import resolve
from lodger.settings.layers import Layer, merge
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


class Released:
    """A stored stack, to plan without the engine."""

    def __init__(self, name):
        self.exported = json.loads((RELEASED / name / "state.json").read_text())
        config = StackConfig(yaml.safe_load((RELEASED / name / "Pulumi.dev.yaml").read_text())["config"])
        self.config = merge(config.cluster, config.placement)

    def inputs(self, key):
        [found] = [each for each in self.exported["deployment"]["resources"] if each["urn"].endswith(f"cluster-{key}")]
        return found["inputs"]

    @property
    def state(self):
        return StoredState.parse(self.exported)

    def plan(self, **changes):
        layers = [Layer("lodger:cluster", merge(self.config, changes))]
        return resolve(layers, StackId("lodger", "dev"), ROOT, state=self.state)

    def pool(self, name, **settings):
        return next(pool for pool in self.plan(pools={name: settings}).pools if pool.name == name)

    def changed_nodes(self, **changes):
        """Those that the plan would resize or replace."""
        plan = self.plan(**changes)
        stored = self.state.cluster("cluster", plan.cloud).current
        changed = []
        for each in offline_blueprint(plan).declarations:
            if each.kind in FINGERPRINTS:
                new, old = FINGERPRINTS[each.kind](offline(each.inputs), stored[each.call.key].inputs)
                changed += [each.call.key] * (new != old)
        return changed


def of_azure_vm(new, old):
    return (
        (new["hardware_profile"]["vm_size"], new["storage_profile"]["os_disk"]["name"]),
        (old["hardwareProfile"]["vmSize"], old["storageProfile"]["osDisk"]["name"]),
    )


def of_gcp_instance(new, old):
    disk, was = new["boot_disk"]["initialize_params"], old["bootDisk"]["initializeParams"]
    return (
        (new["zone"], new["machine_type"], new["boot_disk"]["device_name"], disk["image"], disk["size"]),
        (old["zone"], old["machineType"], old["bootDisk"]["deviceName"], was["image"], was["size"]),
    )


FINGERPRINTS = {
    "VirtualMachine": of_azure_vm,
    "Instance": of_gcp_instance,
    "InstanceGroupManager": lambda new, old: (new["name"], old["name"]),
}
