"""Holds a mount's SAS outside rclone, which cannot take a new one while it runs.

rclone is given an address on loopback, and each request is sent on from there with the current SAS. Each connection
has a process of its own, so that transfers can use all cores.
"""

import base64
import hmac
import http.client
import io
import mmap
import os
import select
import socketserver
import ssl
import urllib.request
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Any, Iterator, List, Tuple, cast
from urllib.parse import unquote, urlsplit

from lodger.node.background import detach, in_background

_COPY_SOURCE = "x-ms-copy-source"
_OF_ONE_CONNECTION = ("host", "connection", "keep-alive", "transfer-encoding", "expect")
_LONGEST_SAS, _CHUNK = 4095, 1 << 18
#: rclone itself waits this long for a silent server.
_SECONDS_OF_SILENCE = 300


class SasRelay(socketserver.ForkingTCPServer):
    max_children = request_queue_size = 1024

    def __init__(self, sas_url: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self._address, self._tls = urlsplit(sas_url), ssl.create_default_context()
        #: The password keeps the node's other users out.
        self._password = f"sig={os.urandom(16).hex()}"
        #: All the processes share this memory.
        self._sas = mmap.mmap(-1, _LONGEST_SAS + 1)
        self.renew(self._address.query)

    def start(self) -> str:
        """Serves for as long as the calling process lives. Returns what rclone gets in the place of `sas_url`."""

        def serve() -> None:
            in_background(self.serve_forever)
            os.read(lifeline, 1)

        lifeline, _ = os.pipe()
        detach(serve, keep=[self.fileno(), lifeline])
        return f"http://127.0.0.1:{self.server_address[1]}{self._address.path}?{self._password}"

    def renew(self, sas: str) -> None:
        self._sas[:] = sas.encode().ljust(len(self._sas))

    def sign(self, url: str, *, is_whole: bool = False) -> str:
        """Raises a `PermissionError` for a request that is not rclone's."""
        address, sas = urlsplit(url), self._sas[:].decode().strip()
        fields = address.query.split("&")
        others = [field for field in fields if not hmac.compare_digest(field.encode(), self._password.encode())]
        if others == fields:
            raise PermissionError
        host = f"{self._address.scheme}://{self._address.netloc}" if is_whole else ""
        return f"{host}{address.path}?{'&'.join([*others, sas])}"

    def connect(self) -> http.client.HTTPConnection:
        host = self._address.netloc
        if self._address.scheme == "http":
            return http.client.HTTPConnection(host, timeout=_SECONDS_OF_SILENCE)
        given = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get("https")
        proxy = urlsplit(given if "//" in given else f"//{given}") if given else None
        first_hop = f"{proxy.hostname}:{proxy.port or 80}" if proxy else host
        connection = http.client.HTTPSConnection(first_hop, timeout=_SECONDS_OF_SILENCE, context=self._tls)
        if proxy:
            login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
            connection.set_tunnel(host, headers={"Proxy-Authorization": f"Basic {login}"} if proxy.username else {})
        return connection


def check(sas_url: str) -> None:
    """Raises an `OSError` if the container refuses the SAS."""
    urllib.request.urlopen(f"{sas_url}&restype=container&comp=list&maxresults=1", timeout=20).close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self._relay = cast(SasRelay, self.server)
        self._azure = self._relay.connect()
        # rclone sees its own connection break, and tries again.
        with suppress(OSError, http.client.HTTPException):
            super().handle()

    def do_GET(self) -> None:
        headers = {name.lower(): value for name, value in _passed_on(self.headers)}
        if _COPY_SOURCE in headers:
            headers[_COPY_SOURCE] = self._relay.sign(headers[_COPY_SOURCE], is_whole=True)
        if self._azure.sock and select.select([self._azure.sock], [], [], 0)[0]:
            # Azure has closed the idle connection.
            self._azure.close()
        size = int(headers.get("content-length", 0))
        self._azure.request(
            self.command, self._relay.sign(self.path), _exactly(size, self.rfile) if size else None, headers
        )
        answer = self._azure.getresponse()
        # Only a list or an error comes without its size.
        body = answer.read() if answer.length is None else b""
        self.send_response_only(answer.status)
        for name, value in _passed_on(answer.headers):
            self.send_header(name, value)
        if "content-length" not in answer.headers:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        for chunk in [body] if body else _exactly(answer.length or 0, answer):
            self.wfile.write(chunk)
        answer.close()

    do_HEAD = do_PUT = do_DELETE = do_GET

    def log_message(self, *arguments: Any) -> None:
        pass


def _exactly(size: int, stream: io.BufferedIOBase) -> Iterator[bytes]:
    while size:
        chunk = stream.read(min(size, _CHUNK))
        if not chunk:
            raise ConnectionResetError
        size -= len(chunk)
        yield chunk


def _passed_on(headers: Message) -> List[Tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_CONNECTION]
