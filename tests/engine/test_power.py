"""What `lodger stop` and `start` leave for the engine: stopped nodes, and new addresses."""

import json

from lodger.stack.state import Deployment, Export
from support.common import AZURE, GCP
from support.engine import writes


def power(stack, kind, key):
    return [vm.state[key] for vm in sorted(stack.records(kind), key=lambda vm: vm.name)]


def test_azure_deallocates_and_can_be_destroyed_while_stopped(stack, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    task = {"secrets": ["TOKEN"], "envs": {"PLACE": "nowhere-but-here"}, "run": "train-the-model"}
    stack.configure(AZURE, public_ips="head", pools={"main": {"count": 2}}, task=task).up()
    state = json.dumps(stack.state())
    assert not [text for text in ("hunter2", "nowhere-but-here", "train-the-model") if text in state]

    stack.lodger("stop")
    assert power(stack, "VirtualMachine", "powerState") == ["deallocated"] * 2
    stack.edit(task={"run": "another-command"}).expect_no_changes()
    stack.destroy()
    assert stack.leftovers() == []


def addresses(nodes):
    return [node["public_ip"] for node in nodes]


def test_gcp_has_the_new_addresses_after_start_and_applies_no_pending_edit(stack):
    settings = {**GCP, "head": "main", "pools": {"main": {}, "gpu": {"machine": "a2-ultragpu-1g"}}}
    stack.configure(settings).up()
    first = stack.outputs()
    assert "erases the local SSDs of gpu-0." in stack.lodger("stop", ok=False).stderr
    assert power(stack, "Instance", "currentStatus") == ["RUNNING"] * 2
    stack.lodger("stop", "--yes")
    assert power(stack, "Instance", "currentStatus") == ["TERMINATED"] * 2

    stack.edit(pools={"main": {"count": 2}, "gpu": None})
    started = stack.lodger("start")
    assert "changes pending" in started.stderr
    assert not writes(started)
    assert stack.outputs() == first
    live = addresses(stack.status()["nodes"])
    export = Export.of(stack.project, stack.name, {"deployment": {"resources": stack.state()}})
    stored = Deployment.among(export.components(None), export).record
    assert live == [node.public_ip for node in stored.nodes]
    assert not set(live) & set(addresses(first["nodes"]))

    assert stack.configure(settings).lodger("start").stderr == "Starting 2 nodes.\nReading the new addresses.\n"
    outputs = stack.outputs()
    assert addresses(outputs["nodes"]) == live
    assert all(f"HostName {address}\n" in outputs["ssh_config"] for address in live)
    stack.expect_no_changes()

    stack.lodger("stop", "--yes")
    stack.destroy()
    assert stack.leftovers() == []
