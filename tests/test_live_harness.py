"""The harness of `make test-live`, with the sandbox in the place of an account.

CI never uses the harness, so it runs one of these tests, and `make sweep` the others.
"""

import os
import signal
import subprocess
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import live_test
from lodger.sandbox.services import run_client
from lodger.system import programs
from support.engine import Stack

pytestmark = pytest.mark.engine

SETTINGS = {
    "azure": ["--set", "region=westus", "--allow-from", "203.0.113.7"],
    "gcp": ["--set", "zone=us-central1-a", "--set", "gcp.project=secret-project", "--allow-from", "203.0.113.7"],
}


class Account:
    """Pulumi, Lodger, az and gcloud run in the sandbox, and a running node answers SSH."""

    def __init__(self, monkeypatch, home):
        self.home, self.faults, self.commands, self.after = home, [], [], {}
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.setattr(live_test, "in_real_account", self.opened)
        monkeypatch.setattr(live_test, "sleep", lambda seconds: None)
        # A module that has imported `call` by name would miss a patch of it, and start the real client.
        monkeypatch.setattr(programs, "subprocess", SimpleNamespace(**{**vars(subprocess), "run": self.ask}))
        monkeypatch.setattr(programs, "is_installed", lambda program: True)
        self.roles = []

    def ask(self, command, **options):
        if command[0] == "ssh-keygen":
            return subprocess.run(command, **options)
        stack = Stack(self.folder, live_test.STACK, roles=self.roles)
        self.left = stack.leftovers()
        with stack.world() as world:
            return subprocess.CompletedProcess(command, *run_client(world, command[0], command[1:]))

    def opened(self, folder, locally=live_test.in_real_account):
        self.folder, self.locally = folder, locally(folder)
        return self.run

    def run(self, command):
        step = " ".join(command[:2])
        self.commands.append(step)
        if step == "lodger init":
            return self.locally(command)
        stack = Stack(self.folder, live_test.STACK)
        self.left = stack.leftovers()
        if step == "lodger ssh":
            return "", stack.status()["nodes"][0]["state"] == "running"
        outcome = stack.run(*command, ok=None, faults=self.faults)
        self.after.get(step, lambda: None)()
        return outcome.stdout, outcome.exit_status == 0

    def test(self, cloud, answer="y"):
        result = CliRunner().invoke(live_test.main, [cloud, *SETTINGS[cloud]], input=answer, catch_exceptions=False)
        self.outcomes = {line[:22].strip(): line[31:] for line in result.stdout.splitlines()[-9:]}
        return result


@pytest.fixture
def account(monkeypatch, tmp_path):
    return Account(monkeypatch, tmp_path)


@pytest.mark.parametrize("cloud", ["azure", pytest.param("gcp", marks=pytest.mark.sweep)])
@pytest.mark.long
def test_every_step_passes_and_the_report_holds_no_id(account, cloud):
    result = account.test(cloud)
    assert (result.exit_code, list(account.outcomes.values())) == (0, ["ok"] * 9), result.output
    assert account.commands.count("lodger ssh") == 2
    assert ("Deleted the resource group" in result.stderr) == (cloud == "azure")
    assert (account.left, list(account.home.glob("lodger-live-*"))) == ([], [])
    assert not [text for text in ("secret-project", "0000", "203.0", "198.18", "live-main") if text in result.stdout]


@pytest.mark.sweep
def test_nothing_is_created_without_a_yes(account):
    assert account.test("gcp", answer="").exit_code == 1
    assert account.commands == ["lodger init", "pulumi stack", "pulumi preview"]
    assert list(account.home.glob("lodger-live-*")) == []


@pytest.mark.sweep
def test_an_interrupt_skips_the_rest_but_not_destroy(account):
    account.after["pulumi up"] = lambda: os.kill(os.getpid(), signal.SIGTERM)
    assert account.test("gcp").exit_code == 1
    assert list(account.outcomes.values()) == ["ok", *["skipped"] * 6, "ok", "ok"]
    assert account.left == []


@pytest.mark.sweep
def test_a_failed_up_is_destroyed_and_what_the_state_lacks_is_found(account):
    account.faults = ["lost:create */instances/*"]
    result = account.test("gcp")
    assert account.outcomes["up"] == "FAILED: pulumi up failed"
    assert account.commands.count("pulumi destroy") == 2
    assert "1 of VM" in account.outcomes["no leftovers"]
    assert "live-main-0" in result.stderr
    assert "live-main-0" not in result.stdout
    assert "MAY STILL BE BILLING" in result.stderr
    assert (result.exit_code, account.folder.exists()) == (1, True)


@pytest.mark.sweep
def test_a_refused_list_is_not_taken_for_an_empty_account(account):
    account.after["pulumi up"] = lambda: os.kill(os.getpid(), signal.SIGTERM)
    account.roles = ["roles/storage.admin"]
    assert "MAY STILL BE BILLING" in account.test("gcp").stderr
    assert account.outcomes["no leftovers"] == "FAILED: the account could not be listed"
