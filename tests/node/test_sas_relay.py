import pytest

from lodger.node.sas_relay import SasRelay


@pytest.fixture
def relay():
    with SasRelay("https://account.example/container?sv=1&sig=first") as relay:
        yield relay


@pytest.mark.parametrize("query", ["", "comp=list", "sig=", "sig=first", f"sig={'0' * 32}"])
def test_a_request_without_rclones_password_gets_no_sas(relay, query):
    with pytest.raises(PermissionError):
        relay.sign(f"/container/file?{query}")


def test_rclones_request_gets_the_newest_sas_and_the_password_stays_on_the_node(relay):
    relay.renew("sig=second")
    assert relay.sign(f"/container/file?comp=list&{relay._password}") == "/container/file?comp=list&sig=second"
