"""What the command line says of a cluster."""

import json
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lodger.config.target import Target
from lodger.errors import InputError
from lodger.settings.layers import value_at
from support.common import KEY
from support.settings_keys import TYPES

ON_AZURE = [f"--set={each}" for each in ("cloud=azure", "region=westus", "pools.main.cpus=2", f"ssh.public_key={KEY}")]
TRICKY = [
    *("2026-12-31", "2026-1-2 3:4:5", "2026-12-31T10:00:00Z", "007", "08", "1.10", "1e3", "0x1F", "1_000", "+1"),
    *("19:00", "yes", "off", "true", "False", "~", "Null", "NULL", "None", ".inf", ".nan", "<<", "=", "9" * 20),
    *("a: b", "a:", "fix #12", "#1", "- a", "-", "? a", "[a]", "{a: b}", "{{ a }}", "*a", "&a b", "!a", "|", ">", "%a"),
    *("@a", "`a`", "---", "a\n---\nb", "it's", '"a" "b"', "'a", '"', "\\n", "$HOME", "${A:-b}", " a ", "a\n b \n"),
    *("\t", "训练", "é", "😀", "\x85", "\xa0", "\u2028", "\ufeff", "\x7f", "a\r\nb", "a\n\n", "a=b"),
]  # fmt: skip
#: All but the two that unset, and text that is quoted whole.
TEXTS = (
    st.sampled_from(TRICKY)
    | st.lists(st.sampled_from([*TRICKY, " ", "\n"]), max_size=3).map("".join)
    | st.text(st.characters(codec="utf-8", exclude_characters="\0"))
).filter(lambda text: text not in ("", "null") and not re.fullmatch(r"(['\"]).*\1", text, re.DOTALL))


def read(key, text):
    [layer] = Target(sets=[f"{key}={text}"]).set_layers()
    return value_at(layer.data, tuple(key.split(".")))


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("task.run", "echo run #1: done", "echo run #1: done"),
        ("task.run", '"$HOME/a" "b"', '"$HOME/a" "b"'),
        ("task.run", "'quoted'", "quoted"),
        ("task.run", "null", None),
        ("pools.gpu.task.envs.EPOCHS", "09", "09"),
        ("tags.ticket", "fix #12", "fix #12"),
        ("tags.a", "", None),
        ("tags.a", "''", ""),
        ("tags.a", '"null"', "null"),
        ("tags.a", "\"'kept'\"", "'kept'"),
        ("tags.a", r'"C:\Users"', r'"C:\Users"'),
        ("tags", "{a: 2026-12-31, 01: 1.10, b: yes, c: ~}", {"a": "2026-12-31", "01": "1.10", "b": "yes", "c": None}),
        ("ports", "[80, 443]", [80, 443]),
        ("ports", "022", 22),
        ("pools.gpu.count", "2", 2),
        ("pools.gpu.count", "010", 10),
        ("pools.gpu.spot", "true", True),
        ("pools.gpu.max_price", "1.10", 1.1),
        ("pools.gpu", "~", None),
        ("pools.gpu.gpus", "[L4:1, T4]", ["L4:1", "T4"]),
        ("pools.gpu.gpus", "[]", []),
        ("task.pools", "- 01\n- b", ["01", "b"]),
        ("task.exclude", "*.log", "*.log"),
        ("task.exclude", "[ab]*.log", "[ab]*.log"),
        ("task.ray.setup", "[ -f a ] || touch a", "[ -f a ] || touch a"),
        ("identity.grants", "[{role: 007}]", [{"role": "007"}]),
        ("fallbacks", "[{zone: 02, pools: {a: {count: 2}}}]", [{"zone": "02", "pools": {"a": {"count": 2}}}]),
    ],
)
def test_set_takes_yaml_and_leaves_text_as_typed(key, text, value):
    assert read(key, text) == value


def test_spaces_may_stand_around_the_equals_sign():
    assert Target(sets=["tags.a = 007"]).set_layers()[0].data == {"tags": {"a": "007"}}


TEXT_KEYS = [
    key for key, kinds in TYPES.items() if any(each in ("string", ["string"], ["string", "integer"]) for each in kinds)
]


@settings(max_examples=60)
@given(TEXTS.filter(lambda text: not re.match(r"\s*[\[-]", text)))
def test_every_text_key_takes_text_as_typed(text):
    assert {"tags.main", "azure.resource_group", "name", "pools.main.task.docker.image", "task.exclude"} < set(
        TEXT_KEYS
    )
    assert [key for key in TEXT_KEYS if read(key, text) != text] == []


@given(st.text(st.characters(codec="utf-8", categories=["L", "N", "P", "S", "Zs"])) | st.sampled_from(["null", "'a'"]))
def test_any_text_can_be_given_in_double_quotes(text):
    assert read("tags.a", json.dumps(text, ensure_ascii=False)) == text


def seeded_texts():
    texts = list(TRICKY)
    settings(max_examples=400)(given(TEXTS)(lambda text: texts.append(text)))()
    # Pulumi cannot keep the others, of which init warns.
    return [text for text in dict.fromkeys(texts) if not ("\n" in text and text[0] in "\t\n\u2028\u2029")]


@pytest.mark.engine
def test_text_reaches_a_program_in_the_sandbox_unchanged(lodger, capfd):
    envs = {f"V{index}": text for index, text in enumerate(seeded_texts())}
    lodger("init", "dev", *ON_AZURE, *(f"--set=task.envs.{name}={text}" for name, text in envs.items()))
    Path("__main__.py").write_text("import pulumi\npulumi.export('seen', pulumi.Config('lodger').get('cluster'))\n")
    with Path("stacks/Pulumi.dev.yaml").open("a") as file:
        file.write("protect: true\n")
    # The program sees only the sandbox's copy of the stack file, so the command itself warns of the misplaced key.
    said = lodger("sandbox", "--", "pulumi", "up", "--yes", "--skip-preview", "--stack", "dev").stderr
    assert "warning: protect (stacks/Pulumi.dev.yaml:" in said
    lodger("sandbox", "--", "pulumi", "stack", "output", "seen", "--stack", "dev")
    seen = json.loads(capfd.readouterr().out.rstrip("\n").rpartition("\n")[2])
    assert seen["task"]["envs"] == envs


@pytest.mark.engine
def test_text_comes_back_unchanged_through_init_pulumi_and_show(lodger, pulumi):
    envs = {f"V{index}": text for index, text in enumerate(seeded_texts())}
    tags = {"expires": "2026-12-31", "01": "1.10", "2026-12-31": "yes"}
    sets = [
        *(f"--set=task.envs.{name}={text}" for name, text in envs.items()),
        *(f"--set=tags.{name}={text}" for name, text in tags.items()),
    ]
    assert "Pulumi drops" not in lodger("init", "dev", *ON_AZURE, "--set=azure.resource_group=007", *sets).stderr
    # Each of these writes the file again.
    pulumi.run("stack", "init")
    pulumi.run("config", "set", "--path", "lodger:cluster.pools.main.count", "2")
    shown = json.loads(lodger("show", "dev", "--json").stdout)
    for cluster in (pulumi.cluster(), shown):
        assert [text for name, text in envs.items() if cluster["task"]["envs"].get(name) != text] == []
        assert (cluster["task"]["envs"], cluster["tags"], cluster["azure"]["resource_group"]) == (envs, tags, "007")
    assert not [note for note in shown["notes"] if "quotes" in note]


@pytest.mark.engine
def test_init_warns_of_just_the_text_that_pulumi_cannot_keep(lodger, pulumi):
    lodger("init", "dev", *ON_AZURE)
    pulumi.add_stack()
    for text in (f"{start}a\nb" for start in "\t\n\u2028 "):
        Path("stacks/Pulumi.dev.yaml").unlink()
        said = lodger("init", "dev", *ON_AZURE, f"--set=task.envs.A={text}").stderr
        is_written = pulumi.run("config", "set", "a:b", "c", check=False).returncode == 0
        is_kept = is_written and pulumi.cluster()["task"]["envs"]["A"] == text
        assert ("which Pulumi drops or refuses" in said) != is_kept, text


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--from", "~nosuchuser/x"], "  - ~nosuchuser/x: "),
        (["--from", "x" * 5000], "xxx: "),
        (["--set", "a." * 3000 + "b=1"], "40 levels"),
        (["--set", "ports=" + "[" * 3000], "--set ports:1: nests"),
        (["--set", "pools.main.gpus=[L4, T4"], "--set pools.main.gpus:"),
        (["--set", "tags.a=caf\udce9"], "--set tags.a: "),
    ],
    ids=["no user", "long name", "deep key", "deep value", "open list", "bytes"],
)
@pytest.mark.parametrize("command", [["show"], ["init", "dev"]], ids=["show", "init"])
def test_a_bad_argument_is_named(lodger, command, arguments, said):
    assert said in lodger(*command, *ON_AZURE, *arguments, status=2).stderr


@pytest.mark.parametrize(
    ("task", "sets", "cloud"),
    [
        ("run: ls", ["region=us-central1"], "gcp"),
        ("run: ls", ["region=westeurope"], "azure"),
        ("run: ls", ["zone=europe-west4-a"], "gcp"),
        ("run: ls", ["zone=2"], "azure"),
        ("run: ls", ["gcp.project=my-project"], "gcp"),
        ("run: ls", [], "azure"),
        ("resources: {instance_type: n2-standard-8}", [], "gcp"),
        ("resources: {accelerators: 'L4:1'}", [], "gcp"),
    ],
)
def test_the_hints_for_a_missing_cloud_work_when_followed(lodger, task, sets, cloud):
    Path("task.yaml").write_text(task)
    command = ["show", "--json", "--from", "task.yaml", *(f"--set={each}" for each in sets)]
    hints = re.findall(r"--set \S+", lodger(*command, status=2).stderr)
    assert json.loads(lodger(*command, *shlex.split(" ".join(hints))).stdout)["cloud"] == cloud


def test_a_key_with_no_value_is_refused():
    with pytest.raises(InputError, match=r"--set tags\.a: .*KEY=VALUE"):
        Target(sets=["tags.a"]).set_layers()


def test_the_hints_for_a_missing_cloud_are_all_that_init_needs(lodger):
    command = ["init", "dev", "--set=region=us-central1", "--set=pools.main.cpus=2", f"--set=ssh.public_key={KEY}"]
    hints = re.findall(r"--set \S+", lodger(*command, status=2).stderr)
    lodger(*command, *shlex.split(" ".join(hints)))
    assert json.loads(lodger("show", "dev", "--json").stdout)["gcp"]["project"] == "my-project"


@pytest.mark.parametrize(
    ("key", "data"),
    [
        ("tags.example.com", {"tags": {"example.com": "007"}}),
        ("task.file_mounts.~/.bashrc", {"task": {"file_mounts": {"~/.bashrc": "007"}}}),
        ("pools.a.task.envs.A.B", {"pools": {"a": {"task": {"envs": {"A.B": "007"}}}}}),
    ],
)
def test_a_name_in_a_map_of_text_may_hold_dots(key, data):
    assert Target(sets=[f"{key}=007"]).set_layers()[0].data == data
