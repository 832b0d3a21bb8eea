import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from lodger.errors import InputError
from lodger.planner.permissions import needs_of, offline_blueprint
from lodger.settings.layers import dotted, nest
from support.common import AZURE, GCP, KEY, OTHER_KEY, plan_of
from support.findings import keys, only, problems_of
from write_reference import entries


def public_half(private):
    return (
        private.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    )


ECDSA = public_half(ec.generate_private_key(ec.SECP256R1()))
PRIVATE = (
    ed25519.Ed25519PrivateKey.generate()
    .private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
    .decode()
)


def test_every_mistake_is_reported_at_once_with_its_place():
    problems = problems_of(
        AZURE,
        regoin="x",
        public_ips="al",
        tags={"cost": 123},
        ssh={"user": "admin", "public_key": ECDSA, "allow_from": ["10.0.0.1/8"]},
        pools={"main": {"count": "two", "disk_gbs": 1, "gpus": "H10"}},
    )
    # Each key has the word or the value that its message must offer, if there is one.
    expected = {
        "regoin": "'region'",
        "public_ips": "'all'",
        "tags.cost": "123",
        "ssh.user": "",
        "ssh.public_key": "ECDSA",
        "ssh.allow_from[0]": "10.0.0.1/32",
        "pools.main.count": "",
        "pools.main.disk_gbs": "'disk_gb'",
        "pools.main.gpus": "'H100'",
    }
    found = {dotted(each.path): each.message for each in problems}
    assert found.keys() == expected.keys()
    assert [key for key, hint in expected.items() if hint not in found[key]] == []


def test_a_bad_value_is_not_reported_again_as_missing():
    problems = problems_of(AZURE, region=["westus"], ssh={"public_key": None, "publickey": KEY})
    assert sorted(keys(problems)) == ["region", "ssh.publickey"]


def test_a_key_in_the_wrong_group_is_pointed_to_the_right_one():
    assert "'azure.resource_group'" in only(problems_of(AZURE, resource_group="rg"), "resource_group")


@pytest.mark.parametrize("written", [PRIVATE, PRIVATE.replace("\n", " "), "".join(PRIVATE.splitlines()[1:-1])])
def test_a_private_key_is_refused_without_being_repeated(written):
    problems = problems_of(GCP, ssh={"public_key": written})
    assert keys(problems) == ["ssh.public_key"]
    assert PRIVATE.splitlines()[2][:20] not in str(problems)


def test_azure_takes_ed25519_and_long_rsa_keys_only():
    long, short = (public_half(rsa.generate_private_key(65537, bits)) for bits in (2048, 1024))
    assert len(plan_of(AZURE, ssh={"public_key": [KEY, long]}).public_keys) == 2
    assert "1024" in only(problems_of(AZURE, ssh={"public_key": short}), "ssh.public_key")
    assert "ECDSA" in only(problems_of(AZURE, ssh={"public_key": ECDSA}), "ssh.public_key")
    assert plan_of(GCP, ssh={"public_key": ECDSA}).public_keys == (ECDSA,)


def test_the_order_and_comments_of_keys_do_not_reach_the_nodes():
    one = plan_of(AZURE, ssh={"public_key": [f"{KEY} me@laptop", OTHER_KEY]})
    assert one.public_keys == plan_of(AZURE, ssh={"public_key": f"{OTHER_KEY} you\n{KEY}\n"}).public_keys


@pytest.mark.parametrize("path", ["~/.ssh/id.pub", "/etc/id.pub", "../id.pub", "a/../../id.pub", "C:\\id.pub"])
def test_a_key_outside_the_project_is_refused(path):
    assert "outside" in only(problems_of(AZURE, ssh={"public_key": path}), "ssh.public_key")


def test_a_key_is_read_from_the_project():
    assert plan_of(AZURE, ssh={"public_key": "stacks/files/example.pub"}).public_keys == (KEY,)


scalars = st.none() | st.booleans() | st.integers(-2, 70000) | st.floats() | st.text(max_size=12)
values = st.recursive(
    scalars | st.sampled_from(["a/b", "/", "a:b:c:d", "projects/", "L4:0", "8+", "gs://", "custom-1", "Standard_A1"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4) | st.just("role"), inner, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize(
    "key", [each.key.replace("NAME", "main") for each in entries() if not each.key.startswith("task.")]
)
@settings(max_examples=20)
@given(base=st.sampled_from([AZURE, GCP]), value=values)
def test_any_value_gives_either_a_plan_or_located_errors(key, base, value):
    try:
        outcome = needs_of(offline_blueprint(plan_of(base, **nest(key.split("."), value))))
    except InputError as error:
        outcome = [problem.where for problem in error.problems]
    assert outcome
    assert all(outcome)


@pytest.mark.parametrize("tier", ["high", "Ultra", "best"])
def test_the_three_fastest_tiers_are_read_as_one(tier):
    pool = plan_of(GCP, pools={"main": {"disk_tier": tier, "disks": {"a": {"gb": 100, "path": "/a", "tier": tier}}}})
    assert (pool.spec.pools["main"].disk_tier, pool.spec.pools["main"].disks["a"].tier) == ("high", "high")
