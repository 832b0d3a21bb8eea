"""What `status`, `stop` and `down` take from a stack file, with and without a mistake."""

import pytest

from lodger.config.stack_edit import stack_text
from lodger.errors import LodgerError
from lodger.stack.current_config import CurrentConfig
from lodger.stack.state import Export
from support.common import AZURE, plan_of, pool, stored
from support.engine import Stack

DISKS = {"kept": {"gb": 10, "path": "/kept", "keep": True}, "logs": {"gb": 10, "path": "/logs", "keep": False}}
KEYS = ["main-0-data-kept", "main-7-data-kept", "main-0-data-logs", "gone-0-data-kept"]
BROKEN = "config:\n  lodger:cluster:\n    pools: [\n"


@pytest.fixture
def files(tmp_path):
    return Stack(tmp_path)


def read(files, keys=KEYS, **flags):
    disks = [stored("azure-native:compute:Disk", key, f"/disks/{key}", **flags) for key in keys]
    return CurrentConfig.read(Export(disks, project=files.project, stack="dev"))


def kept(config):
    return [each.key for each in config.before_destroy().resources if each.is_retained]


def is_protected(config):
    try:
        config.before_destroy()
    except LodgerError:
        return True
    return False


def test_keep_holds_for_every_node_of_the_pool_and_for_no_other_disk(files):
    assert kept(read(files.configure(AZURE, **pool(disks=DISKS)))) == ["main-0-data-kept", "main-7-data-kept"]


def test_a_disk_that_the_state_keeps_stays_whatever_the_file_says(files):
    assert kept(read(files.configure(AZURE, **pool(disks=DISKS)), is_retained=True)) == KEYS


@pytest.mark.parametrize("before_the_edit", ["old-0-data-kept", "main-0-data-old"])
def test_keep_holds_for_a_disk_that_the_file_may_have_renamed(files, before_the_edit):
    files.configure(AZURE, **pool(disks=DISKS))
    assert kept(read(files, [before_the_edit, "main-0-data-logs"])) == [before_the_edit]


@pytest.mark.parametrize("mistake", [pool(keep=True), pool(count=-1), {"ssh": {"jump_host": ["gate"]}}])
def test_a_mistake_keeps_every_disk_and_hides_neither_the_names_nor_protect(files, mistake):
    naming = {"name": "other", "unique_id": "abc123", "azure": {"resource_group": "my-rg"}}
    found = read(files.configure(AZURE, **naming, **mistake))
    assert kept(found) == KEYS
    assert (found.plan.names, found.plan.spec.azure.resource_group) == (plan_of(AZURE, **naming).names, "my-rg")
    assert is_protected(read(files.edit(protect=True)))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"protect": True}, True),
        ({"protected": True}, True),
        ({"protected": "yes"}, True),
        (pool(protect=True), True),
        ({"protect": False}, False),
        ({"protected": False}, False),
        ({"tags": {"protected": True}, "gcp": {"project": "mine"}}, False),
    ],
)
def test_protect_holds_even_if_it_is_misspelt_or_misplaced(files, changes, expected):
    assert is_protected(read(files.configure(AZURE, **changes))) is expected


def test_protect_holds_beside_the_clusters_key_and_in_the_state_alone(files):
    assert is_protected(read(files.configure(AZURE), is_protected=True))
    files.config["protect"] = True
    assert is_protected(read(files.configure(AZURE)))
    assert not is_protected(read(files, keys=[]))


@pytest.mark.parametrize("more", ["", "    protect: yes\n", "  lodger:from: [protected.yaml]\n"])
def test_a_stack_file_that_cannot_be_parsed_may_protect_and_so_stops_a_destroy(files, more):
    files.project.stack_path("dev").write_text(BROKEN + more)
    assert is_protected(read(files))
    assert not is_protected(read(files, keys=[]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, False),
        ("", False),
        ("protect: false\nproject: mine\n", False),
        ("gcp: {project: on-prem-ml}\n", False),
        ("# protect: true\n", False),
        ("protect: true\n", True),
        ("protect: yes\n", True),
        ("protected:True\n", True),
        ('{"cloud": "azure", "protect": true\n', True),
    ],
)
def test_an_input_file_that_cannot_be_parsed_keeps_every_disk_and_may_still_protect(files, text, expected, encoding):
    files.config["lodger:from"] = ["cluster.yaml"]
    if text is not None:
        (files.root / "cluster.yaml").write_text(f"{text}pools: [\n", encoding)
    found = read(files.configure(AZURE, unique_id="abc123"))
    assert found.plan.names == plan_of(AZURE, unique_id="abc123").names
    assert is_protected(found) is expected
    assert expected or kept(found) == KEYS


@pytest.mark.parametrize("indent", ["", "  "])
def test_a_keep_that_has_slipped_out_of_the_cluster_keeps_every_disk(files, indent):
    text = stack_text({"lodger:cluster": AZURE})
    files.project.stack_path("dev").write_text(text)
    assert kept(read(files)) == []
    files.project.stack_path("dev").write_text(f"{text}{indent}keep: true\n")
    assert kept(read(files)) == KEYS


def test_a_file_that_only_adds_a_task_to_ones_own_program_has_no_mistake(files):
    assert read(files.configure({"task": {"run": "true"}})).mistake
    (files.root / "__main__.py").write_text("from lodger import AzureCluster\n")
    assert (read(files).mistake, kept(read(files))) == (None, [])
