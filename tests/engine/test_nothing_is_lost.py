"""Seeded sequences of edits and mishaps. Data goes only with consent, and `lodger status` shows every VM.

Each sequence has every kind of event once. The seed picks their order, the edits, the commands and the moments.
"""

import random
import re
from contextlib import contextmanager, nullcontext

import pytest

from lodger.settings.layers import merge
from support.common import AZURE, GCP, pool
from support.engine import YES, kind
from support.mishaps import add_storage_account, agreeing_late, failing_state_reads, in_a_fresh_clone
from support.recovery import mend_local_backend

BASES = {"azure": AZURE, "gcp": GCP}
MOVES = {
    "azure": [{"zone": 2}, {"region": "eastus"}, {"azure": {"resource_group": "my-rg"}}],
    "gcp": [{"zone": "us-central1-b"}, {"gcp": {"subnet": "ml"}}],
}
A_VM = "*-main-?-??????"


def disk(name, **settings):
    return pool(disks={name: {"gb": 10, "path": f"/{name}", **settings}})


class Life:
    """A stack, and the rules that each command on it must obey."""

    def __init__(self, stack, cloud, seed):
        self.stack, self.cloud, self.chance = stack, cloud, random.Random(f"{cloud} {seed}")
        self.names = (f"d{number}" for number in range(100))
        spot = pool(count=2, disk_gb=100, spot=True, on_eviction=self.chance.choice(["stop", "delete"]))
        start = merge(merge(spot, disk("work")), disk("results", keep=True))
        stack.conditions = {"roles": ["Contributor" if cloud == "azure" else "editor"]}
        stack.configure(merge(BASES[cloud], start), unique_id="abc123").up()

    @property
    def config(self):
        return self.stack.config["lodger:cluster"]

    def edit(self, changes):
        print("  edit:", changes)
        self.stack.edit(**changes)

    def some_edit(self):
        chance, name = self.chance, self.chance.choice(list(self.config["pools"]["main"].get("disks") or ["work"]))
        return chance.choice(
            [
                pool(disks={name: None}),
                disk(name, keep=True),
                disk(name, keep=False),
                disk(next(self.names)),
                merge(pool(disks={name: None}), disk(next(self.names))),
                pool(count=chance.randint(1, 3)),
                self.replacement(),
                {"name": "other"},
                chance.choice(MOVES[self.cloud]),
            ]
        )

    def replacement(self):
        return pool(disk_gb=self.config["pools"]["main"]["disk_gb"] - 1)

    def in_file(self, id_):
        """The settings that the stack file has for the disk of that id, and whether it has the disk's node too."""
        index, name = re.search(r"-main-(\d)-data-(\w+)-", id_).groups()
        main = self.config["pools"]["main"]
        return main.get("disks", {}).get(name), int(index) < main["count"]

    def put_data_everywhere(self):
        for group in self.stack.records("ResourceGroup"):
            add_storage_account(self.stack, group)
        with self.stack.world() as world:
            for each in (each for each in world.store.records.values() if kind(each.type) == "Disk"):
                each.state["content"] = "work"

    def data(self):
        records = self.stack.cloud.records.values()
        return {each.id: each for each in records if each.foreign or "content" in each.state}

    def retained(self):
        return {each["id"] for each in self.stack.state() if each.get("retainOnDelete")}

    @contextmanager
    def watching(self):
        """Yields a list that afterwards has the ids of the data disks that were lost, none of which was kept."""
        self.put_data_everywhere()
        before, retained, lost = self.data(), self.retained(), []
        yield lost
        mend_local_backend(self.stack)
        lost += before.keys() - self.data().keys()
        print("  lost:", lost)
        assert not [id_ for id_ in lost if before[id_].foreign or id_ in retained]

    def run(self, command, mishap=None, **conditions):
        """`command` is `up`, `destroy`, `launch` or `down`."""
        print("  run:", command, conditions)
        is_plain = command in ("up", "destroy")
        with self.watching() as lost, mishap or nullcontext():
            if is_plain:
                outcome = self.stack.pulumi(command, *YES, ok=None, **conditions)
            else:
                outcome = self.stack.lodger(command, "--yes", ok=None, **conditions)
        print("  exit:", outcome.exit_status, outcome.diagnostics[-600:] * bool(outcome.exit_status))
        if command == "up":
            assert not [id_ for id_ in lost if all(self.in_file(id_))]
        elif not is_plain:
            self.check_named(lost, outcome.stderr)
        return outcome

    def check_named(self, lost, shown):
        for id_ in lost:
            assert f"The data disk {id_.rpartition('/')[2]} is deleted" in shown
            assert not (self.in_file(id_)[0] or {}).get("keep")

    def check_status(self):
        if vms := set(self.stack.nodes()):
            assert {node["name"] for node in self.stack.status()["nodes"] if node["state"] != "gone"} == vms

    def apply(self, changes, command=None, **options):
        """As a person does, it takes an edit back that is refused."""
        before = self.config
        self.edit(changes)
        outcome = self.run(command or self.chance.choice(["up", "up", "launch"]), **options)
        if outcome.exit_status and not any(call.is_write for call in outcome.calls):
            self.stack.configure(before)
        return outcome

    def an_edit(self):
        self.apply(self.some_edit())

    def an_eviction(self):
        if nodes := sorted(self.stack.nodes()):
            with self.stack.world() as world:
                world.evict(self.chance.choice(nodes))

    def a_kill_in_a_replacement(self):
        self.apply(self.replacement(), "up", faults=[f"kill:create {A_VM}"])
        self.check_status()
        assert self.run("launch").exit_status == 0

    def a_kill(self):
        changes, moment = self.chance.choice(
            [
                (disk(next(self.names)), "create *-data-*"),
                (disk(next(self.names), keep=True), "create *-data-*"),
                (disk(next(self.names)), f"update {A_VM}"),
                (pool(count=self.config["pools"]["main"]["count"] + 1), f"create {A_VM}"),
                (self.replacement(), f"delete {A_VM}"),
            ]
        )
        self.apply(changes, "up", faults=[f"kill:{moment}"])
        self.stack.pulumi("cancel", "--yes", ok=None)

    def a_failing_state_read(self):
        command, after = self.chance.choice([("up", 0), ("up", 0), ("launch", 1), ("down", 1)])
        move = self.chance.choice(MOVES[self.cloud])
        assert self.apply(move, command, mishap=failing_state_reads(self.stack, after)).exit_status
        with failing_state_reads(self.stack):
            self.check_status()

    def an_up_during_the_question(self):
        theirs, made = merge(self.config, disk(next(self.names))), []
        command = self.chance.choice(["down", "down", "launch"])
        self.edit(self.replacement())
        with self.watching() as lost:
            outcome = agreeing_late(self.stack, command, lambda meanwhile: made.append(meanwhile.up_with(theirs)))
        print("  run:", command, made, outcome.exit_status, outcome.stderr[-600:])
        deleted = [call.id for call in outcome.calls if call.verb == "delete" and kind(call.type) == "Disk"]
        self.check_named(deleted, outcome.stdout)
        # Their up also applies what this file has dropped.
        assert not [id_ for id_ in lost if id_ not in deleted and all(self.in_file(id_))]

    def an_up_in_a_fresh_clone(self):
        with self.watching() as lost, in_a_fresh_clone(self.stack):
            self.stack.up(ok=None)
            self.check_status()
            self.stack.destroy()
        assert not lost

    def the_end(self):
        self.edit(self.chance.choice([{}, disk("work", keep=True)]))
        if self.chance.random() < 0.5:
            self.run("destroy")
            self.check_status()
        down = self.run("down")
        assert not self.stack.nodes()
        assert not [disk.name for disk in self.stack.records("Disk") if disk.name not in down.stdout]
        # Plain Pulumi forgets a disk at whose create it was killed. Such a disk is listed, and not deleted.
        assert down.exit_status == ("should have gone. The line below each deletes it:\n  - disk " in down.stdout)


EVENTS = (
    *(Life.an_edit, Life.an_eviction, Life.a_kill, Life.a_kill_in_a_replacement),
    *(Life.a_failing_state_read, Life.an_up_during_the_question, Life.an_up_in_a_fresh_clone),
)


@pytest.mark.long
@pytest.mark.parametrize("cloud", BASES)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(1, 16))])
def test_no_sequence_loses_data_unasked_or_hides_a_vm(stack, cloud, seed):
    life = Life(stack, cloud, seed)
    events = [*EVENTS, *[Life.an_edit] * (2 if seed else 0)]
    life.chance.shuffle(events)
    for event in events:
        print(event.__name__)
        event(life)
        life.check_status()
    life.the_end()
