"""A refresh brings the cloud's view of a resource into the state. That must change nothing, and cost no disk."""

from lodger.sandbox.store import dig
from support.common import AZURE
from support.engine import YES, kind, writes

FABRIC = {"machine": "Standard_ND96asr_v4", "count": 2}


def disk_sizes(stack):
    return [dig(vm.inputs, "storageProfile.osDisk.diskSizeGB") for vm in stack.records("VirtualMachine")]


def test_what_azure_fills_in_or_leaves_out_changes_nothing(stack):
    stack.configure(AZURE, public_ips="none", pools={"main": FABRIC}).up()
    with stack.world() as world:
        [first] = (vm for vm in stack.records("VirtualMachine") if "main-0" in vm.name)
        world.azure().act_on_vm(first.id, "deallocate/action", "deallocated")
    assert not writes(stack.up())
    stored = [(kind(each["type"]), each.get("inputs")) for each in stack.state()]
    assert dig(dict(stored), "PublicIPAddress.natGateway.id")
    assert len(dig(dict(stored), "AvailabilitySet.virtualMachines")) == 2
    sizes = [dig(inputs, "storageProfile.osDisk.diskSizeGB") for name, inputs in stored if name == "VirtualMachine"]
    assert set(sizes) == {None, 256}

    nodes = stack.nodes()
    assert writes(stack.edit(tags={"team": "ml"}).up())["update VirtualMachine"] == 2
    assert stack.nodes() == nodes

    # What is ignored on a VM that stays must still reach one that replaces it, for whatever reason.
    replaced = stack.pulumi("up", *YES, "--replace", "**VirtualMachine::*main-0")
    assert (writes(replaced)["delete VirtualMachine"], disk_sizes(stack)) == (1, [256, 256])
    resized = stack.edit(pools={"main": {"disk_gb": 300}}).up()
    assert (writes(resized)["delete VirtualMachine"], disk_sizes(stack)) == (2, [300, 300])
