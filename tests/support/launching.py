"""Stands in for the Pulumi engine, the state and the clock of a launch."""

import json
from contextlib import contextmanager, nullcontext

from pulumi.automation import OpType

from lodger.config.project import Project, write_project
from lodger.config.target import Target
from lodger.settings.layers import merge
from lodger.stack.engine import Listener, RunError, RunFailedError, Step
from lodger.stack.state import Export
from support.common import GCP

VM, DISK = "gcp:compute/instance:Instance", "gcp:compute/disk:Disk"
GROUP, NETWORK = "gcp:compute/instanceGroupManager:InstanceGroupManager", "gcp:compute/network:Network"
COMPONENT = "urn:pulumi:dev::lodger::lodger:gcp:GcpCluster"

FULL = "The zone does not have enough resources available to fulfill the request."
NO_QUOTA = "Quota 'CPUS' exceeded.  Limit: 0.0 in region us-central1."
UNSOLD = "Machine type with name 'n2-standard-8' does not exist in zone 'us-central1-a'."


def entry(key, type_=VM, **fields):
    """Returns a resource as `pulumi stack export` prints it."""
    id_ = f"projects/my-project/zones/us-central1-a/things/{key}"
    return {"urn": f"{COMPONENT}${type_}::cluster-{key}", "id": id_, "parent": f"{COMPONENT}::cluster", **fields}


def step(op, key, type_=VM, changed=()):
    return Step(op, entry(key, type_)["urn"], type_, changed=changed)


class FakeEngine:
    stack, listener, guard = "dev", Listener(), nullcontext

    def __init__(self, root):
        write_project(root)
        self.project, self.now = Project.require(root), 0
        #: It takes a zone's letter and the time, and returns the error of an `up` there, if it has one.
        self.refusal = lambda _zone, _now: None
        self.meanwhile = lambda: None
        #: Each `up` adds what it `makes` to the resources, and one that fails reports the `findings`.
        self.resources, self.pending, self.makes, self.findings = [], [], [], []
        self.steps, self.outputs = [], {}
        #: These record each `up` by its time and zone, and each destroy by its zone and what it deleted.
        self.tried, self.deleted = [], []
        self.configure()

    def configure(self, **changes):
        cluster = merge({**GCP, "fallbacks": [{"zone": "us-central1-b"}]}, changes)
        self.project.stack_path("dev").write_text(json.dumps({"config": {"lodger:cluster": cluster}}, indent=2))

    def load(self):
        return Target("dev").load(self.project.root)

    @property
    def zone(self):
        config = self.project.config("dev")
        return merge(config.cluster, config.placement)["zone"][-1]

    def sleep(self, seconds):
        self.now += seconds
        self.meanwhile()

    def export(self, *_):
        pending = [{"type": "creating", "resource": each} for each in self.pending]
        state = json.dumps({"deployment": {"resources": self.resources, "pending_operations": pending}})
        return Export.of(self.project, "dev", json.loads(state))

    def preview(self):
        return self.steps

    def up(self, _replace=()):
        with self.guard():
            self.tried.append((self.now, self.zone))
            made = [dict(each) for each in self.makes if each["id"] not in [old["id"] for old in self.resources]]
            self.resources += made
            if error := self.refusal(self.zone, self.now):
                steps = [Step(OpType.CREATE, each.urn, each.type) for each in self.export().resources[-len(made) :]]
                raise RunFailedError([RunError(entry("main-0")["urn"], error)], steps if made else [], self.findings)
            return self.outputs

    def destroy(self, targets):
        with self.guard():
            gone = [each for each in self.resources if targets is None or each["urn"] in targets]
            self.resources = [each for each in self.resources if each not in gone]
            keys = [each["id"].rpartition("/")[2] for each in gone if not each.get("retainOnDelete")]
            self.deleted.append((self.zone, keys))

    @contextmanager
    def editing_state(self):
        yield {"resources": self.resources}
