"""Lodger and the sandbox each know on their own which machine can become which. They must agree."""

from collections import defaultdict
from itertools import combinations

import pytest

from lodger.model import clouds
from lodger.model.deferred import offline
from lodger.sandbox.azure import rules as azure
from lodger.sandbox.gcp import rules as gcp
from support.blueprints import Declared
from support.common import AZURE, GCP, pool


def azure_trigger(declared):
    return declared.one("VirtualMachine")["storage_profile"]["os_disk"]["name"]


def gcp_trigger(declared):
    return declared.one("Instance")["boot_disk"]["device_name"]


def gcp_can_resize(old, new):
    # The provider stops an instance to resize it, and cannot stop one that has a local SSD.
    return gcp.can_resize(old, new) and not gcp.has_local_ssd(old) and not gcp.has_local_ssd(new)


@pytest.mark.parametrize(
    ("base", "image", "trigger", "can_resize"),
    [
        (AZURE, "maker:offer:sku:1", azure_trigger, azure.can_resize),
        (GCP, "projects/mine/global/images/base", gcp_trigger, gcp_can_resize),
    ],
    ids=["azure", "gcp"],
)
def test_a_change_of_machine_that_keeps_the_node_is_one_that_the_cloud_can_make(base, image, trigger, can_resize):
    # One image for all, since a default image that differs would replace the node anyway.
    same_node = defaultdict(list)
    for name in dict.fromkeys(machine.name for machine in clouds.catalog(base["cloud"]).machines()):
        settings = pool(machine=name, image=image, gpu_driver="none", accelerated_networking=True)
        same_node[offline(trigger(Declared(base, **settings)))].append(name)
    pairs = [pair for names in same_node.values() for pair in combinations(names, 2)]
    assert len(pairs) > 1000
    assert [pair for pair in pairs if not can_resize(*pair)] == []
