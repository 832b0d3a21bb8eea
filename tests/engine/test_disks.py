"""Data disks through the engine: what outlives what, and which edits are refused before any write."""

import random

import pytest
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.settings.layers import merge
from support.common import AZURE, GCP, OTHER_KEY, pool
from support.edits import DATA, KMS_KEY, WITH_DATA
from support.engine import writes
from support.many import Many

BASES = {"azure": merge(AZURE, {"azure": {"resource_group": "my-rg"}}), "gcp": merge(GCP, {"gcp": {"subnet": "ml"}})}
CLOUDS = pytest.mark.parametrize("cloud", BASES)
MOVES = {"azure": {"zone": 2}, "gcp": {"zone": "us-central1-b"}}
ENCRYPTION = {"azure": {"azure": {"disk_encryption_set": "keys/mine"}}, "gcp": {"gcp": {"kms_key": KMS_KEY}}}
LOGS = {"gb": 10, "path": "/logs"}


def data(**changes):
    return pool(disks={"data": changes})


def write_to_disks(stack):
    """Leaves a mark that only the same disk can still have."""
    with stack.world() as world:
        for disk in (each for each in world.store.records.values() if each.type.endswith(":Disk")):
            disk.state["content"] = "work"


def held_by(stack, vm):
    return sorted(stack.cloud.records[key].name.split("-")[-2] for key in vm.uses if "/disks/" in key)


def the_vm(stack):
    [vm] = stack.records("VirtualMachine", "Instance")
    return vm


def attach_by_hand(stack, cloud):
    with stack.world() as world:
        vm = world.store.get(the_vm(stack).id)
        id_ = f"{vm.id.rsplit('/', 2)[0]}/disks/their-datasets-1"
        getattr(world, cloud)().seed(id_)
        vm.uses.append(id_.lower())
        if cloud == "gcp":
            vm.inputs["attachedDisks"].append({"source": id_, "deviceName": "datasets"})
        else:
            vm.inputs["storageProfile"]["dataDisks"].append(
                {"lun": 1, "createOption": "Attach", "managedDisk": {"id": id_}}
            )


@CLOUDS
def test_disks_come_grow_and_go_on_a_running_node_and_spare_one_that_a_person_attached(stack, cloud):
    stack.configure(BASES[cloud]).up()
    nodes = stack.nodes()
    stack.edit(**WITH_DATA).up()
    attach_by_hand(stack, cloud)
    stack.edit(**pool(disks={"data": {"gb": 200}, "a": LOGS})).up()
    assert held_by(stack, the_vm(stack)) == ["a", "data", "datasets"]
    assert sorted(disk.inputs.get("size") or disk.inputs["diskSizeGB"] for disk in stack.records("Disk")) == [10, 200]
    stack.expect_no_changes()

    removed = stack.edit(**pool(disks=None)).up()
    assert "This deletes data disks" in removed.stdout
    assert [call.verb for call in removed.calls if call.is_write] == ["update", "delete", "delete"]
    assert held_by(stack, the_vm(stack)) == ["datasets"]
    assert stack.nodes() == nodes
    stack.expect_no_changes()


@CLOUDS
def test_a_disk_outlives_a_new_key_and_an_eviction(stack, cloud):
    stack.configure(merge(BASES[cloud], WITH_DATA), **pool(spot=True)).up()
    write_to_disks(stack)
    with stack.world() as world:
        world.evict("main-0")
    stack.up()
    nodes = stack.nodes()
    stack.edit(ssh={"public_key": OTHER_KEY}, **pool(on_eviction="stop")).up(faults=["quota"], ok=False)
    stack.up()
    assert stack.nodes() != nodes
    assert OTHER_KEY in str(the_vm(stack).inputs)
    assert held_by(stack, the_vm(stack)) == ["data"]
    assert [disk.state["content"] for disk in stack.records("Disk")] == ["work"]


@pytest.mark.parametrize("cloud", ["azure", pytest.param("gcp", marks=pytest.mark.smoke)])
def test_a_kept_disk_outlives_destroy_and_is_taken_up_again(stack, cloud):
    stack.conditions = {"roles": ["Owner", "roles/owner"]}
    shown = stack.configure(merge(BASES[cloud], ENCRYPTION[cloud]), **data(**DATA, keep=True)).up()
    assert "kept after destroy, and billed until you delete it" in shown.stdout
    write_to_disks(stack)
    stack.destroy()
    [disk] = stack.records("Disk")
    assert stack.leftovers() == [disk.id]

    refused = stack.edit(**data(gb=50)).up(ok=False)
    assert "pools.main.disks.data.gb: " in refused.stdout
    assert not any(call.is_write for call in refused.calls)
    again = stack.edit(tags={"team": "ml"}, **data(gb=150)).up()
    assert "once more to grow it to 150 GB" in again.stdout
    assert held_by(stack, the_vm(stack)) == ["data"]
    assert writes(stack.edit(**data(keep=False)).up()) == {"update Disk": 1}
    assert [disk.state["content"] for disk in stack.records("Disk")] == ["work"]
    stack.destroy()
    assert stack.leftovers() == []


def test_keep_reaches_plain_destroy_with_an_up_and_holds_in_a_generated_group(stack):
    stack.configure(AZURE, **WITH_DATA).up()
    [disk] = (each for each in stack.records("Disk") if "-data-" in each.name)
    stack.edit(**data(keep=True)).up()
    stack.destroy()
    assert stack.leftovers() == [disk.id]
    stack.up()
    assert held_by(stack, the_vm(stack)) == ["data"]


WITH_SECRET_KEYS = """
import json, pathlib, lodger, pulumi
azure, gcp = json.loads(pathlib.Path("clusters.json").read_text()).values()
azure["azure"]["disk_encryption_set"] = pulumi.Output.secret(azure["azure"]["disk_encryption_set"])
azure["azure"]["resource_group"] = pulumi.Output.from_input("my-rg")
gcp["gcp"]["kms_key"] = pulumi.Output.secret(gcp["gcp"]["kms_key"])
lodger.AzureCluster("azure", azure)
lodger.GcpCluster("gcp", gcp)
"""


@pytest.mark.engine
def test_a_key_that_is_a_secret_output_is_no_change_and_its_disks_can_be_removed(tmp_path):
    stack = Many(tmp_path, roles=["Owner", "roles/owner"])
    keys = "/subscriptions/s/resourceGroups/keys/providers/Microsoft.Compute/diskEncryptionSets/mine"
    encrypted = {"azure": {"azure": {"disk_encryption_set": keys}}, "gcp": ENCRYPTION["gcp"]}

    def declare(disks):
        stack.declare({cloud: merge(merge(BASES[cloud], encrypted[cloud]), disks) for cloud in BASES})
        (stack.root / "__main__.py").write_text(WITH_SECRET_KEYS)
        return stack

    assert "Give your group retain_on_delete" in declare(data(**DATA, keep=True)).up().stdout
    stack.expect_no_changes()
    assert writes(declare({}).up()) == {"update VirtualMachine": 1, "update Instance": 1}
    assert [held_by(stack, vm) for vm in stack.records("VirtualMachine", "Instance")] == [[], []]


@pytest.mark.engine
def test_a_rehearsal_counts_a_kept_disk_as_no_leftover(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sets = ["cloud=gcp", "region=us-east1", "gcp.subnet=ml", "pools.a.disks.data={gb: 10, path: /data, keep: true}"]
    result = CliRunner().invoke(main, ["rehearse", *(f"--set={each}" for each in sets)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "none but the disks with keep: true (1)" in result.stdout


def random_edit(chance, cloud):
    machines = ["Standard_D4_v3", "Standard_D2s_v6"] if cloud == "azure" else ["e2-standard-4", "n4-standard-2"]
    disk = {chance.choice(["data", "logs"]): chance.choice([None, {"keep": True}, {"keep": False}, {"tier": "low"}])}
    return chance.choice(
        [
            *(pool(disks=disk) for _ in range(3)),
            data(gb=chance.choice([50, 100, 200]), path=chance.choice(["/data", "/work"])),
            pool(disks={"data": None, "logs": LOGS}),
            pool(disks={"logs": LOGS}),
            pool(count=chance.randint(1, 3)),
            pool(machine=chance.choice(machines)),
            pool(spot=True, on_eviction=chance.choice(["stop", "delete"])),
            pool(disk_gb=chance.choice([100, 300])),
            {"ssh": {"public_key": OTHER_KEY}},
            {"name": "other"},
            {"unique_id": "mine"},
            MOVES[cloud],
            ENCRYPTION[cloud],
        ]
    )


def stored_disks(stack):
    """Each disk's id and whether it is kept, by its cluster and the rest of its logical name."""
    disks = (each for each in stack.state() if each["type"].endswith(":Disk"))
    return {
        tuple(each["urn"].rpartition("::")[2].split("-main-")): (each["id"], bool(each.get("retainOnDelete")))
        for each in disks
    }


def asked_for(config):
    main = config["pools"]["main"]
    return {f"{index}-data-{name}" for index in range(main.get("count", 1)) for name in main.get("disks", ())}


@pytest.mark.engine
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(1, 6))])
def test_no_sequence_of_edits_loses_a_disk_that_the_config_still_has(tmp_path, seed):
    chance, stack = random.Random(seed), Many(tmp_path, roles=["Owner", "roles/owner"])
    start = pool(count=2, disks={"data": DATA, "logs": LOGS})
    configs = {f"{cloud}{n}": merge(base, start) for cloud, base in BASES.items() for n in range(5)}
    stack.declare(configs).up()
    outcomes = set()
    for _ in range(4):
        write_to_disks(stack)
        before = stored_disks(stack)
        edited = dict(configs)
        for name, config in configs.items():
            for _ in range(chance.randint(1, 2)):
                edited[name] = merge(edited[name], random_edit(chance, config["cloud"]))
        refused = stack.refusals(edited)
        configs = {name: configs[name] if name in refused else edited[name] for name in configs}
        said = stack.declare(configs).up().stdout
        after = stored_disks(stack)
        for (name, key), (id_, was_kept) in before.items():
            survives = (disk := stack.cloud.get(id_)) is not None and "content" in disk.state
            if key in asked_for(configs[name]):
                assert (survives, after[name, key][0]) == (True, id_), (name, edited[name])
            else:
                assert survives == was_kept, (name, edited[name])
                assert id_ in said
                outcomes.add("removed")
        outcomes |= {"refused" if name in refused else "applied" for name in configs}
    assert outcomes == {"applied", "refused", "removed"}
