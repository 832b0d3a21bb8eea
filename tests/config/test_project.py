"""Every project file names pip. Otherwise later Pulumi releases follow a uv.lock or poetry.lock in any folder above."""

import pytest
import yaml
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.cli.progress import Progress
from lodger.config.project import Project, toolchain_warnings, write_project
from lodger.sandbox.runner import Sandbox
from lodger.stack import engine
from support.common import KEY, ROOT
from support.released import RELEASED

EARLIER = (RELEASED / "gcp" / "Pulumi.yaml").read_text()


def toolchain(folder):
    return yaml.safe_load((folder / "Pulumi.yaml").read_text())["runtime"]["options"].get("toolchain")


def init(folder, monkeypatch):
    monkeypatch.chdir(folder)
    sets = ("cloud=azure", "region=westus", "pools.main.cpus=2", f"ssh.public_key={KEY}")
    result = CliRunner().invoke(main, ["init", "dev", *(f"--set={each}" for each in sets)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stderr


def test_new_and_shipped_projects_name_pip(tmp_path, monkeypatch):
    init(tmp_path, monkeypatch)
    assert {toolchain(each) for each in (tmp_path, ROOT, ROOT / "examples" / "own-program")} == {"pip"}


def test_the_sandbox_names_pip_whatever_the_project_says(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: theirs\nruntime: python\n")
    workspace = Sandbox(Project.require(tmp_path)).workspace
    workspace.prepare()
    assert toolchain(workspace.mirror) == "pip"


def test_init_adds_that_one_line_to_an_earlier_project(tmp_path, monkeypatch):
    write_project(tmp_path)
    (tmp_path / "Pulumi.yaml").write_text(EARLIER)
    assert "now has toolchain: pip" in init(tmp_path, monkeypatch)
    lines = (tmp_path / "Pulumi.yaml").read_text().splitlines()
    lines.remove("    toolchain: pip")
    assert lines == EARLIER.splitlines()


def test_launch_and_down_add_it_before_pulumi_starts(tmp_path, monkeypatch):
    write_project(tmp_path)
    (tmp_path / "Pulumi.yaml").write_text(EARLIER)
    seen = []
    monkeypatch.setattr(engine, "require", lambda _: None)
    monkeypatch.setattr(engine, "unlock", lambda *_: seen.append(toolchain(tmp_path)))
    monkeypatch.setattr(engine.auto, "select_stack", lambda *_, **__: seen.append(toolchain(tmp_path)))
    engine.Engine(Project.require(tmp_path), "dev", Progress())
    assert seen == ["pip", "pip"]


def test_plain_pulumi_is_told_the_edit_where_a_lock_file_would_take_over(tmp_path):
    write_project(folder := tmp_path / "infra")
    (tmp_path / "uv.lock").touch()
    assert toolchain_warnings(Project.require(folder)) == []
    (folder / "Pulumi.yaml").write_text(EARLIER)
    [warning] = toolchain_warnings(Project.require(folder))
    assert f"{tmp_path / 'uv.lock'}. Add this to Pulumi.yaml: toolchain: pip" in warning


@pytest.mark.parametrize(
    ("settings", "program"),
    [
        (EARLIER.replace("virtualenv: .venv", "toolchain: uv\n    virtualenv: .venv"), "import lodger.program\n"),
        (EARLIER, "from lodger import AzureCluster\n"),
    ],
)
def test_the_users_own_choice_and_own_program_are_left_alone(tmp_path, monkeypatch, settings, program):
    (tmp_path / "Pulumi.yaml").write_text(settings)
    (tmp_path / "__main__.py").write_text(program)
    init(tmp_path, monkeypatch)
    assert (tmp_path / "Pulumi.yaml").read_text() == settings
