"""On a real cloud, `up` waits for the longest chain of creates that depend on each other."""

from functools import cache

import pytest

from lodger.model.deferred import sources
from support.blueprints import Declared
from support.common import AZURE, GCP


def longest_chain(blueprint):
    created = {each.call: each for each in blueprint.declarations if not each.is_read}

    @cache
    def length(call):
        inputs, depends_on = created[call].inputs, created[call].depends_on
        awaited = {ref.resource for ref in sources(inputs)} | {each.call for each in depends_on}
        return 1 + max(map(length, awaited & created.keys()), default=0)

    return max(map(length, created))


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(
    ("base", "place", "length"),
    [
        pytest.param(AZURE, {"azure": {"resource_group": "my-rg"}}, 4, id="azure-group"),
        pytest.param(AZURE, {"azure": {"resource_group": "my-rg", "subnet": "my-rg/corp/ml"}}, 4, id="azure-subnet"),
        pytest.param(GCP, {}, 3, id="gcp"),
    ],
)
def test_more_nodes_do_not_lengthen_the_chain(base, place, length, count):
    declared = Declared(base, **place, ssh={"allow_from": ["203.0.113.0/24"]}, pools={"main": {"count": count}})
    assert len(declared.plan.nodes) == count
    assert longest_chain(declared.blueprint) == length
