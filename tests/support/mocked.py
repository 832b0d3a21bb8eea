"""Runs a project's Pulumi program in this process, under mocks and without the engine."""

import json
import runpy
import threading
from contextlib import chdir
from copy import deepcopy

import pulumi

from lodger.config.project import Project
from lodger.sandbox.cloud import RefusedError
from lodger.testing import Mocks
from support.engine import kind

_ROOT_TYPE = "pulumi:pulumi:Stack"


def run_program(root, stack, mocks, config=None):
    """Returns the URNs that the program registered. `config` takes the place of the stack file's."""
    project = Project.require(root)
    values = project.config_if_any(stack).values if config is None else config

    def program():
        as_text = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
        pulumi.runtime.set_all_config(as_text)
        runpy.run_path("__main__.py", run_name="__main__")

    try:
        with chdir(root):
            mocks.run(program, project=project.name, stack=stack)
    finally:
        pulumi.runtime.set_all_config({})
    # Unlike the engine, the mocks leave the root out, and put its type into its children's URNs.
    urns = pulumi.runtime.settings.get_monitor().get_registered_resources()
    root_urn = f"urn:pulumi:{stack}::{project.name}::{_ROOT_TYPE}::{project.name}-{stack}"
    return [root_urn, *(urn.replace(f"{_ROOT_TYPE}$", "") for urn in urns)]


class Deployment(Mocks):
    """Creates, updates and deletes in a sandbox's cloud, which logs each call. It skips replacements."""

    def __init__(self, cloud):
        super().__init__()
        self.cloud, self.created, self.lock = cloud, {}, threading.Lock()

    def new_resource(self, args):
        if args.custom is False:
            return None, args.inputs
        # Pulumi sends every number as a float.
        inputs = json.loads(json.dumps(args.inputs), parse_float=lambda text: json.loads(text.removesuffix(".0")))
        key = kind(args.typ), args.name
        with self.lock:
            if args.resource_id:
                record = self.cloud.read(args.typ, args.resource_id)
            elif key not in self.created:
                record = self.cloud.create(args.typ, inputs)
            else:
                record, before = self.created[key]
                changes = self.cloud.diff(args.typ, before, inputs, self.cloud.outputs(record)).values()
                if changes and not any(change.endswith("_REPLACE") for change in changes):
                    record = self.cloud.update(args.typ, record.id, inputs)
            if args.custom:
                self.created[key] = record, deepcopy(inputs)
            return record.id, self.cloud.outputs(record)

    def call(self, args):
        with self.lock:
            try:
                return self.cloud.invoke(args.token, args.args), []
            except RefusedError as refusal:
                return {}, [("", str(refusal))]

    def refresh(self):
        for record, _ in self.created.values():
            self.cloud.read(record.type, record.id)

    def destroy(self, blueprint):
        """Deletes type by type, in the reverse of the blueprint's order, and leaves what it retains."""
        retained = {f"cluster-{each.call.key}" for each in blueprint.declarations if each.retain_on_delete}
        for next_kind in reversed(dict.fromkeys(each.kind for each in blueprint.declarations)):
            for (own_kind, name), (record, _) in self.created.items():
                if own_kind == next_kind and name not in retained:
                    self.cloud.delete(record.type, record.id, self.cloud.outputs(record))
