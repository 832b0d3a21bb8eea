"""A refresh brings the cloud's view of a resource into the state. That must never cost a node its disk."""

from support.common import AZURE
from support.engine import writes


def test_what_azure_reports_differently_replaces_no_vm(stack):
    stack.configure(AZURE).up()
    with stack.world() as world:
        [vm] = world.store.of_type("azure-native:compute:VirtualMachine")
        # A stopped VM reports no disk size.
        del vm.inputs["storageProfile"]["osDisk"]["diskSizeGB"]
    stack.refresh()
    [stored] = (each for each in stack.state() if each["type"] == vm.type)
    assert "diskSizeGB" not in stored["inputs"]["storageProfile"]["osDisk"]

    assert "replace" not in stack.pulumi("preview").stdout

    assert writes(stack.edit(pools={"main": {"disk_gb": 300}}).up())["delete VirtualMachine"] == 1
