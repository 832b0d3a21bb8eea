"""Other people's real files."""

import json
from pathlib import Path

import pytest

from lodger.config.target import Target
from lodger.errors import InputError
from lodger.planner.task_buckets import propose_sign_in
from lodger.settings.layers import dotted
from support.common import shared
from support.findings import at, keys, note, notes, task_warnings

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


@pytest.fixture
def unknown_keys(files):
    """Finds the notes that say what a made-up key is told, since known keys without effect get a note too."""
    said = note(files.plan("resources: {infra: azure/westus, zzz: 1}"), "resources.zzz").message
    return lambda plan: keys(each for each in notes(plan) if each.message.startswith(said))


def test_most_tasks_resolve_half_are_ready_to_run_and_each_refusal_has_a_true_cause(unknown_keys):
    tasks = sorted(shared("corpus", "sky").iterdir())
    # Each has an error's key, a name in its message, and the text of the file that bears it out.
    evidence = [
        ("pools.main.tpu", "tpu-v2", "tpu-v2"),
        ("resources.accelerator_args.tpu_vm", "", "tpu_vm"),
        ("", "pipeline", "\n---"),
        *(("pools.main.gpus", gpu, gpu) for gpu in ("K80", "L40S", "A10G", "Inferentia")),
    ]
    resolved = ready = 0
    for file in tasks:
        results = [on_cloud(file, cloud) for cloud in REGIONS]
        if plans := [each for each in results if not isinstance(each, InputError)]:
            resolved += 1
            ready += any(is_ready_to_run(file, plan) for plan in plans)
            assert unknown_keys(plans[0]) == [], file.name
        else:
            text, problems = file.read_text(), [each for error in results for each in error.problems]
            causes = [(key, name) for key, name, sign in evidence if sign in text]
            assert any(name in each.message for key, name in causes for each in at(problems, key)), results
    assert resolved >= 0.9 * len(tasks)
    assert ready >= 100


def test_every_ray_file_resolves_unless_it_has_an_old_tpu_or_a_retired_gpu(unknown_keys):
    for file in sorted(shared("corpus", "ray").iterdir()):
        result = outcome(file)
        if "tpu" in file.name:
            assert keys(result.problems) == ["pools.ray_tpu.tpu"], file.name
        elif "nvidia-tesla-k80" in file.read_text() and isinstance(result, InputError):
            assert all(each.path[-1] == "gpus" and "K80" in each.message for each in result.problems), file.name
        else:
            assert not isinstance(result, InputError), result
            assert len(result.nodes) >= 1
            assert unknown_keys(result) == [], file.name


@pytest.mark.parametrize("cloud", REGIONS)
def test_every_config_is_read_or_says_what_it_lacks(cloud, unknown_keys):
    lacking = ("azure.vpc_name", "gcp.subnet", "gcp.ssh_proxy_command", "identity.existing", "tags.Owner")
    for file in sorted(shared("corpus", "skyconfig").iterdir()):
        result = on_cloud(file, cloud, "pools.main.cpus=2+")
        if isinstance(result, InputError):
            # A file that repeats a key cannot be parsed, so its error has a line and no key.
            assert all(dotted(each.path) in lacking or "repeats" in each.message for each in result.problems), result
        else:
            assert unknown_keys(result) == [], file.name
