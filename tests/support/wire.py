"""What the providers are sent for every example, and for the settings that no example has."""

from collections import Counter
from copy import deepcopy
from functools import partial

import lodger
from lodger.config.target import Target
from lodger.model.names import StackId
from lodger.planner.permissions import offline_blueprint
from lodger.planner.resolve import resolve
from lodger.settings.layers import Layer, merge
from lodger.testing import Mocks
from support.common import AZURE, GCP, KEY, OTHER_KEY, ROOT
from support.edits import DATA, KMS_KEY
from support.engine import EXAMPLES, kind

_SUBSCRIPTION = "/subscriptions/00000000-0000-0000-0000-000000000000"
_IMAGES = f"{_SUBSCRIPTION}/resourceGroups/images/providers/Microsoft.Compute"

ADD_A_VARIANT = "Add settings that declare the missing type to VARIANTS in tests/support/wire.py."
VARIANTS = {
    "azure": {
        "routed": {
            "public_ips": "none",
            "tags": {"team": "ml"},
            "ssh": {"public_key": [KEY, OTHER_KEY]},
            "azure": {"resource_group": "my-rg", "route_table": "network/to-firewall"},
            "pools": {"main": {"machine": "Standard_NC4as_T4_v3", "gpu_driver": "install", "disk_tier": "low"}},
        },
        "images": {
            "azure": {"resource_group": "my-rg", "subnet": "network/corp/ml"},
            "ssh": {"allow_from": ["203.0.113.0/24", "198.51.100.7/32"]},
            "head": "main",
            "pools": {
                "main": {"image": "maker:offer:sku:1.0.0", "image_plan": "maker:offer:sku"},
                "gallery": {"image": f"{_IMAGES}/galleries/team/images/base/versions/1.0.0"},
                "community": {"image": "/CommunityGalleries/public-1/Images/base/Versions/latest"},
                "shared": {"image": "/SharedGalleries/tenant-1/Images/base/Versions/latest"},
            },
        },
        "encrypted": {
            "zone": "1",
            "azure": {"resource_group": "my-rg", "encryption_at_host": True, "disk_encryption_set": "keys/mine"},
            "pools": {"main": {"disks": {"data": DATA, "logs": {"gb": 10, "path": "/logs", "tier": "low"}}}},
        },
        "placed": {
            "zone": "2",
            "head": "main",
            "identity": {"assign_roles": True, "grants": [{"role": "AcrPull"}]},
            "pools": {
                "main": {"close_placement": True, "spot": True, "max_price": 0.25},
                "arm": {"machine": "Standard_D4ps_v5", "accelerated_networking": False},
                "plain": {"machine": "Standard_D4_v3"},
            },
        },
    },
    "gcp": {
        "queued-n1": {
            "tags": {"team": "ml"},
            "identity": {"assign_roles": True, "grants": [{"role": "storage.objectViewer", "scope": "gs://datasets"}]},
            "gcp": {"flex_start": {"run_duration": "10m"}, "shielded_vm": True},
            "pools": {"main": {"gpus": "T4:2", "image": "projects/images/global/images/t4", "gpu_driver": "signed"}},
        },
        "encrypted": {
            "head": "main",
            "gcp": {"subnet": "ml", "kms_key": KMS_KEY, "flex_start": {}},
            "pools": {"main": {"disks": {"data": DATA}}, "gpu": {"gpus": "A100-80GB", "scratch": "/scratch"}},
        },
        "reserved-tpus": {
            "head": "main",
            "gcp": {"subnet": "ml"},
            "pools": {
                "main": {"tpu": "v5p-8", "reservation": "one"},
                "slice": {"tpu": "tpu7x-16", "reservation": "two"},
            },
        },
        "queued-tpus": {
            "head": "main",
            "gcp": {"subnet": "ml", "flex_start": {"run_duration": "1h"}},
            "pools": {"main": {"tpu": "v6e-4", "count": 2}, "slice": {"tpu": "v5p-16"}},
        },
        "host-rules": {
            "firewall": True,
            "ports": [8265, "9000-9010"],
            "ssh": {"allow_from": "203.0.113.0/24"},
            "gcp": {"network": "host/corp", "subnet": "ml", "iap": True},
        },
        "machines": {
            "public_ips": "none",
            "head": "main",
            "pools": {
                "main": {"machine": "c4a-standard-4"},
                "custom": {"machine": "custom-4-8192", "disk_tier": "low"},
                "learning": {"gpus": "L4", "image": "projects/ml-images/global/images/family/common-gpu"},
                "reserved": {"machine": "a4-highgpu-8g", "reservation": "projects/owner/reservations/b200s"},
            },
        },
    },
}


def plans(cloud):
    examples = [Target(name).load(ROOT).plan for name in EXAMPLES]
    base = AZURE if cloud == "azure" else GCP
    return [plan for plan in examples if plan.cloud == cloud] + [
        resolve([Layer(name, merge(base, changes))], StackId("lodger", name), ROOT)
        for name, changes in VARIANTS[cloud].items()
    ]


def creations(cloud):
    """Returns each resource of all of `plans`, with the inputs that the SDK sends for it."""
    component, created = getattr(lodger, f"{cloud.title()}Cluster"), []
    for plan in plans(cloud):
        mocks = Mocks()
        mocks.run(partial(component, plan.stack.stack, plan))
        created += mocks.declared
    return created


def declared_kinds(cloud):
    declarations = (each for plan in plans(cloud) for each in offline_blueprint(plan).declarations)
    return Counter(each.kind for each in declarations if not each.is_read)


def with_mistake(calls, resource_kind, path, value):
    """A copy of the first call that has the dotted path's parent, with the value set there. None removes it."""
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for call in (deepcopy(each) for each in calls if kind(each.type) == resource_kind):
        holder = call.inputs
        try:
            for step in parents:
                holder = holder[step]
            if value is None:
                del holder[last]
            else:
                holder[last] = value
        except KeyError:
            continue
        return call
    raise AssertionError(f"no {resource_kind} has a place for {path}")
