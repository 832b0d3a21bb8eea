"""Which nodes `lodger stop` and `start` act on, and what they refuse."""

import pytest

from lodger.planner.summary import estimate
from support.released import Released

AZURE, GCP = "azure-own-group", "gcp-moved"
CLOUDS = pytest.mark.parametrize("name", [AZURE, GCP])


def with_a_mistake(files):
    files.edit(pools={"head": {"count": "many"}}, unheard_of=1)


def with_a_missing_input(files):
    files.config["lodger:from"] = ["gone.yaml"]
    files.edit()


def with_a_broken_input(files):
    with_a_missing_input(files)
    (files.root / "gone.yaml").write_bytes(b"\xff[")


def with_broken_yaml(files):
    files.project.stack_path("dev").write_text("config:\n  lodger:cluster: [\n")


@CLOUDS
@pytest.mark.parametrize("spoil", [with_a_mistake, with_a_missing_input, with_a_broken_input, with_broken_yaml])
def test_no_mistake_in_the_files_blocks_a_command_that_works_from_the_state(replay, name, spoil):
    stack = replay(name)
    everything, disks = stack.running(), [each for each in stack.left() if "-data-" in each]
    spoil(stack.files)
    stack.lodger("stop")
    assert set(stack.states().values()) == {"stopped"}
    stack.lodger("start")
    assert stack.running() == everything
    assert "Host " in stack.lodger("ssh", "--config").stdout
    stack.agent = lambda *_, **__: []
    assert stack.lodger("jobs", "--json").stdout.strip() == "[]"
    stack.agent = lambda *_, **__: {"jobs": [], "uploads": []}
    before = stack.left()
    # Nobody can tell whether a stack file that is not YAML protects the cluster.
    may_protect = spoil is with_broken_yaml
    stack.lodger("down", "--yes", status=int(may_protect))
    assert stack.left() == (before if may_protect else disks)


@pytest.mark.parametrize(
    ("name", "billed"),
    [
        (AZURE, "2 boot disks, 1 public address, the NAT gateway and its address."),
        (GCP, "3 boot disks, 1 data disk (100 GB, 1 kept after destroy)."),
    ],
)
def test_stop_says_the_cost_of_what_is_deployed_and_not_of_a_later_edit(replay, name, billed):
    stack, expected = replay(name), estimate(Released(name).plan())
    stack.files.edit(pools={"head": {"disk_gb": 2000}})
    said = stack.lodger("stop").stdout
    assert f"Still billed: {billed}" in said
    assert f"Cost of the stopped nodes: {expected.stopped.in_full}." in said
    assert f"US dollars as of {expected.as_of}" in said


def test_a_node_that_refuses_is_told_from_one_that_is_gone(replay):
    stack = replay("azure-moved")
    first, second = stack.record("head-0"), stack.record("head-1")
    stack.store.remove(stack.record("gpu-0"))
    stack.roles = [f"Owner@{first.id}"]
    refused = stack.lodger("stop", status=1)
    assert ("head-1: " in refused.stderr, "head-0: " in refused.stderr, refused.stdout) == (True, False, "")
    assert stack.running() == [second.name]
    assert "gone" not in stack.states().values()

    stack.roles = ["Owner"]
    stopped = stack.lodger("stop")
    assert "gpu-0 no longer exists" in stopped.stderr
    assert "Stopped 2 nodes" in stopped.stdout

    stack.roles = [f"Owner@{first.id}"]
    assert "head-1: " in stack.lodger("start", status=1).stderr
    assert stack.running() == [first.name]


def test_flex_start_nodes_cannot_stop_and_the_others_stop_all_the_same(replay):
    stack = replay("gcp")
    assert "Flex-start nodes cannot stop: flex" in stack.lodger("stop", status=1).stderr
    assert ["-flex-" in name for name in stack.running()] == [True, True]


@CLOUDS
def test_a_vm_that_the_state_lacks_is_stopped_only_with_a_yes(replay, name):
    stack = replay(name)
    stack.unfinish()
    vm = stack.forget("gpu-0")
    assert vm.id in stack.lodger("stop", status=1).stderr
    assert stack.running() == [vm.name]
    assert "no finished cluster" in stack.lodger("start", status=1).stderr


def test_a_teammates_cluster_is_not_taken_for_the_stacks_own(replay):
    stack = replay("gcp-by-hand")
    running, stack.state = stack.running(), {}
    stack.files.edit(name="mine")
    assert "no finished cluster" in stack.lodger("stop", "--yes", status=1).stderr
    assert stack.running() == running


def test_a_search_that_failed_does_not_pass_for_a_cluster_without_nodes(replay):
    stack = replay(GCP)
    stack.cluster["nodes"] = []
    stack.state["resources"] = [each for each in stack.state["resources"] if not each["type"].endswith(":Instance")]
    stack.without_rights("compute.instances.list")
    assert "may be running" in stack.lodger("stop", status=1).stderr


def test_local_ssds_that_cannot_be_looked_at_are_not_erased_without_a_yes(replay):
    stack = replay(AZURE)
    stack.cluster["nodes"][1]["local_ssd"] = True
    assert "erases the local SSDs of gpu-0" in stack.lodger("stop", status=1).stderr
    assert len(stack.running()) == 2
    stack.lodger("stop", "--yes")
    assert stack.running() == []


class Agent:
    """Each node runs a job until it is cancelled."""

    def __init__(self, uploads=(), on_cancel=lambda: None):
        self.jobs, self.uploads, self.on_cancel = ["a"], list(uploads), on_cancel

    def __call__(self, node, request, job_ids=(), **_):
        if request != "wind_up":
            return {"status": 0, "output": "empty"}
        if job_ids:
            self.jobs = [each for each in self.jobs if each not in job_ids]
            self.on_cancel()
        return {"jobs": list(self.jobs), "uploads": self.uploads}


def test_a_node_that_cannot_be_reached_is_named_and_stopped_with_the_others(replay):
    stack, agent = replay(AZURE), Agent()
    unreachable = stack.agent
    stack.agent = lambda node, *more, **facts: (agent if node.pool == "head" else unreachable)(node, *more, **facts)
    assert "gpu-0 could not be reached" in stack.lodger("stop", "--yes").stderr
    assert (agent.jobs, stack.running()) == ([], [])


ENDINGS = pytest.mark.parametrize("command", ["stop", "down"])


@ENDINGS
def test_a_job_is_cancelled_only_with_a_yes_and_before_its_node_ends(replay, command):
    stack, running_then = replay(AZURE), []
    stack.agent = Agent(on_cancel=lambda: running_then.append(len(stack.running())))
    assert "Job a is running on head-0, gpu-0" in stack.lodger(command, status=1).stderr
    assert (stack.agent.jobs, len(stack.running())) == (["a"], 2)
    stack.lodger(command, "--yes")
    assert (set(running_then), stack.running()) == ({2}, [])


@ENDINGS
@pytest.mark.parametrize("change", ["job", "node"])
def test_a_yes_covers_neither_a_later_job_nor_another_node(replay, command, change):
    stack = replay(AZURE)

    def meanwhile():
        if change == "job":
            stack.agent.jobs = ["b"]
        else:
            stack.cluster["nodes"][0]["uid"] = stack.entry("head-0")["created"] = "later"
            stack.entry("head-0")["outputs"]["vmId"] = "later"

    stack.agent = Agent(on_cancel=meanwhile)
    assert "meanwhile" in stack.lodger(command, "--yes", status=1).stderr
    assert len(stack.running()) == 2


@pytest.mark.parametrize(
    ("command", "is_mounted", "blocks"), [("stop", True, True), ("stop", False, False), ("down", False, True)]
)
def test_only_a_second_flag_drops_files_that_cannot_be_uploaded(replay, command, is_mounted, blocks):
    stack = replay(AZURE)
    stack.agent = Agent([{"names": ["model"], "count": 3, "obstacle": "it is open", "is_mounted": is_mounted}])
    if blocks:
        assert "model and 2 more" in stack.lodger(command, "--yes", status=1).stderr
        assert len(stack.running()) == 2
    stack.lodger(command, "--yes", *(["--drop-uploads"] if blocks else []))
    assert stack.running() == []


@pytest.mark.parametrize(
    ("planned", "operations"),
    [({"same": 5, "read": 1}, ["refresh", "preview", "up"]), ({"same": 4, "delete": 1}, ["refresh", "preview"])],
)
def test_start_updates_the_outputs_only_if_that_applies_no_edit(replay, planned, operations):
    stack = replay(GCP)
    stack.pulumi.planned = planned
    assert ("lodger ssh dev --config" in stack.lodger("start").stderr) == ("up" not in operations)
    assert stack.pulumi.operations == operations


def test_a_refresh_that_fails_after_start_shows_pulumis_reason(replay):
    stack = replay(GCP)
    stack.pulumi.failures["refresh"] = ["compute.networks.get is missing"]
    said = stack.lodger("start", status=1).stderr
    assert "The nodes are running" in said
    assert "compute.networks.get" in said
