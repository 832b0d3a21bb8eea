"""A node's startup script runs the project's, which it displaces. The real curl asks a server on loopback."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lodger.gcp.resources import boot
from support.common import need

ATTRIBUTES = "/computeMetadata/v1/project/attributes"
TOKEN = {"/computeMetadata/v1/instance/service-accounts/default/token": json.dumps({"access_token": "ya29.t", "a": 1})}


@pytest.fixture
def booted(tmp_path, monkeypatch):
    """Returns what the boot printed, and the authorization of each download."""
    need(curl := shutil.which("curl"), "curl")
    # The real installer would change this machine. Like this one, it leaves early at every boot but the first.
    monkeypatch.setattr(boot, "boot_script", lambda *_, **__: "#!/bin/sh\nset -eu\necho installer\nexit 0\n")
    files, downloads = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_metadata = self.path.startswith("/computeMetadata/")
            downloads.extend([] if is_metadata else [self.headers["Authorization"]])
            is_found = self.path in files and is_metadata == (self.headers["Metadata-Flavor"] == "Google")
            self.send_response(200 if is_found else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, "echo the error page").encode())

    def run(served):
        files.update(served)
        script = boot.startup_script.__wrapped__().replace(boot.SETTINGS_SOURCE.address, address)
        environment = {"PATH": f"{tmp_path}:{os.defpath}", "TMPDIR": str(tmp_path)}
        done = subprocess.run(["sh", "-c", script], env=environment, capture_output=True, text=True)
        assert [each.name for each in tmp_path.iterdir()] == ["curl"]
        return done.stdout.splitlines(), downloads

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        # Every other host becomes a folder of this server.
        (tmp_path / "curl").write_text(
            f'#!/bin/bash\n[[ $* != *ya29* ]] || echo "token on the command line"\n'
            f'exec {curl} --connect-to ::127.0.0.1:{server.server_port} "${{@/#https:\\/\\//{address}/}}"\n'
        )
        (tmp_path / "curl").chmod(0o755)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield run
        server.shutdown()


def test_a_project_without_a_script_adds_nothing(booted):
    assert booted({}) == (["installer"], [])


@pytest.mark.parametrize("text", ["[[ 1 ]] && echo theirs", '\n  #!/usr/bin/awk -f\nBEGIN { print "theirs" }'])
def test_the_projects_script_runs_in_its_own_language(booted, text):
    assert booted({f"{ATTRIBUTES}/startup-script": text}) == (["installer", "theirs"], [])


@pytest.mark.parametrize(
    ("url", "path", "authorization"),
    [
        ("gs://ops/a b#1.sh\n", "storage.googleapis.com/ops/a%20b%231.sh", "Bearer ya29.t"),
        ("https://storage.cloud.google.com/ops/a.sh", "storage.googleapis.com/ops/a.sh", "Bearer ya29.t"),
        ("http://ops.storage.googleapis.com/a.sh", "storage.googleapis.com/ops/a.sh", "Bearer ya29.t"),
        ("https://example.com/storage.googleapis.com/a.sh", "example.com/storage.googleapis.com/a.sh", None),
    ],
)
def test_the_script_at_its_url_runs_next_and_only_cloud_storage_gets_the_token(booted, url, path, authorization):
    project = {f"{ATTRIBUTES}/startup-script": "echo first; exit 1", f"{ATTRIBUTES}/startup-script-url": url}
    assert booted({**project, **TOKEN, f"/{path}": "echo second"}) == (
        ["installer", "first", "second"],
        [authorization],
    )


def test_a_node_without_an_identity_asks_anonymously_and_runs_nothing_that_it_failed_to_get(booted):
    project = {f"{ATTRIBUTES}/startup-script": "echo first", f"{ATTRIBUTES}/startup-script-url": "gs://ops/a.sh"}
    assert booted(project) == (["installer", "first"], [None])
