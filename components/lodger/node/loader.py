"""Holds the node script's place until the settings bring its installer. Each node's state entry has this text."""

import base64
import json
import os
import subprocess
import sys
import time
import urllib.request as http
from contextlib import suppress
from typing import Dict

LOADER, INSTALLER = "loader", "installer"


def main(address: str, path: str, headers: Dict[str, str], is_base64: bool) -> None:
    if sys.argv[1:] != ["serve"]:
        print(json.dumps({"version": LOADER, "fingerprint": "", "problems": {}}))
        return
    request = http.Request((os.environ.get("LODGER_METADATA") or address) + path, headers=headers)
    while True:
        with suppress(Exception), http.build_opener(http.ProxyHandler({})).open(request, timeout=15) as answer:
            data = base64.b64decode(answer.read()) if is_base64 else answer.read()
            subprocess.run(["sh"], input=json.loads(data)[INSTALLER].encode())
        time.sleep(10)
