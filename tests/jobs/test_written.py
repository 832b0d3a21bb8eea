"""What `status`, `stop` and `down` take from a stack file, with and without a mistake."""

import pytest

from lodger.stack.leftovers import Written
from lodger.stack.state import Export
from support.common import AZURE, plan_of, pool
from support.engine import Stack

DISKS = {"kept": {"gb": 10, "path": "/kept", "keep": True}, "logs": {"gb": 10, "path": "/logs"}}
KEYS = ["main-0-data-kept", "main-7-data-kept", "main-0-data-logs", "gone-0-data-kept"]


def written(tmp_path, cluster=AZURE, **changes):
    return Written.read(Export(project=Stack(tmp_path).configure(cluster, **changes).project, stack="dev"))


def test_keep_holds_for_every_node_of_the_pool_and_for_no_other_disk(tmp_path):
    assert written(tmp_path, **pool(disks=DISKS)).kept(KEYS) == ["main-0-data-kept", "main-7-data-kept"]


@pytest.mark.parametrize("before_the_edit", ["old-0-data-kept", "main-0-data-old"])
def test_keep_holds_for_a_disk_that_the_file_may_have_renamed(tmp_path, before_the_edit):
    assert written(tmp_path, **pool(disks=DISKS)).kept([before_the_edit, "main-0-data-logs"]) == [before_the_edit]


@pytest.mark.parametrize("mistake", [pool(keep=True), pool(count=-1), {"ssh": {"jump_host": ["gate"]}}])
def test_a_mistake_keeps_every_disk_and_hides_neither_the_names_nor_protect(tmp_path, mistake):
    placing = {"name": "other", "unique_id": "abc123", "azure": {"resource_group": "my-rg"}}
    found = written(tmp_path, protect=True, **placing, **mistake)
    assert found.kept(KEYS) == KEYS
    assert found.is_protected
    assert (found.plan.names, found.plan.spec.azure.resource_group) == (plan_of(AZURE, **placing).names, "my-rg")


@pytest.mark.parametrize(
    ("changes", "is_protected"),
    [
        ({"protected": True}, True),
        (pool(protect=True), True),
        ({"protected": False}, False),
        ({"tags": {"protected": True}, "gcp": {"project": "mine"}}, False),
    ],
)
def test_protect_holds_even_if_it_is_misspelt_or_misplaced(tmp_path, changes, is_protected):
    assert written(tmp_path, **changes).is_protected == is_protected


def test_protect_holds_beside_the_clusters_key(tmp_path):
    stack = Stack(tmp_path)
    stack.config["protect"] = True
    assert Written.read(Export(project=stack.configure(AZURE).project, stack="dev")).is_protected


def test_a_file_that_only_adds_a_task_to_ones_own_program_has_no_mistake(tmp_path):
    only_a_task = {"task": {"run": "true"}}
    assert written(tmp_path, only_a_task).mistake
    (tmp_path / "__main__.py").write_text("from lodger import AzureCluster\n")
    assert written(tmp_path, only_a_task).mistake is None
