"""Every list and map of the settings has a size limit, which the reference states and the plan enforces."""

import base64
import json
from typing import get_args, get_origin

import jsonschema
import pytest

import write_reference
from lodger.errors import InputError
from lodger.model.names import StackId
from lodger.planner.resolve import resolve
from lodger.settings.layers import Layer, dotted, nest
from lodger.settings.models import ClusterSpec, Pool
from lodger.settings.validate import model_in
from lodger.settings.values import limit_of
from support.common import AZURE, GCP, ROOT, plan_of, problems_of
from support.findings import fallback_errors

CLOUDS = pytest.mark.parametrize("base", [AZURE, GCP], ids=["azure", "gcp"])


def is_collection(annotation):
    return get_origin(annotation) in (tuple, list, set, frozenset, dict) or any(
        map(is_collection, get_args(annotation))
    )


def collections(model=ClusterSpec, path=()):
    for name, field in model.model_fields.items():
        if is_collection(field.annotation):
            yield (*path, name), field
        if inner := model_in(field.annotation):
            yield from collections(inner, (*path, name, *["main"] * (get_origin(field.annotation) is dict)))


#: `first_choice` is an override, whose own keys are those of the cluster.
FIELDS = {path: field for path, field in collections() if path != ("first_choice",)}
EACH = pytest.mark.parametrize("path", FIELDS, ids=dotted)


def key(index):
    return "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + index.to_bytes(32)).decode()


def address(index):
    return f"11.{index // 250}.{index % 250}.0/25"


ITEMS = {
    "public_key": key,
    "extra_keys": key,
    "allow_from": address,
    "ports": lambda index: 1000 + index,
    "gpus": lambda _: "T4",
    "allowed_machines": lambda _: "*",
    "grants": lambda _: {"role": "roles/viewer"},
    "fallbacks": lambda _: {},
    "tools": lambda _: "uv",
    "keys": lambda _: "s3",
    "pools": lambda _: "main",
}
ENTRIES = {
    "pools": lambda index: (f"p{index}" if index else "main", {}),
    "disks": lambda index: (f"d{index}", {"gb": 100, "path": f"/d{index}"}),
    "mounts": lambda index: (f"/m{index}", {"source": "gs://data"}),
    "endpoints": lambda index: ("s3" + " " * index, "https://store.example"),
}


def sized(path, count):
    """Sound settings with `count` entries at `path`."""
    if get_origin(FIELDS[path].annotation) is dict:
        value = dict(map(ENTRIES.get(path[-1], lambda index: (f"v{index}", "1")), range(count)))
    else:
        value = list(map(ITEMS.get(path[-1], "v{}".format), range(count)))
    return {"head": "main", **nest(path, value)}


def refusals(base, changes):
    try:
        return list(map(str, fallback_errors(plan_of(base, **changes))))
    except InputError as error:
        return list(map(str, error.problems))


@EACH
def test_each_list_and_map_has_a_limit_that_the_reference_states(path):
    limit = limit_of(FIELDS[path])
    assert limit, "give the setting a limit"
    # A pool's task has the rows of the cluster's.
    row = dotted(path).removeprefix("pools.main." if "task" in path else "").replace("main", "NAME")
    assert f"limit is {limit.most:,} " in {each.key: each.meaning for each in write_reference.entries()}[row]


@CLOUDS
@EACH
def test_the_limit_passes_and_one_more_is_refused(base, path):
    most = limit_of(FIELDS[path]).on(base["cloud"])
    assert refusals(base, sized(path, most)) == []

    [problem] = refusals(base, sized(path, most + 1))
    assert problem.startswith(f"{dotted(path)} (lodger:cluster): holds {most + 1:,} ")
    assert f"the most is {most:,}" in problem


@pytest.mark.parametrize("path", [("tags",), ("ports",), ("task", "envs")], ids=dotted)
def test_the_schema_has_the_limits(path):
    validator = jsonschema.Draft202012Validator(json.loads(write_reference.schema()))
    most = limit_of(FIELDS[path]).on(None)
    assert [validator.is_valid(sized(path, count)) for count in (most, most + 1)] == [True, False]


def test_what_is_refused_for_its_size_is_not_read_and_hides_no_other_mistake():
    typed = Layer("--set", {"ports": ["none"] * 1001, "protect": "perhaps"}, from_command_line=True)
    with pytest.raises(InputError) as raised:
        resolve([Layer("lodger:cluster", GCP), typed], StackId("lodger", "dev"), ROOT)
    assert [each.where for each in raised.value.problems] == ["ports (--set)", "protect (--set)"]


@pytest.mark.parametrize(("base", "said"), [(AZURE, "6,000 on Azure"), (GCP, "5,000 on GCP")])
def test_ranges_are_refused_at_the_clouds_limit(base, said):
    assert problems_of(base, ssh={"allow_from": list(map(address, range(6500)))}) == [
        f"ssh.allow_from (lodger:cluster): holds 6,500 ranges, and the most is {said}. Remove some."
    ]


def test_a_range_inside_another_is_left_out():
    written = ["10.1.2.0/24", "9.0.0.1", "10.0.0.0/16", "10.0.0.0/8", "10.255.0.0/16", "11.0.0.0/8", "9.0.0.1/32"]
    assert plan_of(GCP, ssh={"allow_from": written}).allowed_ranges == ["9.0.0.1/32", "10.0.0.0/8", "11.0.0.0/8"]


def test_keys_are_counted_after_they_are_read():
    [problem] = problems_of(GCP, ssh={"extra_keys": "\n".join(map(key, range(51)))})
    assert "holds 51 keys" in problem


def test_a_model_among_plain_arguments_has_its_limits():
    pool = Pool(**sized(("pools", "main", "disks"), 17)["pools"]["main"])
    [problem] = problems_of(GCP, pools={"main": pool})
    assert "holds 17 data disks" in problem


def test_a_fallback_has_the_limits_of_the_cluster():
    [problem] = fallback_errors(plan_of(GCP, fallbacks=[sized(("ports",), 1001)]))
    assert str(problem).startswith("fallbacks[0].ports (lodger:cluster): holds 1,001 ")
