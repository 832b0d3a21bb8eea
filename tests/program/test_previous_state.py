"""Reading the previous state, from a mock for `pulumi stack export`."""

import json

import pulumi
import pytest

from lodger.model.stored import StoredState
from lodger.program import component
from lodger.program.component import previous_state
from lodger.testing import Mocks
from support.common import GCP

CLUSTER = "urn:pulumi:dev::p::lodger:azure:AzureCluster"


@pytest.fixture(autouse=True)
def _one_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    run = object()
    monkeypatch.setattr(pulumi.runtime, "get_root_resource", lambda: run)
    monkeypatch.setattr(pulumi.runtime.settings, "get_monitor", lambda: None)


def exporting(folder, deployment):
    (folder / "pulumi").write_text(f"#!/bin/sh\necho '{json.dumps({'deployment': deployment})}'\n")
    (folder / "pulumi").chmod(0o755)


def vm(component, name):
    urn = f"{CLUSTER}$azure-native:compute:VirtualMachine::{name}"
    return {"urn": urn, "id": "/subscriptions/s/resourceGroups/My-RG/x", "parent": f"{CLUSTER}::{component}"}


def test_a_component_gets_only_its_own_resources_whatever_their_names(tmp_path):
    exporting(tmp_path, {"resources": [vm("a", "a-b-a-0"), vm("a-b", "a-b-a-0"), vm("a", "of-the-program")]})
    [found] = previous_state().cluster("a", "azure").resources
    assert (found.key, found.kind, found.cluster) == ("b-a-0", "VirtualMachine", "a")
    assert previous_state().cluster("a", "gcp").resources == []


def test_a_stack_without_a_state_holds_nothing(tmp_path):
    exporting(tmp_path, None)
    assert previous_state() == StoredState([], [])


def test_the_state_is_read_once_in_a_run(tmp_path):
    exporting(tmp_path, {"resources": [vm("a", "a-main-0")]})
    first = previous_state()
    exporting(tmp_path, None)
    assert previous_state() == first != StoredState([], [])


def test_a_state_that_cannot_be_read_stops_the_run():
    with pytest.raises(pulumi.RunError, match="pulumi is not on PATH"):
        previous_state()


def test_the_program_declares_nothing_without_its_previous_state(tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(component, "is_mocked", lambda: False)
    mocks = Mocks()
    with pytest.raises(pulumi.RunError, match="pulumi is not on PATH"):
        mocks.run(lambda: component.GcpCluster("train", GCP))
    assert mocks.declared == []
