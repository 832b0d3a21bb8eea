"""The pieces from which every blueprint is made."""

from types import SimpleNamespace

import pytest

from lodger.gcp.resources import gcp
from lodger.model.blueprint import Builder
from lodger.model.deferred import apply, evaluate
from support.common import GCP, plan_of


@pytest.fixture
def builder():
    return Builder(plan_of(GCP))


@pytest.mark.parametrize("into_text", [str, "{}/sub".format, lambda value: f"{value}/sub", lambda value: "%s" % value])  # noqa: UP031
def test_a_deferred_value_cannot_be_put_into_a_string(builder, into_text):
    network = builder.add(gcp.compute.Network("net"))
    for value in (network.id, network.id.apply(str.lower)):
        with pytest.raises(TypeError, match="Use apply"):
            into_text(value)


def test_apply_waits_only_for_what_is_not_known(builder):
    network = builder.add(gcp.compute.Network("net"))
    assert apply("{}/{}".format, "a", "b") == "a/b"
    later = apply("{}/{}".format, network.id.apply(str.upper), "b")
    assert evaluate(later, lambda ref: f"{ref.resource.key}.{ref.attribute}") == "NET.ID/b"


def test_the_usual_spellings_of_a_pulumi_program_work(builder):
    card = gcp.compute.InstanceNetworkInterfaceArgs(subnetwork="ml", nic_type=None)
    vm = builder.add(gcp.compute.Instance("vm", network_interfaces=[card]))
    assert builder.finish(None, "ml", None).declarations[0].inputs == {"network_interfaces": [{"subnetwork": "ml"}]}
    address = vm.network_interfaces[0].network_ip
    assert evaluate(address, lambda ref: [SimpleNamespace(network_ip="10.0.0.4")]) == "10.0.0.4"
    with pytest.raises(TypeError, match="Use apply"):
        list(vm.network_interfaces)


@pytest.mark.parametrize(
    "call", [lambda: gcp.compute.get_image(name="base"), lambda: gcp.compute.Network("net", opts=object())]
)
def test_what_a_blueprint_cannot_record_says_where_it_goes(call):
    with pytest.raises(TypeError, match=r"pass options to Builder\.add"):
        call()
