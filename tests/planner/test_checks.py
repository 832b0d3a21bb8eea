import pytest

from support.common import AZURE, GCP, plan_of, pool
from support.findings import keys, notes


@pytest.mark.parametrize(
    ("base", "title", "idle"),
    [(AZURE, "Azure", ["reservation"]), (GCP, "GCP", ["max_price", "image_plan"])],
    ids=["azure", "gcp"],
)
def test_only_the_other_clouds_pool_settings_get_a_note(base, title, idle):
    settings = pool(max_price=1, image_plan="a:b:c", reservation="mine", disk_gb=100, task={"run": "true"})
    naming_the_cloud = [each for each in notes(plan_of(base, **settings)) if title in each.message]
    assert keys(naming_the_cloud) == [f"pools.main.{key}" for key in idle]
