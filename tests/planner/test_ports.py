"""A port that cannot exist is found in every setting that holds an address."""

import pytest

from lodger.errors import InputError
from lodger.settings.layers import nest
from support.common import GCP, plan_of

ADDRESSES = pytest.mark.parametrize(
    ("key", "address"),
    [
        ("ssh.jump_host", "gate:PORT"),
        ("ssh.jump_host", "me@gate:22,you@inner:PORT"),
        ("ssh.jump_host", "me@[2001:db8::1]:PORT"),
        ("mirrors.micromamba", "https://mirror.example:PORT/micromamba"),
        ("mirrors.conda_forge", "http://mirror.example:PORT"),
        ("buckets.endpoints.s3", "https://[2001:db8::1]:PORT"),
        ("task.workdir", "ssh://git@git.example:PORT/team/repo.git"),
        ("task.docker.image", "registry.example:PORT/team/image:1"),
        ("pools.main.task.docker.image", "registry.example:PORT/image"),
    ],
)


def mistakes(key, value):
    try:
        plan_of(GCP, **nest(key.split("."), value))
    except InputError as error:
        return list(map(str, error.problems))
    return []


@ADDRESSES
@pytest.mark.parametrize("port", ["0", "65536", "99999", "9" * 5000], ids=lambda port: port[:6])
def test_a_port_out_of_range_is_refused(key, address, port):
    assert mistakes(key, address.replace("PORT", port)) == [
        f"{key} (lodger:cluster): {port[:20]} is not a port. Use one from 1 to 65535."
    ]


@ADDRESSES
@pytest.mark.parametrize("port", ["1", "65535"])
def test_a_port_in_range_passes(key, address, port):
    assert mistakes(key, address.replace("PORT", port)) == []


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ssh.jump_host", "me@[2001:db8::0]"),
        ("task.docker.image", "image:20260101"),
        ("task.docker.image", "team/image:20260101"),
        ("task.workdir", "git@git.example:99999/repo.git"),
    ],
)
def test_other_numbers_after_a_colon_are_not_ports(key, value):
    assert mistakes(key, value) == []
