"""The checkers against scripted answers. The engine tests run them against the sandbox's endpoints."""

import base64
import json
from dataclasses import replace

import httpx
import pytest

from lodger.azure.preflight.api import resource_manager
from lodger.azure.preflight.checks import AzureChecker
from lodger.errors import Finding, Severity, Topic, decode_findings, encode_findings
from lodger.gcp.preflight.api import endpoints
from lodger.gcp.preflight.checks import GcpChecker
from lodger.model.stored import StoredCluster
from lodger.program.preflight import run_preflight
from lodger.system.http import Api, CannotTellError
from support.blueprints import Declared
from support.common import AZURE, GCP

ARM = "https://management.azure.com"
SCOPE = "/subscriptions/<subscription>/resourceGroups/my-rg"
SUBNET = "projects/host/regions/r/subnetworks/ml"


def api(origins, respond, seen):
    def handle(request):
        seen.append(request)
        return respond(request)

    return Api("the-token", origins, httpx.Client(transport=httpx.MockTransport(handle)))


def azure(respond, seen):
    return AzureChecker(api([ARM], respond, seen), ARM, "abc")


def gcp(respond, seen):
    urls = endpoints({}.get)
    return GcpChecker(api(urls.values(), respond, seen), urls)


def page(actions, **more):
    return httpx.Response(200, json={"value": [{"actions": actions, "notActions": []}], **more})


def run(checker, cluster=GCP, **more):
    return run_preflight(lambda: checker, Declared(cluster, **more).blueprint, StoredCluster())


def test_azure_pages_are_followed():
    seen = []
    checker = azure(
        lambda request: page(["b"]) if "next" in str(request.url) else page(["a"], nextLink=f"{ARM}/next"), seen
    )
    assert checker.held(SCOPE, ["a", "b", "c"]) == {"a": True, "b": True, "c": False}
    assert seen[0].url.path == "/subscriptions/abc/resourceGroups/my-rg/providers/Microsoft.Authorization/permissions"


@pytest.mark.parametrize(
    "response",
    [
        page([], nextLink="https://elsewhere.example/next"),
        page([], nextLink="http://management.azure.com/next"),
        page([], nextLink="https://management.azure.com:8443/next"),
        httpx.Response(302, headers={"Location": "https://elsewhere.example/"}),
    ],
)
def test_the_token_goes_to_no_other_host(response):
    seen = []
    with pytest.raises(CannotTellError):
        azure(lambda request: response, seen).held(SCOPE, ["a"])
    assert len(seen) == 1


def test_a_conditional_grant_is_neither_yes_nor_no():
    response = httpx.Response(200, json={"value": [{"actions": ["a"], "condition": "@Request[...]"}]})
    assert azure(lambda request: response, []).held(SCOPE, ["a", "b"]) == {"b": False}


def time_out(request):
    raise httpx.ReadTimeout("the-token", request=request)


@pytest.mark.parametrize(
    "respond",
    [
        time_out,
        lambda request: httpx.Response(403, text="the-token"),
        lambda request: httpx.Response(200, text="<html>"),
        lambda request: httpx.Response(200, json={"value": 7}),
        lambda request: page([], nextLink=f"{ARM}/for-ever"),
    ],
)
def test_could_not_tell_is_a_warning_that_holds_no_token(respond):
    found = run(azure(respond, []), AZURE)
    [warning] = [each for each in found if each.severity is not Severity.NOTE]
    assert (warning.severity, warning.topic) == (Severity.WARNING, Topic.PERMISSIONS)
    assert "the-token" not in str(found)


def test_a_host_that_timed_out_is_not_waited_for_again():
    seen = []
    found = run(azure(time_out, seen), AZURE, azure={"subnet": "a/b/c"})
    assert (len(seen), [each.severity for each in found].count(Severity.WARNING)) == (1, 2)


def without(*missing):
    return azure(lambda request: httpx.Response(200, json={"value": [{"actions": ["*"], "notActions": missing}]}), [])


@pytest.mark.parametrize(
    ("gap", "severity", "named"),
    [
        ("*/virtualMachines/delete", Severity.ERROR, "virtualMachines/delete: destroy"),
        ("*/deallocate/action", Severity.WARNING, "lodger stop"),
    ],
)
def test_a_gap_stops_the_run_unless_it_is_on_a_rare_path(gap, severity, named):
    [found] = [each for each in run(without(gap), AZURE) if each.topic is Topic.PERMISSIONS]
    assert found.severity is severity
    assert named in found.message


def token_for(audience):
    return f"x.{base64.urlsafe_b64encode(json.dumps({'aud': audience}).encode()).decode().rstrip('=')}.y"


@pytest.mark.parametrize(
    ("environment", "token", "host"),
    [
        (None, "opaque", "management.azure.com"),
        ("usgovernment", "opaque", "management.usgovcloudapi.net"),
        ("China", "opaque", "management.chinacloudapi.cn"),
        (None, token_for("https://management.core.usgovcloudapi.net/"), "management.usgovcloudapi.net"),
    ],
)
def test_sovereign_clouds_are_asked_at_their_own_host(monkeypatch, environment, token, host):
    for variable in ("ARM_ENVIRONMENT", "AZURE_ENVIRONMENT", "ARM_METADATA_HOSTNAME"):
        monkeypatch.delenv(variable, raising=False)
    assert resource_manager({"azure-native:environment": environment}.get, token) == f"https://{host}"


def test_gcp_follows_the_providers_universe():
    assert endpoints({"gcp:universeDomain": "example.test"}.get)["iam"] == "https://iam.example.test/v1/"


def test_gcp_is_asked_for_a_hundred_permissions_at_a_time():
    seen, asked = [], [f"a.b.p{index}" for index in range(250)]
    held = gcp(lambda request: httpx.Response(200, content=request.content), seen).held("projects/p", asked)
    assert [len(json.loads(request.content)["permissions"]) for request in seen] == [100, 100, 50]
    assert held == dict.fromkeys(asked, True)


def test_an_empty_answer_from_gcp_means_none_is_held():
    assert gcp(lambda request: httpx.Response(200, json={}), []).held("projects/p", ["a"]) == {"a": False}


def test_the_project_cannot_say_no_for_a_subnet_that_did_not_answer():
    def respond(request):
        return (
            httpx.Response(403)
            if "subnetworks" in request.url.path
            else httpx.Response(200, json={"permissions": ["a"]})
        )

    assert gcp(respond, []).held(SUBNET, ["a", "b"]) == {"a": True}


class Scripted:
    def __init__(self, *lacking, **checks):
        self.lacking, self.script = lacking, checks

    def held(self, scope, permissions):
        return {each: not each.endswith(self.lacking) for each in permissions}

    def checks(self, blueprint, stored):
        return self.script


FULL = Finding.of_check("pools.a, pools.b", "the limit is 0. Run: gcloud x --y=z", Topic.QUOTA)
LOCKED = Finding.of_check("gcp.shielded_vm", "a policy: it refuses\nthe node.")


def test_every_finding_is_reported_at_once_and_can_be_read_back():
    warning = replace(LOCKED, severity=Severity.WARNING)
    found = run(Scripted("networks.create", a=lambda: [FULL, warning], b=lambda: [FULL, LOCKED]))
    assert (found[0].topic, found[0].blocks, found[1:]) == (Topic.PERMISSIONS, True, [FULL, warning, LOCKED])
    assert decode_findings(f"Diagnostics:\n    {encode_findings(found)}\n    error: ...") == found


@pytest.mark.parametrize("failure", [CannotTellError("refused"), KeyError("the-token")])
def test_a_check_that_cannot_go_on_keeps_what_it_found_and_stops_nothing(failure):
    def check():
        yield replace(FULL, severity=Severity.WARNING)
        raise failure

    warning, note = run(Scripted(one=check, two=check))
    assert (warning.where, warning.severity, note.severity) == (FULL.where, Severity.WARNING, Severity.NOTE)
    assert "one, two (" in note.message
    assert "the-token" not in note.message
