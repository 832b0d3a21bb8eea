"""The workflow of `lodger init --ci github`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.sandbox.workspace import find_pulumi
from support.common import KEY, ROOT, need

ON_GCP = ("--set=zone=us-central1-a", "--set=cloud=gcp", "--set=gcp.project=my-project", "--set=pools.main.cpus=2")
SETTINGS = (*ON_GCP, f"--set=ssh.public_key={KEY}")
FOLDER = "Bob's $(clusters) #1"


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """The project lies in a folder of it."""
    (tmp_path / ".git").mkdir()
    (tmp_path / FOLDER).mkdir()
    monkeypatch.chdir(tmp_path / FOLDER)
    return tmp_path


def init(*arguments, status=0):
    result = CliRunner().invoke(main, ["init", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr


def written(repository):
    [file] = (repository / ".github" / "workflows").iterdir()
    return file


def test_it_passes_actionlint(repository):
    programs = ROOT / ".tools" / "actionlint" / "bin"
    need((programs / "actionlint").exists(), "actionlint in .tools/actionlint (.ci/run)")
    init("dev", *SETTINGS, "--ci", "github")
    command = [programs / "actionlint", f"-shellcheck={programs / 'shellcheck'}"]
    done = subprocess.run(command, cwd=repository, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")

    file = written(repository)
    file.write_text(file.read_text().replace('--stack "$stack"', "--stack $stack"))
    assert "SC2086" in subprocess.run(command, cwd=repository, capture_output=True, text=True).stdout


@pytest.mark.engine
def test_its_commands_preview_each_stack_and_write_the_summary(repository):
    init("dev", *SETTINGS)
    init("cramped", *SETTINGS)
    init("--ci", "github")
    workflow = yaml.safe_load(written(repository).read_text())
    assert "secrets" not in str(workflow)
    *_, install, preview = workflow["jobs"]["preview"]["steps"]
    assert Path(install["run"].split()[-1]).is_file()

    def run():
        (summary := repository / "summary.md").write_text("")
        path = os.pathsep.join([str(Path(sys.executable).parent), str(find_pulumi().parent), os.defpath])
        done = subprocess.run(
            # As GitHub runs a step whose shell is bash.
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", preview["run"]],
            cwd=repository / workflow["defaults"]["run"]["working-directory"],
            env={"PATH": path, "HOME": str(repository), "GITHUB_STEP_SUMMARY": str(summary)},
        )
        return done.returncode, summary.read_text()

    status, summary = run()
    assert status == 0
    assert [summary.count(text) for text in (" passed\n", "cost while running", "compute.instances.create")] == [2] * 3

    with Path("stacks/Pulumi.cramped.yaml").open("a") as file:
        file.write("  lodger:sandbox_roles: [roles/compute.viewer]\n")
    status, summary = run()
    assert status == 1
    assert "## The preview of cramped failed" in summary
    assert "## The preview of dev passed" in summary


def test_an_edited_workflow_is_kept_and_nothing_else_is_written(repository):
    init("dev", *SETTINGS, "--ci", "github")
    init("--ci", "github")
    written(repository).write_text("# Mine.")
    assert "pass --force" in init("next", *SETTINGS, "--ci", "github", status=2)
    assert (written(repository).read_text(), Path("stacks/Pulumi.next.yaml").exists()) == ("# Mine.", False)


@pytest.mark.parametrize(
    ("requirement", "warning"),
    [
        ("-e file:///home/me/lodger", "a path on this computer"),
        ("pulumi", "would not install Lodger"),
        ("--index-url https://example.com\n# Lodger comes later.", "would not install Lodger"),
        ("pulumi\r\nLodger>=0.1\r\n", "on a package index"),
        ("lodger", "on a package index"),
        ("./wheels/lodger-0.1.0-py3-none-any.whl", "lodger-0.1.0-py3-none-any.whl, which is missing"),
        ("lodger @ git+https://example.com/lodger.git", None),
        ("# mine\rlodger>=0.1\r", "on a package index"),
    ],
)
def test_it_warns_where_the_workflow_could_not_install_lodger(requirement, warning):
    init("dev", *SETTINGS)
    Path("requirements.txt").write_text(requirement)
    said = init("--ci", "github")
    assert warning in said if warning else "warning" not in said


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('dependencies = ["pulumi", "lodger>=0.1"]', "on a package index"),
        ('name = "on-lodger"\nurls = {home = "https://example.com"}', "would not install Lodger"),
        ("dependencies = [", "pyproject.toml: is not valid TOML"),
    ],
)
def test_it_reads_the_dependencies_of_a_pyproject(text, warning):
    init("dev", *SETTINGS)
    Path("requirements.txt").unlink()
    Path("pyproject.toml").write_text(f"[project]\n{text}")
    assert warning in init("--ci", "github", status=2 * ("TOML" in warning))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_pyproject_that_the_workflow_could_not_read_is_refused_with_the_cause(repository, encoding):
    init("dev", *SETTINGS)
    Path("requirements.txt").unlink()
    Path("pyproject.toml").write_text('[project]\ndescription = "Café"\ndependencies = ["lodger"]', encoding=encoding)
    assert "save it as UTF-8 without a byte order mark" in init("--ci", "github", status=2)
    assert not (repository / ".github").exists()


def test_a_program_with_a_pyproject_has_its_dependencies_installed_and_is_not_built(repository):
    init("dev", *SETTINGS)
    Path("requirements.txt").unlink()
    Path("pyproject.toml").write_text('[project]\nname = "infra"\ndependencies = ["lodger", "click>=8"]')
    init("--ci", "github")
    *_, install, _ = yaml.safe_load(written(repository).read_text())["jobs"]["preview"]["steps"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    command = ["bash", "-c", f"{install['run']} --dry-run --no-deps --no-index"]
    done = subprocess.run(command, env={"PATH": path}, capture_output=True, text=True, check=True)
    assert re.findall(r"already satisfied: (\S+)", done.stdout) == ["lodger", "click>=8"]
