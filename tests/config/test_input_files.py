"""Files as people save them, and files that no one should have saved."""

import contextlib
import copy
import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lodger.config.yaml_reader import MAX_BYTES
from lodger.errors import InputError
from lodger.planner.summary import as_settings
from support.common import KEY, ROOT
from support.findings import note

CLEAN = """\
num_nodes: 2
resources:
  infra: gcp/us-west1
  accelerators: L4:1
  disk_size: 100
  use_spot: true
run: |
  echo één
  echo two
"""


@pytest.mark.parametrize(
    "saved",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}...\n---\n# nothing more\n",
        CLEAN.replace("gcp/us-west1", "GCP/US-West1").replace("L4", "l4").replace("resources", "Resources"),
        CLEAN.replace(": 2", ': "2"').replace("100", "'100'").replace("true", '"yes"'),
        CLEAN.replace("  disk", "  cpus:\n  image_id: ''\n  ports: []\n  disk") + "envs:\nworkdir: ~\n",
        "x: &base {disk_size: 100, use_spot: false}\n" + CLEAN.replace("disk_size: 100", "<<: *base"),
    ],
    ids=range(11),
)
def test_a_saved_file_reads_like_a_clean_one(files, saved):
    assert as_settings(files.plan(saved)) == as_settings(files.plan(CLEAN))


def doubling(first):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


#: These errors have no key, so a word of the cause tells apart those at one place.
BROKEN = {
    ("a.yaml:2", "tab"): "resources:\n\tcpus: 2",
    ("a.yaml:3", "line 1"): "run: a\nname: b\nrun: c",
    ("a.yaml:2", "YAML"): "run: a\nsetup: b: c",
    ("a.yaml:2", "UTF-8"): b"run: a\nname: caf\xe9",
    ("a.yaml:1", "control"): "run: a\x07",
    ("a.yaml:2", "no-break"): "name: a\nnum_nodes:\xa02\n\nrun: b",
    ("a.yaml:1", "```"): "```yaml\nrun: a\n```",
    ("a.yaml", "larger"): "run: " + "x" * MAX_BYTES,
    ("a.yaml:1", "40"): "run: " + "[" * 100_000,
    ("a.yaml:1", "alias"): "run: &me [*me]",
    ("a.yaml", "values"): doubling("x"),
    ("a.yaml", "KiB"): doubling("x" * 100_000),
    ("a.yaml", "empty"): "",
    ("a.yaml", "map"): "- run",
    ("a.yaml", "SkyPilot"): "apiVersion: v1\nname: pod",
    ("a.yaml", "stack file"): "config: {'lodger:cluster': {}}",
}


@pytest.mark.parametrize(("where", "cause"), BROKEN)
def test_a_broken_file_is_refused_with_its_place(files, where, cause):
    problem = files.problem(BROKEN[where, cause])
    assert problem.where == where
    assert cause in problem.message


def test_an_empty_file_gets_a_note(files):
    assert note(files.plan(CLEAN, "# nothing yet"), "").where == "b.yaml"


def test_what_show_prints_is_a_file_of_settings(files):
    shown = as_settings(files.plan(CLEAN, sets=[f"ssh.public_key={KEY}"]))
    assert as_settings(files.plan(json.dumps({**shown, "notes": ["a note"]}))) == shown


def test_lodgers_own_file_is_checked_by_line_and_may_unset(files):
    assert files.error_at(CLEAN, "pools:\n  main:\n    cuont: 3") == "pools.main.cuont (b.yaml:3)"
    assert not files.plan(CLEAN, "pools: {main: {spot: null}}").pools[0].settings.spot


SAMPLES = [
    *(yaml.safe_load(file.read_text()) for file in sorted((ROOT / "stacks" / "files").glob("*.yaml"))),
    *yaml.safe_load_all("""
resources:
  any_of: [{infra: gcp/us-west1, accelerators: {L4: 1}, labels: {a: b}}, {cloud: azure, instance_type: x}]
  image_id: {us-west1: "docker:x", docker: y}
  ports: [1]
  cpus: 2+
envs: {A: b}
secrets: {B: null}
workdir: $A
file_mounts: {/a: b}
config:
  gcp: {managed_instance_group: {run_duration: 900}, subnet_names: [a], ssh_proxy_command: {us-west1: a}}
  azure: {vpc_name: a, remote_identity: [{"*": a}]}
---
provider: {type: azure, location: westus, availability_zone: "1", msi_name: a, tags: {a: b}}
auth: {ssh_public_key: ~/a.pub, ssh_user: a}
docker: {image: a, head_run_options: [a]}
head_node: {azure_arm_parameters: {vmSize: Standard_D2s_v3, imageSku: a, billingProfile: {maxPrice: 1}}}
min_workers: 1
setup_commands: [a]
---
provider: {type: gcp, region: us-west1}
head_node:
  disks: [{boot: true, initializeParams: {sourceImage: a, diskSizeGb: 50}}]
  guestAccelerators: [{acceleratorType: nvidia-tesla-t4, acceleratorCount: 1}]
  networkInterfaces: [{network: a, accessConfigs: [{}]}]
  metadata: {items: [{key: enable-oslogin, value: true}]}
---
{cloud: gcp, region: us-west1, head: main, name: a, pools: {main: {cpus: 2}}, ssh: {public_key: [a.pub]}}
"""),
]
WORDS = st.sampled_from(["gcp", "azure", "*", "a/b/c/d", "$A", "~x", "\0", "1e999", "L4:0", "9" * 30, "²", ":", "main"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS | st.integers(), inner, max_size=2),
    max_leaves=3,
)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_value_of_any_type_ends_in_a_traceback(files, data):
    contents = [copy.deepcopy(each) for each in data.draw(st.lists(st.sampled_from(SAMPLES), min_size=1, max_size=2))]
    for content in contents:
        for _ in range(2):
            places = list(slots(content))
            holder, key = places[data.draw(st.integers(0, len(places) - 1))]
            holder[key] = data.draw(VALUES)
    with contextlib.suppress(InputError):
        assert files.plan(*contents).pools
