from hypothesis import given
from hypothesis import strategies as st

from lodger.settings.layers import Layer, layer_of, merge, merge_layers, nest

keys = st.sampled_from("abcd")
leaves = st.integers() | st.text(max_size=3) | st.lists(st.integers(), max_size=2)
trees = st.dictionaries(
    keys, st.recursive(leaves, lambda inner: st.dictionaries(keys, inner, min_size=1), max_leaves=12)
)
paths = st.lists(keys, min_size=1, max_size=4).map(tuple)


def flat(tree, path=()):
    if not isinstance(tree, dict):
        return {path: tree}
    return {leaf: value for key, item in tree.items() for leaf, value in flat(item, (*path, key)).items()}


def unrelated(tree, path):
    return {leaf: value for leaf, value in flat(tree).items() if leaf[: len(path)] != path[: len(leaf)]}


@given(trees, paths, leaves)
def test_setting_one_nested_key_keeps_all_its_siblings(tree, path, value):
    assert flat(merge(tree, nest(path, value))) == {**unrelated(tree, path), path: value}


@given(trees, paths)
def test_a_null_unsets_that_key_alone(tree, path):
    assert flat(merge(tree, nest(path, None))) == unrelated(tree, path)


@given(trees, trees)
def test_merging_changes_neither_layer(below, above):
    before = (flat(below), flat(above))
    merge(below, above)
    assert (flat(below), flat(above)) == before


def test_lists_replace():
    assert merge_layers([Layer("a", {"ports": [1, 2]}), Layer("b", {"ports": [3]})]) == {"ports": [3]}


def test_each_value_is_traced_to_the_layer_that_won():
    first = Layer("first", {"ssh": {"user": "a", "jump_host": "j"}}, {("ssh",): "first:3"})
    second = Layer("second", {"ssh": {"user": "b"}})
    assert layer_of([first, second], ("ssh", "user")) is second
    assert layer_of([first, second], ("ssh", "jump_host")).place(("ssh", "jump_host")) == "first:3"
