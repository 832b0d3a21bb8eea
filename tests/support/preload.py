"""Halves the cost of a `pulumi up` in the tests.

Most of a program's time goes to importing the SDKs. A server imports them once, and runs each program in a fork of
itself, with the arguments, environment, folder and streams that the engine gave. The engine's search for plugins gets
pip's first answer again. A test that is marked `cold`, or sets its own `PYTHONPATH`, starts Python as a user does.
"""

import gc
import json
import os
import pkgutil
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

PACKAGES = ("lodger.program", "lodger.azure", "lodger.gcp", "lodger.cli")
SDK_MODULES = (
    "pulumi_gcp.compute",
    *(f"pulumi_azure_native.{each}" for each in ("authorization", "compute", "network", "resources")),
)


@contextmanager
def preloading():
    """Yields the folder to put on the `PYTHONPATH`."""
    # pytest's own folders are too long for the name of a socket.
    with tempfile.TemporaryDirectory(prefix="lodger-") as name, socket.socket(socket.AF_UNIX) as listener:
        folder = Path(name)
        listener.bind(str(folder / "socket"))
        listener.listen()
        shutil.copy(Path(__file__).with_name("sitecustomize.py"), folder)
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "list", "-v", "--format", "json"]
        (folder / "packages.json").write_bytes(subprocess.check_output(pip))
        command = [sys.executable, "-I", "-u", __file__, str(listener.fileno())]
        with subprocess.Popen(command, env={}, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            # If the server dies, a program must be refused and not left waiting.
            listener.close()
            yield folder


def run_preloaded(server, arguments, folder, environment):
    """Runs a Python script in a fork of the server, and returns its result. `server` is what `preloading` yields."""
    with (
        socket.socket(socket.AF_UNIX) as client,
        Path(os.devnull).open() as stdin,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        client.settimeout(240)
        client.connect(str(server / "socket"))
        socket.send_fds(client, [b"."], [stdin.fileno(), stdout.fileno(), stderr.fileno()])
        request = {"arguments": arguments, "environment": environment, "folder": folder}
        client.sendall(json.dumps(request, default=str).encode() + b"\n")
        status = (client.recv(1) or b"\xff")[0]
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


def _serve(listener):
    gc.disable()
    for name in PACKAGES:
        for module in pkgutil.walk_packages(import_module(name).__path__, f"{name}."):
            import_module(module.name)
    import_module("httpcore")
    for name in SDK_MODULES:
        # The SDKs load a module only when one of its attributes is read.
        assert import_module(name).outputs
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # The input closes when pytest ends, however it does.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                listener.close()
                # The program must not find the terminal in which pytest runs.
                os.setsid()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _run_for(client)


def _run_for(client):
    for number, stream in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    request = json.loads(client.makefile().readline())
    os.environ.clear()
    os.environ.update(request["environment"])
    os.chdir(request["folder"])
    sys.argv = request["arguments"]
    threading.Thread(target=_end_with, args=[client], daemon=True).start()
    status = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as exit_:
        status = exit_.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    client.sendall(bytes([status]))
    os._exit(status)


def _end_with(client):
    """A test that kills Pulumi kills the process that handed the program over."""
    client.recv(1)
    os._exit(1)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
