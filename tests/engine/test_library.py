import json
import shutil
from pathlib import Path

from lodger.settings.layers import merge
from support.common import GCP, KEY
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
