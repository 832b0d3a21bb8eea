import json
import shutil
from pathlib import Path

import pulumi

from lodger.component import _drop_old_type_aliases
from support.common import KEY


def test_the_components_take_outputs_and_honour_the_callers_providers(stack):
    shutil.copy(Path(__file__).with_name("own_program.py"), stack.root / "__main__.py")
    stack.project.stack_path("dev").write_text(json.dumps({"config": {"own:key": KEY}}))
    stack.pulumi("up", "--yes")
    assert len(stack.nodes()) == 2
    assert {each.split("/")[2 if each[0] == "/" else 1] for each in stack.leftovers()} == {
        "their-subscription",
        "their-project",
    }
    outputs = stack.outputs()
    assert [len(nodes) for nodes in outputs["nodes"]] == [1, 1]
    assert "--scope /subscriptions/their-subscription/" in outputs["admin_commands"][0][0]
    assert "--project=their-project" in outputs["admin_commands"][1][0]
    stack.expect_no_changes()
    stack.destroy()
    assert stack.cloud.records == {}


def test_only_the_sdks_own_aliases_are_dropped():
    renamed = pulumi.Alias(name="old-name")
    options = pulumi.ResourceOptions(
        aliases=[pulumi.Alias(type_="azure-native:compute/v1:VirtualMachine"), renamed, "urn"]
    )
    result = _drop_old_type_aliases(pulumi.ResourceTransformationArgs(None, "type", "name", {}, options))
    assert result.opts.aliases == [renamed, "urn"]
