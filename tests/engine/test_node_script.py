"""Which nodes carry the node script in the state, and how one without it gets it."""

import json
import shutil

import pytest

from lodger import AzureCluster, GcpCluster
from lodger.azure.resources.boot import boot_data_in
from lodger.gcp.resources.boot import STARTUP_SCRIPT
from lodger.model import clouds, node_script
from lodger.node.loader import INSTALLER
from lodger.settings.layers import merge
from lodger.testing import Mocks
from support.common import AZURE, GCP, OTHER_KEY, ROOT, pool
from support.engine import writes

CLOUDS = pytest.mark.parametrize("config", [AZURE, GCP], ids=["azure", "gcp"])
KEYS = {"ssh": {"extra_keys": OTHER_KEY}}
#: Of one VM's inputs, as JSON. The node script alone is several times this.
SMALL = 5000


def inputs(stack):
    [vm] = stack.records("VirtualMachine", "Instance")
    return vm.inputs


def installer_in(stack, cloud):
    return json.loads(clouds.deployed(cloud).settings_in(inputs(stack))).get(INSTALLER)


@CLOUDS
def test_a_node_gets_the_script_with_its_first_setting_and_an_upgrade_leaves_it(stack, config, tmp_path, monkeypatch):
    stack.configure(config).up()
    assert len(json.dumps(inputs(stack))) < SMALL
    nodes = stack.nodes()

    assert list(writes(stack.edit(**KEYS).up()).values()) == [1]
    current = node_script.installer(clouds.deployed(config["cloud"]).SETTINGS_SOURCE, at_boot=False)
    assert (stack.nodes(), installer_in(stack, config["cloud"])) == (nodes, current)

    later = shutil.copytree(ROOT / "components", tmp_path / "later")
    with (later / "lodger" / "node" / "upkeep" / "keys.py").open("a") as source:
        source.write("# A later release.\n")
    monkeypatch.setenv("PYTHONPATH", str(later))
    stack.expect_no_changes()

    stack.edit(ssh={"user": "another"}).up()
    booted_with = boot_data_in(inputs(stack)) or inputs(stack)[STARTUP_SCRIPT]
    assert len(booted_with) > SMALL
    assert max(current.split(), key=len) not in booted_with, "the later release was not in use"
    stack.expect_no_changes()


@CLOUDS
def test_a_node_that_boots_with_the_script_is_not_sent_it_again(stack, config):
    stack.configure(config, **KEYS).up()
    assert len(json.dumps(inputs(stack))) > SMALL
    stack.edit(**pool(disks={"data": {"gb": 64, "path": "/data"}})).up()
    assert installer_in(stack, config["cloud"]) is None


@CLOUDS
def test_a_gpu_node_boots_with_the_script_which_holds_its_driver(config):
    mocks, component = Mocks(), {"azure": AzureCluster, "gcp": GcpCluster}[config["cloud"]]
    mocks.run(lambda: component("train", merge(config, pool(gpus="T4"))))
    [vm] = mocks.of_kind("VirtualMachine") + mocks.of_kind("Instance")
    assert len(json.dumps(vm.inputs)) > SMALL
