import json
import shutil
from pathlib import Path

import pulumi

from lodger.program.component import _drop_old_type_aliases
from lodger.settings.layers import merge
from support.common import AZURE, GCP, KEY
from support.edits import DATA
from support.engine import writes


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


REVIEWED = """
from lodger import AzureCluster

def review(blueprint):
    by_kind = {each.kind: each for each in blueprint.declarations}
    group, vm = by_kind["ResourceGroup"], by_kind["VirtualMachine"]
    assert group.is_read and group.call.existing_id.endswith("/my-rg")
    assert not group.retain_on_delete and group.import_ is None
    assert vm.depends_on == [group]
    assert vm.delete_before_replace and vm.replace_on_changes and vm.ignore_changes == ["osProfile"]
    raise pulumi.RunError(f"refused {vm.inputs['hardware_profile']['vm_size']}")

AzureCluster("train", ARGS, review=review)
"""


def test_review_sees_the_options_and_can_stop_the_run(stack):
    args = merge(AZURE, {"azure": {"resource_group": "my-rg"}})
    (stack.root / "__main__.py").write_text(f"import pulumi\nARGS = {args!r}\n{REVIEWED}")
    stopped = stack.configure({}).up(ok=False)
    assert "refused Standard_D2as_v5" in stopped.stdout
    assert not writes(stopped)


RENAMED = """
import pulumi
from lodger import GcpCluster

def named(*aliases, parent=None):
    return pulumi.ResourceOptions(aliases=[pulumi.Alias(name=each) for each in aliases], parent=parent)

team = pulumi.ComponentResource("own:index:Team", {team!r}, None, named(*{team_aliases!r}))
GcpCluster({name!r}, {args!r}, named(*{aliases!r}, parent=team))
"""


def test_a_cluster_that_an_alias_renames_is_refused_and_keeps_its_disks(stack):
    def up(team, name, team_aliases=(), aliases=(), ok=True):
        args = merge(GCP, {"pools": {"main": {"disks": {"data": DATA}}}})
        program = RENAMED.format(team=team, name=name, team_aliases=team_aliases, aliases=aliases, args=args)
        (stack.root / "__main__.py").write_text(program)
        return stack.configure({}).up(ok=ok)

    up("ml", "ml-train")
    for refused in (up("ml", "new", aliases=["ml-train"], ok=False), up("ai", "ai-train", ["ml"], ok=False)):
        assert "The cluster 'ml-train' cannot be renamed" in refused.stdout
        assert not writes(refused)
    assert not writes(up("ml", "ml-train"))


def test_arguments_that_are_no_map_get_a_clear_error(stack):
    (stack.root / "__main__.py").write_text("import lodger\nlodger.GcpCluster('train', None)\n")
    assert "args of train: must be a dict" in stack.configure({}).pulumi("preview", ok=False).stdout


def test_only_the_sdks_own_aliases_are_dropped():
    renamed = pulumi.Alias(name="old-name")
    options = pulumi.ResourceOptions(
        aliases=[pulumi.Alias(type_="azure-native:compute/v1:VirtualMachine"), renamed, "urn"]
    )
    result = _drop_old_type_aliases(pulumi.ResourceTransformationArgs(None, "type", "name", {}, options))
    assert result.opts.aliases == [renamed, "urn"]
