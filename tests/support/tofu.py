"""Deploys blueprints with OpenTofu and the Terraform provider that pulumi-gcp is built from, to a fake on loopback."""

import json
import re
import subprocess
from dataclasses import dataclass
from functools import reduce

from pydantic.alias_generators import to_snake

from lodger.gcp.resources.blueprint import KINDS
from lodger.model.deferred import evaluate
from support.common import ROOT, need

PREFIX = ROOT / ".tools" / "tofu"
_SOURCE = "registry.terraform.io/hashicorp/google"
_ENDPOINTS = {
    "compute": "compute",
    "resource_manager": "cloudresourcemanager",
    "iam": "iam",
    "iam_beta": "iam",
    "storage": "storage",
}
#: Stands for the $ of a reference until every other $ has been escaped.
_DOLLAR = "\0"

_IRREGULAR = {"Account": "google_service_account", "IAMMember": "google_project_iam_member"}


def _terraform_type(token):
    module, name = re.split("[:/]", token)[1:3]
    return f"google_{module}_{to_snake(name)}"


TYPES = {name: _IRREGULAR.get(name) or _terraform_type(kind.token) for name, kind in KINDS.items()}


@dataclass(frozen=True)
class Result:
    #: Each write that succeeded, as create, update or delete and the resource's address, which is TYPE.LOGICAL_NAME.
    done: set
    #: The addresses of the resources whose write failed.
    failed: set
    errors: str


def _name_in(block, name):
    """Pulumi puts the name of a list of blocks in the plural."""
    singular = re.sub("ies$", "y", name).removesuffix("s")
    return singular if singular in block.get("block_types", {}) else name


def _arguments(inputs, block):
    """What the schema lacks is kept, for the provider to refuse."""
    arguments = {}
    for key, value in inputs.items():
        name = _name_in(block, key)
        if value is None:
            continue
        if inner := block.get("block_types", {}).get(name):
            value = [_arguments(item, inner["block"]) for item in (value if isinstance(value, list) else [value])]
        elif name == "resource_policies":
            value = [value]  # The provider takes at most one, and Pulumi unwraps such a list.
        arguments[name] = value
    return arguments


def _attribute(path, block):
    """A path of `ignore_changes`, in Terraform's spelling."""
    first, _, rest = path.partition(".")
    name = _name_in(block, re.sub(r"(?=[A-Z])", "_", first).lower())
    return f"{name}[0].{_attribute(rest, block['block_types'][name]['block'])}" if rest else name


def _ignored(paths, block):
    return "all" if "*" in paths else [_attribute(path, block) for path in paths]


def _at(inputs, path):
    return reduce(lambda value, key: value.get(key), path.split("."), inputs)


class Tofu:
    """Run it only where there is no network but loopback."""

    _schemas = None

    def __init__(self, folder, url):
        need((PREFIX / "bin" / "tofu").exists(), "OpenTofu in .tools/tofu (make test-real)")
        folder.mkdir()
        self.folder, self._inputs, self._to_replace = folder, {}, []
        self._environment = {
            "HOME": str(folder),
            "TF_CLI_CONFIG_FILE": str(folder / "cli.tfrc"),
            "CHECKPOINT_DISABLE": "1",
            # The provider asks Google who it is, and a metadata server for a project. The fake refuses both at once.
            "HTTPS_PROXY": url,
            "GCE_METADATA_HOST": url.removeprefix("http://"),
        }
        mirror = json.dumps(str(PREFIX / "plugins"))
        (folder / "cli.tfrc").write_text(
            f"provider_installation {{\n filesystem_mirror {{\n path = {mirror}\n }}\n}}\n"
        )
        settings = {f"{key}_custom_endpoint": f"{url}/{api}/v1/" for key, api in _ENDPOINTS.items()}
        settings |= {"access_token": "made-up", "poll_interval": "10ms", "batching": {"send_after": "10ms"}}
        providers = {"terraform": {"required_providers": {"google": {"source": _SOURCE}}}}
        (folder / "providers.tf.json").write_text(json.dumps({**providers, "provider": {"google": settings}}))
        started = self._run("init", "-backend=false")
        assert started.returncode == 0, started.stderr
        if Tofu._schemas is None:
            every = json.loads(self._run("providers", "schema", "-json").stdout)["provider_schemas"][_SOURCE]
            Tofu._schemas = {kind: every["resource_schemas"][type_]["block"] for kind, type_ in TYPES.items()}

    def _run(self, *arguments):
        command = [PREFIX / "bin" / "tofu", *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=self._environment, capture_output=True, text=True, timeout=600
        )

    def declare(self, blueprints):
        """`blueprints` holds each by its component's name. `protect` and the order of a replacement are left out."""
        declared = {
            f"{TYPES[each.kind]}.{name}-{each.call.key}": each
            for name, blueprint in blueprints.items()
            for each in blueprint.declarations
        }
        addresses = {each.call: address for address, each in declared.items()}
        resources, before, self._inputs, self._to_replace = {}, self._inputs, {}, []
        for address, each in declared.items():
            schema = self._schemas[each.kind]
            inputs = evaluate(each.inputs, lambda ref: f"{_DOLLAR}{{{addresses[ref.resource]}.{ref.attribute}}}")
            resources.setdefault(TYPES[each.kind], {})[address.partition(".")[2]] = {
                **_arguments(inputs, schema),
                "depends_on": [addresses[other.call] for other in each.depends_on],
                "lifecycle": {
                    "ignore_changes": _ignored(each.ignore_changes, schema),
                    # Pulumi updates an instance before it deletes the disk that the instance held.
                    "create_before_destroy": each.kind == "Disk",
                },
            }
            self._inputs[address] = inputs
            if any(_at(inputs, path) != _at(before.get(address, inputs), path) for path in each.replace_on_changes):
                self._to_replace.append(address)
        imports = [{"to": address, "id": each.import_} for address, each in declared.items() if each.import_]
        text = json.dumps({"resource": resources, "import": imports}, indent=1)
        text = text.replace("${", "$${").replace("%{", "%%{")
        (self.folder / "main.tf.json").write_text(text.replace(json.dumps(_DOLLAR)[1:-1], "$"))

    def up(self, *, refresh):
        replacing, self._to_replace = [f"-replace={address}" for address in self._to_replace], []
        return self._apply(refresh, *replacing)

    def planned(self):
        """What an up would do, like update or replace, by the address of each resource that it would change."""
        ran = self._run("plan", "-json", "-refresh=false")
        assert ran.returncode == 0, ran.stdout
        events = map(json.loads, ran.stdout.splitlines())
        changes = (event["change"] for event in events if event["type"] == "planned_change")
        return {change["resource"]["addr"]: change["action"] for change in changes}

    def look_up(self, kind, **arguments):
        """The attributes that the data source gives. Raises LookupError with the provider's message."""
        file = self.folder / "lookup.tf.json"
        file.write_text(json.dumps({"data": {TYPES[kind]: {"it": arguments}}}))
        ran = self._run("apply", "-auto-approve", "-json", "-refresh-only", f"-target=data.{TYPES[kind]}.it")
        file.unlink()
        if ran.returncode:
            found = (event.get("diagnostic", {}) for event in map(json.loads, ran.stdout.splitlines()))
            raise LookupError("".join(each["summary"] for each in found if each.get("severity") == "error"))
        stored = json.loads((self.folder / "terraform.tfstate").read_text())["resources"]
        [data] = (each for each in stored if (each["mode"], each["type"]) == ("data", TYPES[kind]))
        return data["instances"][0]["attributes"]

    def destroy(self, *, refresh):
        return self._apply(refresh, "-destroy")

    def _apply(self, refresh, *flags):
        ran = self._run("apply", "-auto-approve", "-json", "-parallelism=50", f"-refresh={json.dumps(refresh)}", *flags)
        events = [json.loads(line) for line in ran.stdout.splitlines()]

        def writes(type_):
            hooks = (event["hook"] for event in events if event["type"] == type_)
            return {(hook["action"], hook["resource"]["addr"]) for hook in hooks}

        diagnostics = [event["diagnostic"] for event in events if event["type"] == "diagnostic"]
        errors = "\n".join(f"{each['summary']} {each['detail']}" for each in diagnostics)
        assert errors or ran.returncode == 0, ran.stderr
        return Result(writes("apply_complete"), {each for _, each in writes("apply_errored")}, errors)

    def forget_dependencies(self):
        """So that one failed delete holds back no other."""
        file = self.folder / "terraform.tfstate"
        state = json.loads(file.read_text())
        for resource in state["resources"]:
            resource["instances"][0].pop("dependencies", None)
        file.write_text(json.dumps(state))
        (self.folder / "main.tf.json").unlink()
