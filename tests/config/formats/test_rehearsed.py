"""The files of the three reports that Lodger answers, on the real engine."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from lodger.cli.main import main
from support.common import KEY, shared
from support.engine import Stack, kind

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("files")]


def lodger(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_a_contributor_rehearses_a_task_in_an_existing_group():
    Path("task.yaml").write_text("resources: {cloud: azure, instance_type: Standard_NC24ads_A100_v4, region: westus}")
    Path("config.yaml").write_text("azure: {resource_group_vm: my-rg}")
    result = lodger("rehearse", "--from", "task.yaml", "--from", "config.yaml")
    assert result.exit_code == 0, result.output
    assert all(text in result.stdout for text in ("as Contributor", "Standard_NC24ads_A100_v4", "rehearsal passed"))


def test_a_contributor_deploys_rays_full_example_and_its_vm_has_a_login():
    Path(".ssh").mkdir()
    Path(".ssh/id_rsa.pub").write_text(KEY)
    example = shared("corpus", "ray", "amzn@6babd19__azure__example-full.yaml")
    assert lodger("init", "dev", "--from", str(example)).exit_code == 0
    stack = Stack(Path.cwd())
    stack.up()
    [vm] = (record.inputs for record in stack.records("VirtualMachine"))
    assert vm["osProfile"]["adminUsername"] == "ubuntu"
    assert [key["keyData"] for key in vm["osProfile"]["linuxConfiguration"]["ssh"]["publicKeys"]] == [KEY]
    assert vm["hardwareProfile"]["vmSize"] == "Standard_D2s_v3"
    image = {"publisher": "microsoft-dsvm", "offer": "ubuntu-1804", "sku": "1804-gen2", "version": "20.07.06"}
    assert vm["storageProfile"]["imageReference"].items() >= image.items()
    stack.destroy()
    assert stack.leftovers() == []


def test_a_cpu_task_makes_no_call_for_its_managed_instance_group():
    Path("task.yaml").write_text(
        "resources: {infra: gcp/us-central1}\n"
        "config: {gcp: {managed_instance_group: {run_duration: 30, provision_timeout: 600}}}"
    )
    refused = lodger("rehearse", "--from", "task.yaml", "--set", "pools.main.gpus=L4")
    assert refused.exit_code == 2
    assert "the duration is 30 seconds" in refused.stderr

    result = lodger("init", "dev", "--from", "task.yaml", "--set", "gcp.project=lab", "--set", f"ssh.public_key={KEY}")
    assert "note: gcp.flex_start: has no effect on pool main" in result.stderr
    stack = Stack(Path.cwd())
    stack.up()
    stack.destroy()
    called = {kind(call.type) for call in stack.log}
    assert "Instance" in called
    assert not [each for each in called if any(word in each for word in ("Group", "Template", "Resize"))]
    assert stack.leftovers() == []
