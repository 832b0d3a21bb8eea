"""The files of the three reports that Lodger answers, as their authors had them."""

from pathlib import Path

import pytest

from lodger.testing import Mocks
from support.common import KEY, shared
from support.mocked import run_program


@pytest.mark.engine
def test_a_contributor_rehearses_a_task_in_an_existing_group(lodger):
    Path("task.yaml").write_text("resources: {cloud: azure, instance_type: Standard_NC24ads_A100_v4, region: westus}")
    Path("config.yaml").write_text("azure: {resource_group_vm: my-rg}")
    result = lodger("rehearse", "--from", "task.yaml", "--from", "config.yaml")
    assert all(text in result.stdout for text in ("as Contributor", "Standard_NC24ads_A100_v4", "rehearsal passed"))


def test_the_vm_of_rays_full_example_has_a_login(lodger):
    (Path.home() / ".ssh").mkdir()
    (Path.home() / ".ssh/id_rsa.pub").write_text(KEY)
    example = shared("corpus", "ray", "amzn@6babd19__azure__example-full.yaml")
    lodger("init", "dev", "--from", str(example))
    run_program(Path.cwd(), "dev", mocks := Mocks())
    assert not mocks.of_kind("RoleAssignment")
    [vm] = (each.inputs for each in mocks.of_kind("VirtualMachine"))
    assert vm["osProfile"]["adminUsername"] == "ubuntu"
    assert [key["keyData"] for key in vm["osProfile"]["linuxConfiguration"]["ssh"]["publicKeys"]] == [KEY]
    assert vm["hardwareProfile"]["vmSize"] == "Standard_D2s_v3"
    image = {"publisher": "microsoft-dsvm", "offer": "ubuntu-1804", "sku": "1804-gen2", "version": "20.07.06"}
    assert vm["storageProfile"]["imageReference"].items() >= image.items()


def test_a_cpu_task_declares_no_managed_instance_group(lodger):
    Path("task.yaml").write_text(
        "resources: {infra: gcp/us-central1}\n"
        "config: {gcp: {managed_instance_group: {run_duration: 30, provision_timeout: 600}}}"
    )
    assert "30 seconds" in lodger("rehearse", "--from", "task.yaml", "--set", "pools.main.gpus=L4", status=2).stderr

    result = lodger("init", "dev", "--from", "task.yaml", "--set", "gcp.project=lab", "--set", f"ssh.public_key={KEY}")
    assert "note: gcp.flex_start:" in result.stderr
    run_program(Path.cwd(), "dev", mocks := Mocks())
    kinds = {each.kind for each in mocks.declared}
    assert "Instance" in kinds
    assert not [each for each in kinds if any(word in each for word in ("Group", "Template", "Resize"))]
