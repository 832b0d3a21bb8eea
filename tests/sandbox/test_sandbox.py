"""The sandbox stays apart from everything real."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.config.project import write_project
from lodger.errors import InputError
from lodger.sandbox import workspace
from lodger.sandbox.cloud import TOKEN, Request
from lodger.sandbox.runner import CommandLine
from lodger.sandbox.services import answer
from support.common import GCP, KEY
from support.engine import Stack

SCALARS = "[0123, 1.10, yes, No, on, 1e3, 0o17, 0x1F, 1_000, 12:30, 2024-01-02, 089, +5, .5, 1.0, True, '7', ~, 8+]"
SECRET_VARIABLES = ("ARM_CLIENT_SECRET", "GOOGLE_APPLICATION_CREDENTIALS", "PULUMI_ACCESS_TOKEN", "PULUMI_BACKEND_URL")
PROBE = """
import json, os, pathlib, httpx, pulumi
seen = {"env": dict(os.environ), "secret": pulumi.Config().get("secret")}
seen["other_host"] = httpx.get("https://sandbox.invalid/").status_code
pathlib.Path("seen.json").write_text(json.dumps(seen))
"""


@pytest.fixture
def idle_stack(tmp_path):
    """A stack on which no test runs Pulumi."""
    return Stack(tmp_path / "project")


def files_in(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file() and ".lodger" not in path.parts}


def test_the_clouds_know_a_stack_whose_key_is_a_file_in_the_project(idle_stack):
    (idle_stack.root / "key.pub").write_text(KEY)
    with idle_stack.configure(GCP, ssh={"public_key": "key.pub"}).world() as world:
        assert world.plan is not None


@pytest.mark.smoke
def test_a_program_meets_no_real_backend_credential_host_or_tracked_file(stack, monkeypatch, tmp_path):
    (stack.root / "__main__.py").write_text(PROBE)
    with (stack.root / "Pulumi.yaml").open("a") as project_file:
        project_file.write(f"backend:\n  url: file://{tmp_path / 'real-backend'}\n")
    stack = type(stack)(stack.root)
    stack.project.stack_path("dev").write_text(
        "secretsprovider: awskms://real\nencryptedkey: abc\nconfig:\n  secret:\n    secure: v1:abc\n"
    )
    for name in SECRET_VARIABLES:
        monkeypatch.setenv(name, "the-real-one")
    before = files_in(tmp_path)
    stack.pulumi("config", "set", "added", "kept")
    stack.up()

    seen = json.loads((stack.sandbox.workspace.mirror / "seen.json").read_text())
    assert "the-real-one" not in seen["env"].values()
    assert seen["env"]["HOME"].startswith(str(stack.sandbox.folder))
    assert (seen["secret"], seen["other_host"]) == ("hidden-from-the-sandbox", 502)
    assert stack.pulumi("config", "get", "added").stdout == "kept\n"
    assert files_in(tmp_path) == before


def test_stack_files_are_read_as_the_pulumi_cli_reads_them(stack):
    stack.pulumi("stack", "ls", ok=None)
    mirrored = stack.sandbox.workspace.mirrored_project()
    mirrored.stack_path("dev").write_text(f"config:\n  lodger:scalars: {SCALARS}\n")
    ours = mirrored.config("dev").values["lodger:scalars"]
    assert ours[:3] == [83, 1.1, "yes"]
    assert json.loads(stack.pulumi("config", "get", "scalars").stdout) == ours


def test_the_config_goes_with_its_stack_file(idle_stack):
    real = idle_stack.project.stack_path("dev")
    real.write_text("config:\n  lodger:colour: red\n")
    with idle_stack.world() as world:
        assert world.config.text("lodger:colour") == "red"
    real.unlink()
    with idle_stack.world() as world:
        assert world.config.text("lodger:colour") is None


def test_a_command_gets_no_credential_and_no_real_home_or_backend(idle_stack, monkeypatch):
    for name in SECRET_VARIABLES:
        monkeypatch.setenv(name, "the-real-one")
    monkeypatch.setattr(workspace, "find_pulumi", lambda: Path(sys.executable))
    environment = idle_stack.sandbox.workspace.environment()
    assert "the-real-one" not in environment.values()
    assert all(str(idle_stack.sandbox.folder) in environment[name] for name in ("HOME", "PULUMI_BACKEND_URL"))


def test_the_copy_of_a_project_has_no_backend_secret_or_secrets_provider(tmp_path):
    write_project(tmp_path)
    with (tmp_path / "Pulumi.yaml").open("a") as project_file:
        project_file.write(f"backend:\n  url: file://{tmp_path / 'real-backend'}\n")
    stack = Stack(tmp_path)
    stack.project.stack_path("dev").write_text(
        "secretsprovider: awskms://real\nconfig:\n  other:nested:\n    - key:\n        secure: v1:real\n"
    )
    with stack.world():
        copy = stack.sandbox.workspace.mirrored_project()
    assert "backend" not in copy.settings
    assert "real" not in copy.stack_path("dev").read_text()
    assert copy.config("dev").values["other:nested"] == [{"key": "hidden-from-the-sandbox"}]


@pytest.mark.parametrize(
    ("url", "token", "status"),
    [
        ("https://compute.googleapis.com/compute/v1/projects/p", TOKEN, 200),
        ("https://compute.googleapis.com/compute/v1/projects/p", "another", 401),
        ("https://compute.googleapis.com/unknown", TOKEN, 501),
        ("https://sandbox.invalid/", TOKEN, 502),
    ],
)
def test_the_proxy_answers_only_for_the_clouds_and_its_own_token(idle_stack, url, token, status):
    """`answer` is a plain function, which opens no connection."""
    with idle_stack.world() as world:
        assert answer(world, Request(url, f"Bearer {token}", None))[0] == status


def test_a_folder_that_cannot_be_made_is_named(idle_stack, monkeypatch):
    monkeypatch.chdir(idle_stack.root)
    (idle_stack.root / ".lodger").write_text("")
    result = CliRunner().invoke(main, ["sandbox", "--delete", "node"], catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (1, f"error: {idle_stack.sandbox.folder}: Not a directory.\n")


def test_the_command_previews_keeps_its_cloud_and_lists_it(stack):
    stack.configure(GCP)

    def lodger(*arguments):
        command = [sys.executable, "-m", "lodger", "sandbox", *arguments]
        return subprocess.run(command, cwd=stack.root, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    assert lodger("--", "pulumi", "up", "-fys", "dev").returncode == 0
    assert "/instances/dev-main-0-" in lodger("--list").stdout
    assert lodger("--role", "roles/compute.viewer", "--", "pulumi", "destroy", "--yes").returncode == 1
    assert "Required 'compute.instances.delete'" in lodger("--log").stdout
    misspelt = lodger("--", "pulumi", "preview", "-s", "deve")
    assert (misspelt.returncode, "Did you mean 'dev'?" in misspelt.stderr) == (2, True)
    assert "instances" not in lodger("--reset", "--list").stdout


@pytest.mark.parametrize(
    "command",
    [
        "pulumi login file:///somewhere",
        "pulumi --color never plugin install resource gcp",
        "pulumi up --cwd ..",
        "pulumi up -yC..",
        "pulumi config set a b --config-file=../Pulumi.dev.yaml",
        "pulumi stack init dev --secrets-provider gcpkms://key",
        "lodger ssh dev",
        "bash",
    ],
)
def test_a_command_that_leads_out_is_refused(command):
    with pytest.raises(InputError):
        CommandLine(tuple(command.split())).check()
