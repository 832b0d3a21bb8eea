"""What a cloud gives a node, taken from the real blueprint, and the server that the node asks for it."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lodger.azure.resources import boot as azure_boot
from lodger.gcp.resources import boot as gcp_boot
from lodger.model.deferred import offline
from lodger.model.node_script import with_installer
from support.blueprints import Declared

#: Where a guest finds this network namespace's loopback.
HOST = "10.0.2.2"
_TOKEN = "a-token"


class Cloud(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://{HOST}:{self.server_port}"
        self.boot_data = self.settings = ""
        #: A status and a body that take the settings' place.
        self.fault = None
        #: The node script reads its settings once in each pass.
        self.reads = 0
        self.is_evicting = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def change(self, config, boot_data):
        """As `up` declares a node that runs, and that booted with `boot_data`."""
        self.declare(config)
        self.settings = with_installer(self.settings, self.installer_for(boot_data))

    def read(self, body, status=200):
        self.reads += 1
        return self.fault or (status, body)


class Gcp(Cloud):
    name = "gcp"

    def declare(self, config):
        vm = offline(Declared(config).one("Instance"))
        self.boot_data = vm.get("metadata_startup_script", "")
        self.settings = vm["metadata"].get("lodger-settings", "")

    @property
    def inputs(self):
        return {"metadata": {"lodger-settings": self.settings}}

    def installer_for(self, boot_data):
        return gcp_boot.installer_for({gcp_boot.STARTUP_SCRIPT: boot_data})

    def drive(self, name):
        return {"driver": "scsi-hd", "vendor": "Google", "serial": f"lodger-{name}"}

    def answer(self, request):
        if request.headers["Metadata-Flavor"] != "Google":
            return 403, ""
        if request.path == "/computeMetadata/v1/instance/attributes/lodger-settings":
            return self.read(self.settings, 200 if self.settings else 404)
        if request.path == "/computeMetadata/v1/instance/preempted":
            return 200, "TRUE" if self.is_evicting else "FALSE"
        return 404, ""


class Azure(Cloud):
    name = "azure"
    is_granted, deallocations = False, 0

    def declare(self, config):
        vm = offline(Declared(config).one("VirtualMachine"))
        self.boot_data = base64.b64decode(vm["os_profile"].get("custom_data", "")).decode()
        # Only the endpoint of the calls: the token's audience is percent-encoded, and stays.
        self.settings = base64.b64decode(vm.get("user_data", "")).decode()
        self.settings = self.settings.replace("https://management.azure.com", self.address)
        self.vm_path = rf"/subscriptions/[^/]+/resourceGroups/{vm['resource_group_name']}"
        self.vm_path += rf"/providers/Microsoft\.Compute/virtualMachines/{vm['vm_name']}"

    @property
    def inputs(self):
        return {"userData": base64.b64encode(self.settings.encode()).decode()}

    def installer_for(self, boot_data):
        return azure_boot.installer_for({"osProfile": {"customData": azure_boot.encode(boot_data)}})

    def drive(self, name):
        return {"driver": "scsi-hd", "vendor": "Msft", "serial": name}

    def answer(self, request):
        path, _, query = request.path.partition("?")
        if "api-version=" not in query:
            return 400, ""
        if not path.startswith("/metadata/"):
            return self._manage(request, path)
        if request.headers["Metadata"] != "true":
            return 400, ""
        if path == "/metadata/instance/compute/userData" and "format=text" in query:
            return self.read(self.inputs["userData"])
        if path == "/metadata/identity/oauth2/token" and "resource=https%3A%2F%2Fmanagement.azure.com" in query:
            return 200, json.dumps({"access_token": _TOKEN})
        return 404, ""

    def _manage(self, request, path):
        if request.headers["Authorization"] != f"Bearer {_TOKEN}":
            return 401, ""
        if not self.is_granted:
            return 403, ""
        call = request.command, re.sub(f"^{self.vm_path}", "VM", path)
        if call == ("GET", "VM/providers/Microsoft.Authorization/permissions"):
            actions = [f"Microsoft.Compute/virtualMachines/{each}" for each in ("read", "deallocate/action")]
            return 200, json.dumps({"value": [{"actions": actions, "notActions": []}]})
        if call == ("POST", "VM/deallocate"):
            self.deallocations += 1
            return 202, ""
        return 404, ""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.answer(self)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
