"""Checks pulumi-gcp's inputs with OpenTofu and the Terraform provider that pulumi-gcp is built from.

Only `init`, `providers schema` and `validate` run. `plan` and `apply` would configure the provider, which calls Google.
"""

import json
import re
import subprocess

from support.common import ROOT, need
from support.engine import kind

PREFIX = ROOT / ".tools" / "tofu"
_SOURCE = "registry.terraform.io/hashicorp/google"

TYPES = {
    "Account": "google_service_account",
    "BucketIAMMember": "google_storage_bucket_iam_member",
    "IAMMember": "google_project_iam_member",
    "Firewall": "google_compute_firewall",
    "Instance": "google_compute_instance",
    "InstanceGroupManager": "google_compute_instance_group_manager",
    "Network": "google_compute_network",
    "RegionInstanceTemplate": "google_compute_region_instance_template",
    "ResizeRequest": "google_compute_resize_request",
    "ResourcePolicy": "google_compute_resource_policy",
    "Router": "google_compute_router",
    "RouterNat": "google_compute_router_nat",
    "Subnetwork": "google_compute_subnetwork",
}


def _arguments(inputs, block):
    """Undoes Pulumi's renaming. What the schema lacks is kept, for the provider to refuse."""
    attributes, blocks = block.get("attributes", {}), block.get("block_types", {})
    arguments = {}
    for key, value in inputs.items():
        name = re.sub(r"(?=[A-Z])", "_", key).lower()
        if isinstance(value, list) and name not in attributes and name.removesuffix("s") in blocks:
            name = name.removesuffix("s")
        if name in blocks:
            items = value if isinstance(value, list) else [value]
            value = [_arguments(item, blocks[name]["block"]) for item in items]
        elif name == "resource_policies" and isinstance(value, str):
            value = [value]  # The provider takes at most one, and Pulumi unwraps such a list.
        arguments[name] = value
    return arguments


class Tofu:
    def __init__(self, folder):
        need((PREFIX / "bin" / "tofu").exists(), "OpenTofu in .tools/tofu (scripts/install-tofu.sh)")
        self.folder = folder
        mirror = json.dumps(str(PREFIX / "plugins"))
        (folder / "cli.tfrc").write_text(
            f"provider_installation {{\n filesystem_mirror {{\n path = {mirror}\n }}\n}}\n"
        )
        providers = {"terraform": {"required_providers": {"google": {"source": _SOURCE}}}}
        (folder / "providers.tf.json").write_text(json.dumps(providers))
        started = self._run("init", "-backend=false")
        assert started.returncode == 0, started.stderr
        schemas = json.loads(self._run("providers", "schema", "-json").stdout)
        self.schemas = schemas["provider_schemas"][_SOURCE]["resource_schemas"]

    def _run(self, *arguments):
        home = str(self.folder)
        environment = {"HOME": home, "TF_CLI_CONFIG_FILE": f"{home}/cli.tfrc", "CHECKPOINT_DISABLE": "1"}
        command = [PREFIX / "bin" / "tofu", *arguments]
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=120)

    def complaints(self, calls):
        """The errors and warnings for each call, in the calls' order."""
        for stale in self.folder.glob("call-*"):
            stale.unlink()
        found = {}
        # A file each, since a diagnostic always names its file.
        for index, call in enumerate(calls):
            type_, file = TYPES[kind(call.type)], f"call-{index}.tf.json"
            arguments = _arguments(call.inputs, self.schemas[type_]["block"])
            text = json.dumps({"resource": {type_: {f"call_{index}": arguments}}})
            (self.folder / file).write_text(text.replace("${", "$${").replace("%{", "%%{"))
            found[file] = []
        validated = self._run("validate", "-json")
        for each in json.loads(validated.stdout)["diagnostics"]:
            assert "range" in each, each
            found[each["range"]["filename"]].append(f"{each['summary']}: {each['detail']}")
        assert validated.returncode == 0 or any(found.values()), validated.stderr
        return list(found.values())
