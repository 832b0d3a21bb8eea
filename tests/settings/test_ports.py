"""A port that cannot exist is found in every setting that holds an address."""

import pytest

from lodger.settings.findings import Findings
from lodger.settings.layers import dotted, nest
from lodger.settings.validate import validate


def refused_keys(key, value):
    validate(nest(key.split("."), value), findings := Findings([]))
    return [dotted(each.path) for each in findings.errors]


@pytest.mark.parametrize(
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
def test_only_a_port_from_1_to_65535_is_taken(key, address):
    found = [refused_keys(key, address.replace("PORT", port)) for port in ("1", "65535", "0", "65536", "9" * 5000)]
    assert found == [[], [], [key], [key], [key]]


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
    assert refused_keys(key, value) == []
