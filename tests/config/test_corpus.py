"""Other people's real files."""

import json
from pathlib import Path

import pytest

from lodger.config.target import Target
from lodger.errors import InputError
from lodger.planner.task_buckets import propose_sign_in
from support.common import shared
from support.findings import task_warnings

REGIONS = {"azure": "westus", "gcp": "us-central1"}

pytestmark = pytest.mark.usefixtures("files")


def outcome(file, *sets):
    try:
        return Target(None, [str(file)], sets).load(Path.cwd()).plan
    except InputError as error:
        return error


def on_cloud(file, cloud, *sets):
    result = outcome(file, f"cloud={cloud}", *sets)
    if isinstance(result, InputError) and any(problem.where == "region" for problem in result.problems):
        return outcome(file, f"cloud={cloud}", f"region={REGIONS[cloud]}", *sets)
    return result


def is_ready_to_run(file, plan):
    """Nothing keeps the task from its work, given the sign-in that init proposes."""
    sign_in = [f"{key}={json.dumps(value)}" for key, value in propose_sign_in(plan.spec).settings.items()]
    return not task_warnings(on_cloud(file, plan.cloud, *sign_in) if sign_in else plan)


def test_most_tasks_resolve_half_are_ready_to_run_and_each_refusal_has_a_true_cause():
    tasks = sorted(shared("corpus", "sky").iterdir())
    evidence = {"only the Cloud TPU API": "tpu-v2", "TPU Nodes": "tpu_vm", "pipeline": "\n---", "retired K80": "K80"}
    evidence |= {f"does not sell {gpu}": gpu for gpu in ("L40S", "A10G", "Inferentia")}
    resolved = ready = 0
    for file in tasks:
        results = [on_cloud(file, cloud) for cloud in REGIONS]
        if plans := [each for each in results if not isinstance(each, InputError)]:
            resolved += 1
            ready += any(is_ready_to_run(file, plan) for plan in plans)
            assert not [note for note in plans[0].notes if "no such key" in note], file.name
        else:
            text = file.read_text()
            assert any(cause in str(results) and sign in text for cause, sign in evidence.items()), results
    assert resolved >= 0.9 * len(tasks)
    assert ready >= 100


def test_every_ray_file_resolves_unless_it_has_an_old_tpu_or_a_retired_gpu():
    for file in sorted(shared("corpus", "ray").iterdir()):
        result = outcome(file)
        if "tpu" in file.name:
            assert "only the Cloud TPU API" in str(result), file.name
        elif "nvidia-tesla-k80" in file.read_text() and isinstance(result, InputError):
            assert all("has retired K80" in problem.message for problem in result.problems), file.name
        else:
            assert not isinstance(result, InputError), result
            assert len(result.nodes) >= 1
            assert not [note for note in result.notes if "no such key" in note], file.name


@pytest.mark.parametrize("cloud", REGIONS)
def test_every_config_is_read_or_says_what_it_lacks(cloud):
    causes = ("repeats the key", "never picks one", "has no entry for", "a label's name", "Write /subscriptions/")
    for file in sorted(shared("corpus", "skyconfig").iterdir()):
        result = on_cloud(file, cloud, "pools.main.cpus=2+")
        if isinstance(result, InputError):
            assert all(any(cause in each.message for cause in causes) for each in result.problems), result
        else:
            assert not [note for note in result.notes if "no such key" in note], file.name
