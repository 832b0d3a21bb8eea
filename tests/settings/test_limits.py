"""The size limits, which the reference states and the plan enforces."""

import base64
import json

import jsonschema
import pytest

import write_reference
from lodger.settings.layers import nest
from lodger.settings.models import SIZE_LIMITS, Pool
from support.common import AZURE, GCP, plan_of
from support.findings import fallback_errors, keys, only, problems_of


def key(index):
    return "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + index.to_bytes(32)).decode()


#: Each setting has its limit on Azure, its limit on GCP, and a function that makes an item or a map's entry.
CASES = {
    "tags": (49, 63, lambda index: (f"v{index}", "1")),
    "ssh.allow_from": (6000, 5000, lambda index: f"11.{index // 250}.{index % 250}.0/25"),
    "ssh.public_key": (1000, 1000, key),
    "ssh.extra_keys": (50, 50, key),
    "ports": (1000, 1000, lambda index: 1000 + index),
    "pools": (200, 200, lambda index: (f"p{index}" if index else "main", {})),
    "pools.main.disks": (16, 16, lambda index: (f"d{index}", {"gb": 100, "path": f"/d{index}"})),
    "identity.grants": (500, 500, lambda _: {"role": "roles/viewer"}),
    "pools.main.gpus": (100, 100, lambda _: "T4"),
    "allowed_machines": (2000, 2000, lambda _: "*"),
}


def sized(setting, count):
    entries = list(map(CASES[setting][2], range(count)))
    return {"head": "main", **nest(setting.split("."), dict(entries) if isinstance(entries[0], tuple) else entries)}


@pytest.mark.parametrize("base", [AZURE, GCP], ids=["azure", "gcp"])
@pytest.mark.parametrize("setting", [each.replace("NAME", "main") for each in SIZE_LIMITS])
def test_the_limit_passes_and_one_more_is_refused(base, setting):
    most = CASES[setting][base is GCP]
    assert plan_of(base, **sized(setting, most)).pools
    assert f"{most:,}" in only(problems_of(base, **sized(setting, most + 1)), setting)


@pytest.mark.parametrize("setting", CASES)
def test_the_reference_and_the_schema_state_the_limit(setting):
    most = max(CASES[setting][:2])
    assert (
        f"{most:,}" in {each.key: each.meaning for each in write_reference.entries()}[setting.replace("main", "NAME")]
    )
    validator = jsonschema.Draft202012Validator(json.loads(write_reference.schema()))
    assert [validator.is_valid(sized(setting, count)) for count in (most, most + 1)] == [True, False]


def test_what_is_refused_for_its_size_is_not_read_and_hides_no_other_mistake():
    assert keys(problems_of(GCP, ports=["none"] * 1001, protect="perhaps")) == ["ports", "protect"]


def test_keys_are_counted_after_they_are_read():
    assert keys(problems_of(GCP, ssh={"extra_keys": "\n".join(map(key, range(51)))})) == ["ssh.extra_keys"]


def test_a_model_among_plain_arguments_has_its_limits():
    pool = Pool(**sized("pools.main.disks", 17)["pools"]["main"])
    assert keys(problems_of(GCP, pools={"main": pool})) == ["pools.main.disks"]


def test_a_fallback_has_the_limits_of_the_cluster():
    [problem] = fallback_errors(plan_of(GCP, fallbacks=[sized("ports", 1001)]))
    assert problem.where.startswith("fallbacks[0].ports ")


def test_a_range_inside_another_is_left_out():
    written = ["10.1.2.0/24", "9.0.0.1", "10.0.0.0/16", "10.0.0.0/8", "10.255.0.0/16", "11.0.0.0/8", "9.0.0.1/32"]
    assert plan_of(GCP, ssh={"allow_from": written}).allowed_ranges == ["9.0.0.1/32", "10.0.0.0/8", "11.0.0.0/8"]
