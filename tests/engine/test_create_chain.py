"""On a real cloud, `up` waits for the longest chain of creates that depend on each other."""

import pytest

from support.common import AZURE, GCP
from support.engine import Stack, longest_chain


@pytest.mark.parametrize(
    ("base", "place", "length"),
    [
        pytest.param(AZURE, {"azure": {"resource_group": "my-rg"}}, 4, id="azure-group"),
        pytest.param(AZURE, {"azure": {"resource_group": "my-rg", "subnet": "my-rg/corp/ml"}}, 4, id="azure-subnet"),
        pytest.param(GCP, {}, 3, id="gcp"),
    ],
)
@pytest.mark.engine
def test_more_nodes_do_not_lengthen_the_chain(tmp_path, base, place, length):
    stack = Stack(tmp_path)
    for count in (1, 20):
        stack.configure(base, **place, ssh={"allow_from": ["203.0.113.0/24"]}, pools={"main": {"count": count}}).up()
        assert len(stack.nodes()) == count
        assert longest_chain(stack.state()) == length
