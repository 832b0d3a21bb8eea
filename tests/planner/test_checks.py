import pytest

from support.common import AZURE, GCP, plan_of, pool


@pytest.mark.parametrize(
    ("base", "title", "idle"),
    [(AZURE, "Azure", ["reservation"]), (GCP, "GCP", ["max_price", "image_plan"])],
    ids=["azure", "gcp"],
)
def test_only_the_other_clouds_pool_settings_get_a_note(base, title, idle):
    settings = pool(max_price=1, image_plan="a:b:c", reservation="mine", disk_gb=100, task={"run": "true"})
    notes = [note for note in plan_of(base, **settings).notes if note.endswith(f"has no effect on {title}.")]
    assert notes == [f"pools.main.{key}: has no effect on {title}." for key in idle]
