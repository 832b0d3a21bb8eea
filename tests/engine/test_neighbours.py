"""Several clusters in one group or project."""

import shutil

import pytest

from lodger.settings.layers import merge
from support.common import AZURE, GCP
from support.engine import Stack

BASES = pytest.mark.parametrize(
    "base", [merge(AZURE, {"azure": {"resource_group": "my-rg"}}), GCP], ids=["azure", "gcp"]
)


@BASES
@pytest.mark.engine
def test_neighbours_and_namesakes_leave_a_cluster_alone(tmp_path, base):
    train = Stack(tmp_path / "mine", "train").configure(base, identity={})
    train.up()
    theirs = train.cloud.contents()

    train2 = Stack(train.root, "train2").configure(base, identity={})
    train2.up()
    assert len(train2.nodes()) == 2
    train2.destroy()
    assert train2.cloud.contents() == theirs

    # Someone else: the same cloud and stack name, and a state of their own.
    namesake = Stack(tmp_path / "theirs", "train").configure(base, identity={})
    namesake.sandbox.folder.mkdir(parents=True)
    shutil.copy(train.sandbox.folder / "cloud.json", namesake.sandbox.folder)
    assert "already exist" in namesake.up(ok=False).stdout
    assert namesake.cloud.contents() == theirs
    namesake.edit(unique_id="theirs").up()
    namesake.destroy()
    assert namesake.cloud.contents() == theirs
