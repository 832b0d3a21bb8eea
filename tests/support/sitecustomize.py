"""Hands a sandboxed Pulumi program to the server in `preload.py`, which copies this file onto the `PYTHONPATH`."""

import os
import sys


def hand_over(folder):
    import json
    import socket

    with socket.socket(socket.AF_UNIX) as server:
        server.connect(str(folder / "socket"))
        socket.send_fds(server, [b"."], [0, 1, 2])
        request = {"arguments": sys.argv, "environment": dict(os.environ), "folder": str(folder.cwd())}
        server.sendall(json.dumps(request).encode() + b"\n")
        os._exit((server.recv(1) or b"\x01")[0])


def list_packages(folder):
    os.write(1, (folder / "packages.json").read_bytes())
    os._exit(0)


if "LODGER_SANDBOX_RELAY" in os.environ:
    from pathlib import Path

    if sys.argv[0].endswith("pulumi-language-python-exec"):
        hand_over(Path(__file__).parent)
    elif sys.orig_argv[1:] == ["-m", "pip", "list", "-v", "--format", "json"]:
        list_packages(Path(__file__).parent)
