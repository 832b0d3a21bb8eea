"""An edit of a stack file changes the wanted values, and keeps all else that the user typed."""

import codecs
import difflib
import json
import re
from textwrap import dedent

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lodger.config import stack_edit
from lodger.config.stack_edit import data_in, edited, stack_text, update_file
from lodger.errors import InputError
from lodger.settings.layers import leaves, merge, nest

TYPED = """\
# Our cluster, für alle
encryptionsalt: v1:abc=
config:   # Ask first.
    # A secret.
    other:token:
        secure: v1:abc:def==
    other:numbers: [0123, 1.10, 1e3, 0x1F, 1_000, 2026-1-2, 19:00, yes, ~, True]

    lodger:cluster:
        cloud: gcp
        region: 'us-central1'   # close to the data
        # The quota is here.
        zone: "us-central1-a"
        gcp: {project: my-project}  # billed

        # The nodes.
        pools:
            main: &main
                # The first that is sold.
                gpus:  # in order
                - L4   # cheap
                # or else
                - T4   # cheaper
                count: 2
            spare: *main
            large:
                <<: *main
                count: 4
        fallbacks:
        # Nearby.
        - zone: us-central1-b
        - {region: us-east4}
        # Far away.
        - pools: [{main: {}}]
        tags: {01: a}
        task:
            setup: >
                one
                two
            # The work.
            run: |  # Bash
                echo one
                # Not a comment.

    # The end.
    other:last:
# Really.
"""


def in_cluster(**changes):
    return {"config": {"lodger:cluster": changes}}


def change(text, changes):
    return edited(text, merge(data_in(text, "a.yaml"), changes), "a.yaml")


def changed_lines(before, after):
    lines = difflib.ndiff(before.splitlines(), after.splitlines())
    return sorted(f"{line[0]} {line[2:].strip()}" for line in lines if line[0] in "+-")


@pytest.mark.parametrize(
    ("changes", "lines"),
    [
        ({"cloud": "azure"}, ["+ cloud: azure", "- cloud: gcp"]),
        (
            {"region": "us-east4"},
            ["+ region: us-east4        # close to the data", "- region: 'us-central1'   # close to the data"],
        ),
        ({"zone": None}, ["- # The quota is here.", '- zone: "us-central1-a"']),
        ({"region": None}, ["- region: 'us-central1'   # close to the data"]),
        ({"tags": {"1": "b"}}, ["+ tags: {01: b}", "- tags: {01: a}"]),
        ({"ssh": {"user": "007"}}, ["+ ssh:", '+ user: "007"']),
        ({"pools": {"spare": {"count": 3}}}, ["+ spare: {<<: *main, count: 3}", "- spare: *main"]),
        ({"pools": {"large": {"spot": True}}}, ["+ spot: true"]),
    ],
)
def test_an_edit_changes_only_its_own_lines(changes, lines):
    assert changed_lines(TYPED, change(TYPED, in_cluster(**changes))) == lines


def test_a_new_key_comes_before_the_comment_of_the_next_one_and_leaves_no_trace():
    path = ("config", "lodger:cluster", "ssh")
    wanted = merge(data_in(TYPED, "a.yaml"), nest(path, {"user": "pat"}))
    added = edited(TYPED, wanted, "a.yaml", comments={path: "New."})
    assert "        ssh:  # New.\n            user: pat\n\n    # The end.\n" in added
    assert change(added, nest(path, None)) == TYPED


def test_an_item_of_a_list_keeps_its_comments():
    text = "ranges:\n  - a  # Pat\n  # Lee\n  - b\n# More.\nmore: 1\n"
    assert change(text, {"ranges": ["b", "c"]}) == "ranges:\n  # Lee\n  - b\n  - c\n# More.\nmore: 1\n"


def test_comments_between_brackets_move_above_them():
    text = "ssh:\n  ranges: [  # Ours.\n    a,  # Pat\n    'b # c'  # Lee\n  ]  # All.\n"
    expected = "ssh:\n  # Ours.\n  # Pat\n  # Lee\n  ranges: [a, 'b # c', d] # All.\n"
    assert change(text, {"ssh": {"ranges": ["a", "b # c", "d"]}}) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a:\n  b:\n        c: |\n            text\n        # kept\n        d: 1\n",
        "a:\n  # kept\n  - |\n    text\n  - >-  # header\n    more\n",
        "a: &x  # kept\n  b: 1\nc: *x  # alias\nd: &unused 1\n",
        "a: |+\n  text\n\n# kept\nb: |+\n  text\n\n",
        "a: {b: , c}  # kept\nd: !!str 01\ne: !own 1\n",
        "%YAML 1.1\n--- # kept\na: 1",
        "--- {a: 1}  # kept\n",
        "a: {\n# kept\n}\nb: >-\n  one\n    two\n  three\n  four\n",
        "# kept",
        "  a: 1\n  # kept",
    ],
)
def test_an_unusual_layout_keeps_its_values_and_comments(text):
    result = change(text, {"new": 1})
    assert data_in(result, "a.yaml") == {**data_in(text, "a.yaml"), "new": 1}
    assert sorted(re.findall("#.*", result)) == sorted(re.findall("#.*", text))


@pytest.mark.parametrize("pool", ["main", "spare", "large"])
@pytest.mark.parametrize("changes", [{"count": 9}, {"gpus": None}, {"gpus": ["L4"]}, {"spot": True}])
def test_pools_that_share_an_anchor_change_alone(pool, changes):
    before = data_in(TYPED, "a.yaml")["config"]["lodger:cluster"]["pools"]
    result = change(TYPED, in_cluster(pools={pool: changes}))
    assert yaml.safe_load(result)["config"]["lodger:cluster"]["pools"] == merge(before, {pool: changes})
    assert [result.count(each) for each in ("&main", "# The first", "# cheaper")] == [1, 1, 1]


AS_DATA = in_cluster(cloud="gcp", zone="a")
SAVED = {
    "as typed": TYPED.encode(),
    "CRLF and a BOM": TYPED.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": TYPED.replace("\n", "\r").encode(),
    "UTF-16": TYPED.encode("utf-16"),
    "big-endian UTF-16": codecs.BOM_UTF16_BE + TYPED.encode("utf-16-be"),
    "document marks": f"---\n{TYPED}...\n".encode(),
    "a second document": f"{TYPED}---\n[not even YAML".encode(),
    "JSON": f"{json.dumps(AS_DATA, indent=2)}\n".encode(),
    "JSON with tabs": (json.dumps(AS_DATA, indent="\t") + "\n").encode(),
    "JSON on one line": f"{json.dumps(AS_DATA)}\n".encode(),
    "flow style": yaml.safe_dump(AS_DATA, default_flow_style=True).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_an_edit_and_its_inverse_give_the_same_bytes(tmp_path, form):
    (file := tmp_path / "a.yaml").write_bytes(SAVED[form])
    update_file(file, in_cluster(name="one"))
    assert file.read_bytes() != SAVED[form]
    assert "JSON" not in form or json.loads(file.read_bytes())
    update_file(file, in_cluster(name=None))
    assert file.read_bytes() == SAVED[form]


def test_saving_keeps_the_mode_and_a_link_and_leaves_no_other_file(tmp_path):
    (file := tmp_path / "a.yaml").write_text("a: 1\n")
    file.chmod(0o640)
    (link := tmp_path / "link.yaml").symlink_to(file)
    update_file(link, {"a": 2})
    assert (file.read_text(), file.stat().st_mode & 0o777, link.is_symlink()) == ("a: 2\n", 0o640, True)
    assert set(tmp_path.iterdir()) == {file, link}


def test_text_that_pulumi_would_read_otherwise_is_never_saved(tmp_path, monkeypatch):
    (file := tmp_path / "a.yaml").write_text("a: '007'\n")
    monkeypatch.setattr(stack_edit, "_dump", lambda *_: "a: 007\nb: 1\n")
    with pytest.raises(InputError) as raised:
        update_file(file, {"b": 1})
    assert [each.where for each in raised.value.problems] == ["a.yaml"]
    assert file.read_text() == "a: '007'\n"


def test_a_new_stack_keeps_the_salt_the_secrets_and_a_second_document():
    before = dedent("""\
        encryptionsalt: v1:abc
        config:
          lodger:from: a.yaml
          gcp:credentials: {secure: v1:xyz}  # Ours.
        ---
        mine: 1
        """)
    text = stack_text({"lodger:from": None, "lodger:cluster": {"ports": (80,)}}, before)
    assert changed_lines(before, text) == ["+ - 80", "+ lodger:cluster:", "+ ports:", "- lodger:from: a.yaml"]


TRICKY = ["0123", "1.10", "1e3", "0o17", "1_000", "yes", "null", "~", "2024-1-2", "<<", "a\n b \n", "a: b, c # d", ""]
TEXTS = st.sampled_from(TRICKY) | st.text(max_size=12)
VALUES = st.recursive(
    TEXTS | st.booleans() | st.integers(-9, 9) | st.just(1.5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)
PATHS = sorted({path[:length] for path in leaves(data_in(TYPED, "a.yaml")) for length in range(1, len(path) + 1)})


@given(st.dictionaries(TEXTS, TEXTS, max_size=3))
def test_text_stays_text(tags):
    assert yaml.safe_load(stack_text({"tags": tags})) == {"config": {"tags": tags}}


@given(st.sampled_from(PATHS), st.none() | VALUES)
def test_any_value_can_be_changed_and_the_other_comments_stay(path, value):
    result = change(TYPED, nest(path, value))
    assert data_in(result, "a.yaml") == merge(data_in(TYPED, "a.yaml"), nest(path, value))
    assert result.startswith("# Our cluster")
    assert result.endswith("# Really.\n")
