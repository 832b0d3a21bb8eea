import json
import os
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest
import yaml
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.config.target import Target
from lodger.errors import InputError
from lodger.sandbox.workspace import find_pulumi


@pytest.fixture
def lodger(tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert status in (None, result.exit_code), result.output
        return result

    return run


class Pulumi:
    """The real CLI on the files in the current folder. The sandbox would give it a copy as Lodger reads it."""

    def __init__(self, home):
        home.mkdir()
        self._environment = {
            "PATH": os.pathsep.join([str(find_pulumi().parent), os.defpath]),
            "HOME": str(home),
            "USER": "test",
            "PULUMI_HOME": str(home),
            "PULUMI_BACKEND_URL": home.as_uri(),
            "PULUMI_CONFIG_PASSPHRASE": "test",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        }

    def run(self, *arguments, check=True):
        command = ["pulumi", *arguments, "--stack", "dev", "--non-interactive"]
        done = subprocess.run(command, env=self._environment, capture_output=True, encoding="utf-8")
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def add_stack(self):
        """Only appends the salt to the stack file. Without one, Pulumi would write the whole file again."""
        file = Path("stacks/Pulumi.dev.yaml")
        before = file.read_bytes()
        file.unlink()
        self.run("stack", "init")
        file.write_bytes(before + file.read_bytes())

    def cluster(self):
        return json.loads(json.loads(self.run("config", "--json").stdout)["lodger:cluster"]["value"])


@pytest.fixture
def pulumi(tmp_path):
    return Pulumi(tmp_path / "pulumi")


class Files:
    """Writes each input as a.yaml, b.yaml and so on, and reads them as `lodger show` does."""

    def plan(self, *contents, sets=()):
        names = [f"{letter}.yaml" for letter in "abcdef"[: len(contents)]]
        for name, content in zip(names, contents, strict=True):
            text = yaml.safe_dump(content, sort_keys=False) if isinstance(content, dict) else content
            Path(name).write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return Target(None, names, sets).load(Path.cwd()).plan

    def problems(self, *contents, sets=()):
        with pytest.raises(InputError) as raised:
            self.plan(*contents, sets=sets)
        return raised.value.problems

    def problem(self, *contents, sets=()):
        [only] = self.problems(*contents, sets=sets)
        return only

    def error_at(self, *contents, sets=()):
        """Returns the place of the only error."""
        return self.problem(*contents, sets=sets).where


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return Files()
