import pytest

from lodger.config.target import Target
from lodger.spec.layers import value_at


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("task.run", "echo run #1: done", "echo run #1: done"),
        ("task.run", '"$HOME/a" "b"', '"$HOME/a" "b"'),
        ("task.run", "'quoted'", "quoted"),
        ("task.run", "null", None),
        ("pools.gpu.task.envs.EPOCHS", "09", "09"),
        ("tags.ticket", "fix #12", "fix #12"),
        ("ports", "[80, 443]", [80, 443]),
        ("pools.gpu.count", "2", 2),
    ],
)
def test_set_takes_yaml_and_leaves_free_text_as_typed(key, text, value):
    [layer] = Target(sets=[f"{key}={text}"]).set_layers()
    assert value_at(layer.data, tuple(key.split("."))) == value
