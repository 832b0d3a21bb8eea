"""Many clusters in one stack, so that one run of the engine tries many cases."""

import json
import re

from lodger.model.names import Names, StackId
from support.engine import Stack, kind

PROGRAM = """
import json, pathlib, lodger
for name, args in json.loads(pathlib.Path("clusters.json").read_text()).items():
    (lodger.AzureCluster if args["cloud"] == "azure" else lodger.GcpCluster)(name, args)
"""
TRYING_EACH = """
import json, pathlib, lodger, pulumi
refused = []
for name, args in json.loads(pathlib.Path("clusters.json").read_text()).items():
    try:
        (lodger.AzureCluster if args["cloud"] == "azure" else lodger.GcpCluster)(name, args)
    except pulumi.RunError:
        refused.append(name)
print("refused:", *refused)
"""


class Many(Stack):
    def declare(self, clusters):
        """`clusters` holds the settings of each, by its component's name."""
        (self.root / "__main__.py").write_text(PROGRAM)
        (self.root / "clusters.json").write_text(json.dumps(clusters))
        return self

    def refusals(self, clusters):
        """The names of the clusters that a preview refuses. Any one of them would stop an up."""
        (self.declare(clusters).root / "__main__.py").write_text(TRYING_EACH)
        return re.search(r"refused:(.*)", self.pulumi("preview").stdout)[1].split()

    def names(self, component, unique_id=None):
        return Names.of(self.name, StackId(self.project.name, self.name, component), unique_id)

    def owns(self, component, *texts):
        return self.names(component).suffix in json.dumps(texts)

    def vms(self):
        """Each VM's unique id and size, by its cloud id."""
        return {
            vm.id: (vm.state.get("vmId") or vm.state["instanceId"], vm.inputs.get("hardwareProfile"))
            for vm in self.cloud.records.values()
            if kind(vm.type) in ("VirtualMachine", "Instance")
        }
