import re

from hypothesis import given, settings
from hypothesis import strategies as st

from lodger.gcp.resources.nodes import marks, marks_of_larger_disks
from lodger.model.names import Names, StackId
from lodger.planner.permissions import offline_blueprint
from support.common import AZURE, GCP, plan_of

cluster_names = st.text(min_size=1, max_size=120).map(str.strip).filter(lambda text: text and text.isprintable())
pool_names = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_-]{0,70}", fullmatch=True) | st.sampled_from(
    ["a", "a-0", "a_0", "A", "0", "x0", "nat", "node", "a-0-nic", "allow-from"]
)


def names_in(blueprint):
    for declaration in blueprint.declarations:
        for key, value in declaration.inputs.items():
            is_own_name = key != "resource_group_name" or declaration.kind == "ResourceGroup"
            if re.search(r"(^|_)name_?$|account_id", key) and is_own_name and isinstance(value, str):
                yield declaration.kind, key, value


@settings(max_examples=60)
@given(st.sampled_from([AZURE, GCP]), cluster_names, st.lists(pool_names, min_size=2, max_size=4, unique=True))
def test_derived_names_fit_every_limit_and_stay_distinct(base, name, pools):
    plan = plan_of(
        {**base, "pools": {pool: {"count": 2} for pool in pools[1:]} | {pools[0]: {"gpus": "H100:8", "count": 2}}},
        name=name,
        head=pools[1],
        public_ips="head",
        identity={},
        gcp={"flex_start": {}},
    )
    blueprint = offline_blueprint(plan)
    names = list(names_in(blueprint))
    assert len(set(names)) == len(names)
    assert len({(each.kind, each.call.key) for each in blueprint.declarations}) == len(blueprint.declarations)
    for _, key, value in names:
        assert re.fullmatch(r"[a-z][-a-z0-9]*[a-z0-9]", value)
        assert 6 <= len(value) <= {"account_id": 30, "base_instance_name": 58}.get(key, 63)
        assert plan.names.made(value)


@given(cluster_names, cluster_names)
def test_clusters_of_different_names_share_no_node_name(one, other):
    first, second = (Names.of(name, StackId("lodger", "dev"), None).make("main", 0) for name in (one, other))
    assert (first == second) == (one.lower() == other.lower())


def test_names_that_look_alike_once_mapped_do_not_collide():
    assert len({Names(name, "suffix").make("main", 0) for name in ("a_b", "a-b", "a.b", "a b")}) == 4


def test_each_part_of_a_stack_sets_its_names_apart():
    stacks = [StackId("p", "s"), StackId("q", "s"), StackId("p", "t"), StackId("p", "s", "other")]
    suffixes = {Names.of("train", stack, unique).suffix for stack in stacks for unique in (None, "mine")}
    assert len(suffixes) == 8


@given(st.integers(10, 65536), st.integers(10, 65536))
def test_a_disk_loses_a_watched_mark_exactly_when_it_shrinks(old, new):
    changed = set(marks(old)) ^ set(marks(new))
    assert bool(changed & set(marks_of_larger_disks(new))) == (new < old)
