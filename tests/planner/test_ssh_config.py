"""What OpenSSH itself makes of the config, by `ssh -G`, which connects to nothing."""

import shutil
import subprocess

import pytest

from lodger.model.record import ClusterRecord, NodeRecord, QueuedPoolRecord
from lodger.planner.ssh_config import render
from support.common import need

HEAD = NodeRecord(name="vm-a", pool="cpu", index=0, machine="m", private_ip="10.0.0.4", public_ip="203.0.113.4")
PUBLIC = NodeRecord(name="vm-b", pool="gpu", index=0, machine="m", private_ip="10.0.0.5", public_ip="203.0.113.5")
PRIVATE = PUBLIC.model_copy(update={"public_ip": None})
PRIVATE_HEAD = HEAD.model_copy(update={"public_ip": None})


def record(*nodes, **changes):
    return ClusterRecord(**{"name": "train", "cloud": "gcp", "head": "cpu", "user": "me", "nodes": nodes, **changes})


@pytest.fixture
def resolved(tmp_path):
    need(shutil.which("ssh"), "ssh")

    def resolve(cluster, host):
        (tmp_path / "config").write_text(render(cluster))
        printed = subprocess.check_output(["ssh", "-GT", "-F", tmp_path / "config", host], text=True)
        return dict(line.split(" ", 1) for line in printed.splitlines())

    return resolve


@pytest.mark.parametrize(
    ("cluster", "address", "jump", "proxy"),
    [
        (record(HEAD, PUBLIC), "203.0.113.5", None, None),
        (record(HEAD, PRIVATE), "10.0.0.5", "vm-a", None),
        (record(PRIVATE_HEAD, PRIVATE), "10.0.0.5", None, None),
        (record(HEAD, PUBLIC, jump_host="u@gate:2222"), "203.0.113.5", "u@gate:2222", None),
        (record(HEAD, PRIVATE, jump_host="gate"), "10.0.0.5", "vm-a", None),
        (record(HEAD, PUBLIC, jump_host="a,b", existing_subnet=True), "10.0.0.5", "a,b", None),
        (record(HEAD, PRIVATE, proxy_command="nc %h %p", existing_subnet=True), "10.0.0.5", None, "nc %h %p"),
    ],
)
def test_the_way_to_a_worker(resolved, cluster, address, jump, proxy):
    options = resolved(cluster, "train-gpu-0")
    assert (options["hostname"], options.get("proxyjump"), options.get("proxycommand")) == (address, jump, proxy)
    assert (options["user"], options["stricthostkeychecking"]) == ("me", "accept-new")


@pytest.mark.parametrize("name", ["vm-a", "my-run-2-cpu-0", "my-run-2"])
def test_the_head_has_three_names(resolved, name):
    assert resolved(record(HEAD, PUBLIC, name="My Run *#2"), name)["hostname"] == "203.0.113.4"


def test_a_cluster_named_after_its_jump_host_does_not_hide_it(resolved):
    options = resolved(record(HEAD, jump_host="me@train"), "train")
    assert options["hostname"] == "train"
    assert "proxyjump" not in options


def test_a_line_break_cannot_add_an_option(resolved):
    text = "x\n  ForwardAgent yes\n#"
    assert resolved(record(HEAD, name=text, private_key=text, proxy_command=text), "vm-a")["forwardagent"] == "no"


def test_a_queued_pool_is_reported():
    pool = QueuedPoolRecord(pool="gpu", count=2, machine="m", group="g")
    assert "# The flex-start pool gpu is queued" in render(record(HEAD, queued_pools=(pool,)))
