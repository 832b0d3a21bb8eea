"""The boot disks with which a new cluster fits the quota that many projects have."""

import pytest

from support.common import GCP, plan_of


@pytest.mark.parametrize(
    ("pools", "sizes"),
    [
        ({"main": {}}, {}),
        ({"main": {"count": 2}}, {"main": 250}),
        ({"main": {"count": 5}}, {"main": 100}),
        ({"main": {}, "more": {"count": 2}, "idle": {"count": 0}}, {"main": 160, "more": 160}),
        ({"main": {"disks": {"data": {"gb": 300, "path": "/data"}}}}, {"main": 200}),
        # What the user chose stays.
        ({"main": {}, "more": {"disk_gb": 300}}, {"main": 200}),
        ({"main": {"count": 2, "disk_gb": 256}}, {}),
        ({"main": {"count": 2, "image": "projects/mine/global/images/big"}}, {}),
        # No useful size fits.
        ({"main": {"count": 6}}, {}),
        # These draw on other quotas.
        ({"main": {"count": 2, "disk_tier": "low"}}, {}),
        ({"main": {"count": 2, "machine": "n4-standard-2"}}, {}),
    ],
)
def test_the_sizes(pools, sizes):
    planned = plan_of(GCP, pools=pools, head="main").pools
    given = {name: pool.get("disk_gb", 256) for name, pool in pools.items()}
    assert {pool.name: pool.settings.disk_gb for pool in planned} == given | sizes
