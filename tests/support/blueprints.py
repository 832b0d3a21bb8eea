"""Looks into what a config would declare, without the engine."""

import base64
import re

from lodger.model.deferred import offline
from lodger.planner.permissions import needs_of, offline_blueprint
from support.common import ROOT, plan_of


def declarable_kinds(cloud):
    """Every resource class that the cloud's source calls."""
    source = "".join(file.read_text() for file in (ROOT / "components" / "lodger" / cloud).rglob("*.py"))
    return set(re.findall(r"\b(?:azure_native|gcp)\.\w+\.([A-Z]\w+)\(", source))


def without_node_script(declaration):
    """The inputs that a running node keeps. The script may differ, since the engine ignores the input that has it."""
    inputs = dict(declaration.inputs)
    if inputs.pop("metadata_startup_script", None):
        assert "metadataStartupScript" in declaration.ignore_changes
    if inputs.get("settings"):
        # So may the version of the GRID driver.
        assert "settings" in declaration.ignore_changes
        inputs["settings"] = {}
    if "custom_data" in inputs.get("os_profile", ()):
        assert "osProfile" in declaration.ignore_changes
        profile = inputs["os_profile"] = dict(inputs["os_profile"])
        rest = base64.b64decode(profile.pop("custom_data")).partition(b"bootcmd:")[0]
        if rest != b"#cloud-config\n":
            profile["custom_data"] = base64.b64encode(rest).decode()
    return inputs


class Declared:
    def __init__(self, base, **changes):
        self.plan = plan_of(base, **changes)
        self.blueprint = offline_blueprint(self.plan)
        self.kinds = {declaration.kind for declaration in self.blueprint.declarations}

    def all(self, kind):
        return [declaration.inputs for declaration in self.blueprint.declarations if declaration.kind == kind]

    def one(self, kind):
        [inputs] = self.all(kind)
        return inputs

    @property
    def admin_commands(self):
        return offline(self.blueprint.setup_commands)

    @property
    def grants_and_revokes(self):
        return [*self.admin_commands, *offline(self.blueprint.undo_commands)]

    @property
    def needs(self):
        return needs_of(self.blueprint)

    def scopes_of(self, permission):
        return [need.scope for need in self.needs if need.permission == permission]
