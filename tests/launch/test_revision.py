"""What `--from`, `--set` and `--allow-from` do to a stack file that exists."""

import pytest

from lodger.config.target import Target
from lodger.errors import InputError
from lodger.launch.new_stack import prepare
from lodger.launch.revision import revised
from lodger.launch.stack_draft import save_stack_text
from support.common import GCP, KEY, OTHER_KEY

TASK = "resources: {infra: gcp/us-central1, accelerators: L4}\nenvs: {RATE: '0.10'}\nrun: python train.py\n"
FIRST = ("gcp.project=my-project", f"ssh.public_key={KEY}")


def revise(dev, *sets, files=(), ranges=()):
    revision = revised(dev.project, "dev", Target(None, [str(each) for each in files], sets), ranges, dev.root)
    save_stack_text(dev.project, "dev", revision.text)
    return revision


def initialise(dev, task):
    task.write_text(TASK)
    dev.path.write_text(prepare("dev", Target(None, [str(task)], FIRST), ["203.0.113.7"], dev.root, force=False).text)


@pytest.fixture(params=["inside", "outside"])
def task(request, dev, tmp_path_factory):
    """A file outside the project is copied into the stack file."""
    return (dev.root if request.param == "inside" else tmp_path_factory.mktemp("elsewhere")) / "task.yaml"


def test_the_command_that_made_a_stack_changes_nothing_even_after_a_move(dev, task):
    initialise(dev, task)
    for place in ("us-central1-a", "us-central1-c"):
        dev.move(place)
        text = dev.path.read_text()
        revise(dev, *FIRST, files=[task], ranges=["203.0.113.7"])
        assert dev.path.read_text() == text
        assert dev.plan().zone == place


def test_another_file_takes_the_place_of_the_task_and_the_nodes_stay(dev, task):
    initialise(dev, task)
    dev.move("us-central1-c")
    before = dev.plan()
    (other := task.with_name("other.yaml")).write_text("resources: {accelerators: L4}\nrun: python evaluate.py\n")
    revise(dev, files=[other])
    after = dev.plan()
    assert (after.spec.task.run, dict(after.spec.task.envs)) == ("python evaluate.py", {})
    assert (after.names, after.zone, after.public_keys) == (before.names, before.zone, before.public_keys)
    assert [(pool.name, pool.machine) for pool in after.pools] == [(pool.name, pool.machine) for pool in before.pools]
    assert after.spec.ssh.allow_from == before.spec.ssh.allow_from


def test_an_edit_to_the_file_counts(dev, task):
    initialise(dev, task)
    task.write_text(TASK.replace("train.py", "train.py --more") + "num_nodes: 2\n")
    revise(dev, files=[task])
    assert (dev.plan().spec.task.run, len(dev.plan().nodes)) == ("python train.py --more", 2)


def test_an_edit_touches_only_its_own_line(dev):
    dev.write_cluster(f"""
        cloud: azure  # The team's.
        region: westus
        ssh: {{public_key: {KEY}}}
        pools:
          # For the nightly run.
          main:
            count: 2  # Ask before you raise it.
        """)
    text = dev.path.read_text()
    revise(dev, "pools.main.count=3")
    assert dev.path.read_text() == text.replace("count: 2", "count: 3")


@pytest.mark.parametrize("edit", ["cpus=4+", "gpus=L4"])
def test_a_new_size_leaves_the_machine_to_the_state(dev, edit):
    revise(dev.write(GCP, pools={"main": {"machine": "n2-standard-8"}}), f"pools.main.{edit}")
    assert dev.plan().spec.pools["main"].machine is None


def test_a_new_pool_gets_only_what_was_typed_and_the_others_stay_as_they_are(dev):
    revise(dev.write(GCP), "pools.gpu.gpus=L4", "pools.gpu.spot=true", "head=main")
    assert dev.cluster["pools"] == {"main": {}, "gpu": {"gpus": "L4", "spot": True}}


def test_a_range_joins_those_that_are_there(dev):
    dev.write(GCP, ssh={"allow_from": "198.51.100.0/24"})
    for _ in range(2):
        revise(dev, ranges=["203.0.113.7/32"])
        assert dev.cluster["ssh"]["allow_from"] == ["198.51.100.0/24", "203.0.113.7/32"]


def test_a_key_file_is_written_down_as_its_text(dev, tmp_path_factory):
    (key := tmp_path_factory.mktemp("keys") / "mine.pub").write_text(OTHER_KEY)
    revise(dev.write(GCP), f"ssh.public_key={key}")
    assert dev.cluster["ssh"]["public_key"] == OTHER_KEY


@pytest.mark.parametrize(
    ("edit", "zone", "first"),
    [("pools.main.count=2", "us-central1-c", "us-central1-a"), ("zone=us-central1-f", "us-central1-f", None)],
)
def test_a_move_outlives_every_edit_but_one_of_the_place(dev, edit, zone, first):
    dev.write(GCP).move("us-central1-c")
    revise(dev, edit)
    assert (dev.plan().zone, dev.cluster.get("first_choice", {}).get("zone")) == (zone, first)


def test_a_set_that_a_move_overrules_gets_a_note(dev):
    dev.write(GCP).move("us-central1-c")
    [note] = revise(dev, "zone=us-central1-a").notes
    assert dev.plan().zone == "us-central1-c"
    assert note.startswith("--set zone: is already the stack's first choice")


def test_a_mistake_on_a_stack_that_has_moved_says_which_place_it_is_about(dev):
    dev.write(GCP).move("us-central1-c")
    with pytest.raises(InputError, match="remove first_choice from the stack file"):
        revise(dev, "region=us-east4")


def test_a_mistake_names_its_flag_and_an_edit_may_mend_the_file(dev):
    with pytest.raises(InputError, match=r"pools\.main\.count \(--set"):
        revise(dev.write(GCP), "pools.main.count=many")
    revise(dev.write(GCP, pools={"main": {"count": "many"}}), "pools.main.count=2")
    assert len(dev.plan().nodes) == 2
