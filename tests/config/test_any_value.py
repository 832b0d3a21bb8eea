"""No value of any key ends in a traceback, whichever way it comes in."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lodger.config.project import write_project
from lodger.settings.layers import dotted, leaves, nest, overlay
from support.common import AZURE, GCP
from support.settings_keys import TYPES

#: As YAML text, so that they include what no dumper would write.
SHAPES = [
    *("null", "''", "' '", "true", "0", "-1", "2", "007", "1.5", "1e400", "1e300", "9" * 19, "9" * 400, ".inf", ".nan"),
    *("2026-12-31", "a", "main", "a/b", "/", "'/a/b/c/d'", "'a:b:c:d'", "~nosuchuser/x", "$A", "gs://", "'https://['"),
    *('"\\0"', '"a\\nb"', '"\'"', "²", "训练", "x" * 300, "'['", "'*'", "!!binary aGk=", "!!set {a}"),
    *("[]", "[null]", "[1, a]", "[[a]]", "[{}]", "[{a: b}]", "{}", "{a: null}", "{1: 2}", "{'': a}", "{a: {b: [c]}}"),
    *("{secure: a}", "{main: []}", "{pools: 1}", "{pools: {main: a}}", "[{pools: [a]}]", "{cloud: [a], ssh: 1}"),
]  # fmt: skip
VALUES = st.sampled_from(SHAPES) | st.text(max_size=8).map(json.dumps)
COMMANDS = [["show"], ["show", "--json"], ["permissions"], ["permissions", "--request"]]


def run_every_way(lodger, base, key, value, command):
    """As an option and in a file for a new stack, and then in a stack file and under init --force."""
    sets = [f"--set={dotted(path)}={each}" for path, each in leaves(base).items()]
    text = json.dumps(overlay(base, nest(key.split("."), "@"))).replace('"@"', value)
    Path("more.yaml").write_text(text)
    yield lodger(*command, *sets, f"--set={key}={value}", status=None)
    Path("stacks/Pulumi.dev.yaml").unlink(missing_ok=True)
    yield lodger("init", "dev", "--from=more.yaml", status=None)
    Path("stacks/Pulumi.dev.yaml").write_text(f"config:\n  lodger:cluster: {text}\n")
    yield lodger(*command, "dev", status=None)
    yield lodger("init", "dev", "--force", *sets, status=None)


@pytest.fixture(autouse=True)
def _project(lodger):
    write_project(Path.cwd())


@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.randoms(use_true_random=True), st.lists(VALUES, max_size=5))
def test_any_value_of_any_key_gives_a_result_or_a_list_of_problems(lodger, random, more):
    for key in TYPES:
        base, value, command = map(random.choice, ([AZURE, GCP], [*SHAPES, *more], COMMANDS))
        for result in run_every_way(lodger, base, key, value, command):
            assert result.exit_code == 0 or (result.exit_code == 2 and " to fix:\n  - " in result.stderr), (key, value)


@pytest.mark.parametrize(
    "key",
    ["lodger:from", "lodger:cluster", "lodger:preflight", "lodger:sandbox_roles", "gcp:project", "gcp:zone"],
)
def test_any_value_of_a_config_key_gives_a_result_or_a_list_of_problems(lodger, key):
    for value in SHAPES:
        text = json.dumps({"config": {"lodger:cluster": {**GCP, "gcp": {}}, key: "@"}}).replace('"@"', value)
        Path("stacks/Pulumi.dev.yaml").write_text(text)
        for command in (
            ["show", "dev"],
            ["init", "dev", "--force", "--set=cloud=gcp", "--set=region=us-west1", "--set=pools.a={}"],
        ):
            assert lodger(*command, status=None).exit_code in (0, 2), value


@pytest.mark.parametrize("key", ["name", "main", "stackConfigDir", "runtime", "options", "config", "backend"])
def test_any_value_in_the_project_file_gives_a_result_or_an_error(lodger, key):
    Path("stacks/Pulumi.dev.yaml").write_text(json.dumps({"config": {"lodger:cluster": AZURE}}))
    for value in SHAPES:
        project = {"name": "lodger", "runtime": "python", "stackConfigDir": "stacks", key: "@"}
        Path("Pulumi.yaml").write_text(json.dumps(project).replace('"@"', value))
        result = lodger("show", "dev", status=None)
        assert result.exit_code == 0 or result.stderr.startswith("error: "), value
