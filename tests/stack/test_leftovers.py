"""What `lodger down` can still say on a computer that has neither az nor gcloud."""

import pytest

from lodger.azure.deployed import state as azure
from lodger.cli.down import report_leftovers
from lodger.gcp.deployed import state as gcp
from lodger.stack.leftovers import tidy_groups
from lodger.stack.state import Export
from support.common import AZURE, GCP, stored
from support.engine import Stack

GROUP = "/subscriptions/ours/resourceGroups/my-rg"
NAME = "dev-main-0-data-data-abcdef"
DISKS = {
    "azure": {
        "type_": azure.DISK_TYPE,
        "id_": f"{GROUP}/providers/Microsoft.Compute/disks/{NAME}",
        "outputs": {"diskSizeGB": 100, "sku": {"name": "Premium_LRS"}, "location": "westus"},
    },
    "gcp": {
        "type_": gcp.DISK_TYPE,
        "id_": f"projects/my-project/zones/us-central1-a/disks/{NAME}",
        "outputs": {"size": 100, "type": "pd-ssd"},
    },
}


@pytest.fixture
def export_of(tmp_path, monkeypatch):
    def make(cloud, entry):
        project = Stack(tmp_path / "project").configure({"azure": AZURE, "gcp": GCP}[cloud]).project
        monkeypatch.setenv("PATH", str(tmp_path))
        return Export([stored(key="main-0", **entry)], project=project, stack="dev")

    return make


@pytest.mark.parametrize("cloud", DISKS)
def test_a_kept_disk_is_told_from_the_state(export_of, capsys, cloud):
    assert report_leftovers(export_of(cloud, {**DISKS[cloud], "is_retained": True})).left == []
    printed = capsys.readouterr()
    assert f"disk {NAME}: 100 GB, about $" in printed.out
    assert "could not tell" in printed.err
    assert "is not on PATH" in printed.err


def test_a_group_stays_when_az_cannot_look_into_it(export_of):
    lines = list(tidy_groups(export_of("azure", {"type_": azure.GROUP_TYPE, "id_": GROUP})))
    assert lines[-1].startswith("The resource group my-rg stays, and costs nothing. az is not on PATH")
