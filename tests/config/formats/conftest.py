from pathlib import Path
from textwrap import dedent

import pytest
import yaml

from lodger.config.target import Target
from lodger.errors import InputError
from support.findings import task_warnings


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
        return [str(problem) for problem in raised.value.problems]

    def problem(self, *contents, sets=()):
        [only] = self.problems(*contents, sets=sets)
        return only

    @staticmethod
    def note(plan, start):
        [only] = [note for note in plan.notes if note.startswith(start)]
        return only

    @staticmethod
    def warning(plan, start):
        [only] = [warning for warning in task_warnings(plan) if warning.startswith(start)]
        return only


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return Files()
