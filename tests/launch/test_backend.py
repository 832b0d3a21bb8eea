import json
import os
import shutil

import pytest

from lodger.config.project import STATE_FOLDER, Project, write_project
from lodger.errors import LodgerError
from lodger.launch.environment import provide_backend
from lodger.stack.state import Export
from support.common import need

NO_TOKEN = "error: PULUMI_ACCESS_TOKEN must be set for login during non-interactive CLI sessions"


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name in ("PULUMI_BACKEND_URL", "PULUMI_ACCESS_TOKEN", "PULUMI_CREDENTIALS_PATH"):
        monkeypatch.delenv(name, raising=False)
    need(shutil.which("pulumi"), "the Pulumi CLI")
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path))
    write_project(tmp_path / "project")
    return tmp_path / "project"


def is_left_alone(root):
    before = (root / "Pulumi.yaml").read_bytes()
    note = provide_backend(Project.require(root))
    return note is None and (root / "Pulumi.yaml").read_bytes() == before and not (root / STATE_FOLDER).exists()


@pytest.mark.parametrize("variable", ["PULUMI_BACKEND_URL", "PULUMI_ACCESS_TOKEN"])
def test_a_login_in_the_environment_is_kept(root, monkeypatch, variable):
    monkeypatch.setenv(variable, "something")
    assert is_left_alone(root)


@pytest.mark.parametrize("credentials", [json.dumps({"current": "file://~"}), "{damaged"])
def test_a_stored_login_is_kept(root, credentials):
    (root.parent / "credentials.json").write_text(credentials)
    assert is_left_alone(root)


@pytest.mark.parametrize(
    ("answer", "is_kept"),
    [
        ("echo 'Current Backend: gs://state'", True),
        ("echo 'error: the keychain is locked' >&2; exit 1", True),
        (f"echo 'I0101 backend.go:1] Found stored credentials for x' >&2; echo '{NO_TOKEN}' >&2; exit 3", True),
        (f"echo '{NO_TOKEN}' >&2; exit 3", False),
    ],
    ids=["login", "locked", "expired", "none"],
)
def test_only_pulumi_knows_what_its_encrypted_file_holds(root, monkeypatch, answer, is_kept):
    """The program stands in for a release that encrypts its logins."""
    (root.parent / "credentials.json").write_text(json.dumps({"$pulumiSecureStore": 1, "data": "AAAA"}))
    (program := root.parent / "pulumi").write_text(f"#!/bin/sh\n{answer}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(root.parent), prepend=os.pathsep)
    assert is_left_alone(root) is is_kept


def test_the_projects_own_backend_is_kept(root):
    with (root / "Pulumi.yaml").open("a") as settings:
        settings.write("backend: {url: 'gs://state'}\n")
    assert is_left_alone(root)


def test_without_a_login_the_state_goes_into_the_project_and_a_clone_is_told_too(root):
    (root.parent / "credentials.json").write_text(json.dumps({"accessTokens": {}}))
    before = Project.require(root).settings
    assert "Teammates" in provide_backend(Project.require(root))
    assert Project.require(root).settings == {**before, "backend": {"url": f"file://./{STATE_FOLDER}"}}
    assert provide_backend(Project.require(root)) is None

    text = (root / "Pulumi.yaml").read_text()
    (root / STATE_FOLDER / ".gitignore").unlink()
    (root / STATE_FOLDER).rmdir()
    with pytest.raises(LodgerError, match="in the copy that launched the stack"):
        Export.read(root, "dev")
    assert "Teammates" in provide_backend(Project.require(root))
    assert (root / "Pulumi.yaml").read_text() == text


@pytest.mark.parametrize(
    "saved",
    [
        "name: a\r\nruntime: python # é\r\n".encode("utf-16"),
        "name: a\nruntime: python".encode("utf-8-sig"),
        b"name: a\nruntime: python\n...\n",
        b"name: a\nruntime: python\n---\nmine: 1\n",
        b"  name: a\n  runtime: python\n",
        b'{"name": "a", "runtime": "python"}\n',
    ],
    ids=["utf-16", "no line end", "end marker", "second document", "indented", "json"],
)
def test_the_backend_is_added_however_the_file_was_saved(root, saved):
    (root / "Pulumi.yaml").write_bytes(saved)
    provide_backend(Project.require(root))
    backend = {"url": f"file://./{STATE_FOLDER}"}
    assert Project.require(root).settings == {"name": "a", "runtime": "python", "config": {}, "backend": backend}
