"""How the engine's events become a failure and its findings."""

from types import SimpleNamespace

from lodger.errors import Finding, Severity, Topic, encode_findings
from lodger.stack.engine import Listener, Run

VM = "urn:pulumi:dev::lodger::lodger:gcp:GcpCluster$gcp:compute/instance:Instance::cluster-main-0"


class Notes(Listener):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


def run_with(*diagnostics):
    run = Run(Notes())
    for severity, urn, message in diagnostics:
        run.take(SimpleNamespace(diagnostic_event=SimpleNamespace(severity=severity, urn=urn, message=f"{message}\n")))
    return run


def test_the_programs_findings_arrive_as_data_and_are_not_shown():
    found = [
        Finding("pools.main", 'needs "8" vCPUs.\nAsk.', topic=Topic.QUOTA, path=("pools", "main")),
        Finding("", "A disk is back.", Severity.WARNING, Topic.ADOPTED_DISK),
    ]
    run = run_with(("info", "", encode_findings(found)), ("info", "", "A note."), ("error", "", "It stopped."))
    failure = run.failure("")
    assert (failure.findings, failure.findings[0].path) == (found, ("pools", "main"))
    assert (str(failure), run.listener.notes) == ("It stopped.", ["A note."])


def test_a_resources_error_hides_those_that_follow_from_it():
    failure = run_with(("error", VM, "No room."), ("error", "", "update failed"), ("error", "", "Later.")).failure("")
    assert [(each.urn, each.message) for each in failure.errors] == [(VM, "No room.")]
