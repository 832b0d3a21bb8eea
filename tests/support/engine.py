"""A stack in a project of its own, driven through the real Pulumi engine against the sandbox."""

import json
import shutil
from collections import Counter
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from lodger.azure.ids import OWNER_TAG
from lodger.config.project import Project, write_project
from lodger.sandbox.conditions import Conditions
from lodger.sandbox.runner import Sandbox
from lodger.sandbox.store import Store, read_log
from lodger.settings.layers import merge
from support.common import ROOT

# Not the stacks that a user has added to the checkout.
EXAMPLES = [name for name in Project.require(ROOT).stacks() if name.startswith(("azure-", "gcp-", "from-"))]
YES = ("--yes", "--skip-preview")


def kind(type_token):
    return type_token.rpartition(":")[2]


def writes(outcome):
    """How often each kind of write succeeded, like {"create VirtualMachine": 2}."""
    return Counter(f"{call.verb} {kind(call.type)}" for call in outcome.calls if call.is_write and not call.refused)


def grant_all(world):
    """GCP finds room for every queued pool."""
    for each in world.gcp().requests():
        world.gcp().move_request(each, "granted")


def longest_chain(state):
    """The most creates that wait for each other, from the engine's own graph."""
    created = {
        each["urn"]: each
        for each in state
        if each.get("id") and not each.get("external") and each["type"][:7] != "pulumi:"
    }

    @cache
    def length(urn):
        return 1 + max((length(each) for each in created[urn].get("dependencies", ()) if each in created), default=0)

    return max(map(length, created))


@cache
def _empty_backend(project, stack):
    """Returns a folder with the state of a new stack, and the stack file that has its salt."""
    folder = TemporaryDirectory(prefix="lodger-")
    root = Path(folder.name)
    (root / "Pulumi.yaml").write_text(json.dumps({"name": project, "runtime": "python"}))
    sandbox = Sandbox(Project.require(root), root / "sandbox")
    assert sandbox.run(["pulumi", "stack", "init", stack], Conditions(), capture=True).exit_status == 0
    (sandbox.folder / "state").rename(root / "state")
    return folder, sandbox.workspace.mirrored_project().stack_path(stack).read_bytes()


class Stack:
    """Keyword arguments of the commands are `Conditions`: roles, absent, faults and policies."""

    def __init__(self, root, name="dev", **conditions):
        if not (root / "Pulumi.yaml").exists():
            write_project(root)
        self.root, self.name, self.conditions = root, name, conditions
        self.project = Project.require(root)
        self.sandbox = Sandbox(self.project)
        self.config = {}

    @classmethod
    def example(cls, root, name):
        shutil.copytree(ROOT / "stacks", root / "stacks")
        stack = cls(root, name)
        stack.config = stack.project.read_stack(name).data["config"]
        return stack

    def configure(self, cluster, **more):
        """Writes the stack file anew. `more` is merged over `cluster`."""
        self.config = {**self.config, "lodger:cluster": merge(cluster, more)}
        self.project.stack_path(self.name).write_text(json.dumps({"config": self.config}, indent=2))
        return self

    def edit(self, **changes):
        return self.configure(self.config["lodger:cluster"], **changes)

    def run(self, *arguments, ok=True, **conditions):
        outcome = self.sandbox.run(arguments, Conditions(**{**self.conditions, **conditions}), capture=True)
        assert ok in (None, outcome.exit_status == 0), outcome.stdout + outcome.stderr
        assert "Traceback" not in outcome.stdout + outcome.stderr
        return outcome

    def pulumi(self, *arguments, **options):
        if arguments[:2] != ("stack", "init") and not self.sandbox.folder.joinpath("state", ".pulumi").exists():
            self._copy_empty_backend()
        return self.run("pulumi", *arguments, "--stack", self.name, "--non-interactive", **options)

    def _copy_empty_backend(self):
        """Saves the sandbox a `pulumi stack init`."""
        workspace = self.sandbox.workspace
        workspace.prepare()
        file = workspace.mirrored_project().stack_path(self.name)
        if not file.exists():
            folder, salted = _empty_backend(self.project.name, self.name)
            shutil.copytree(Path(folder.name, "state"), workspace.folder / "state", dirs_exist_ok=True)
            file.write_bytes(salted)

    def lodger(self, command, *flags, **options):
        return self.run("lodger", command, self.name, *flags, **options)

    def status(self, **options):
        # The sandbox's nodes never answer.
        return json.loads(self.lodger("status", "--json", ok=False, **options).stdout)

    def up(self, **options):
        return self.pulumi("up", *YES, **options)

    def up_as_far_as_it_goes(self, **options):
        """A plain `up` starts nothing after a failure, so which other nodes exist would be left to a race."""
        return self.pulumi("up", *YES, "--continue-on-error", ok=False, **options)

    def refresh(self, **options):
        return self.pulumi("refresh", *YES, **options)

    def destroy(self, **options):
        return self.pulumi("destroy", *YES, **options)

    def expect_no_changes(self, **options):
        return self.pulumi("preview", "--expect-no-changes", **options)

    def outputs(self):
        [root] = (each for each in self.state() if each["type"] == "pulumi:pulumi:Stack")
        return root.get("outputs", {})

    def state(self):
        """The resources as `pulumi stack export` lists them, read from the backend's file."""
        checkpoint = json.loads(self.sandbox.workspace.state_file(self.name).read_bytes())["checkpoint"]
        # `pulumi stack import` writes this key with a capital.
        return (checkpoint.get("latest") or checkpoint.get("Latest") or {}).get("resources", [])

    def world(self):
        """A context in which to evict nodes or move requests."""
        return self.sandbox.open(self.name, Conditions(**self.conditions))

    @property
    def cloud(self):
        return Store.load(self.sandbox.folder)

    @property
    def log(self):
        return read_log(self.sandbox.folder)

    def records(self, *kinds):
        return [record for record in self.cloud.records.values() if kind(record.type) in kinds]

    def nodes(self):
        """Each VM's unique id, by its name."""
        vms = self.records("VirtualMachine", "Instance")
        return {vm.name: vm.state.get("vmId") or vm.state["instanceId"] for vm in vms}

    def without_generated_group(self):
        """Takes away the group that `pulumi destroy` leaves, but nothing in it. Returns what the cloud then holds."""
        with self.world() as world:
            for group in (each for each in self.records("ResourceGroup") if OWNER_TAG in each.inputs.get("tags", ())):
                del world.store.records[group.key]
        return self.cloud.contents()

    def leftovers(self):
        """All that the stack has made, except for a generated group, which only `lodger down` deletes."""
        own = (record for record in self.cloud.records.values() if not record.foreign)
        return [record.id for record in own if OWNER_TAG not in (record.inputs.get("tags") or ())]
