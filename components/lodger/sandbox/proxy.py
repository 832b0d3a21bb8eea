"""A loopback proxy that answers every web request itself and forwards none.

The program under test keeps its real URLs, and trusts a certificate authority that lives as long as the command.
"""

import json
import ssl
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from lodger.sandbox.endpoints import Request

_AUTHORITY = "Lodger sandbox"


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.context_for = cache(self._context_for)

    def pem(self) -> bytes:
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        return self._certificate(_AUTHORITY, x509.BasicConstraints(ca=True, path_length=0), signs_certificates)

    def _context_for(self, host: str) -> ssl.SSLContext:
        key = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory() as folder:
            chain = Path(folder, "chain.pem")
            chain.write_bytes(key + self._certificate("host", x509.SubjectAlternativeName([x509.DNSName(host)])))
            context.load_cert_chain(chain)
        return context

    def _certificate(self, subject: str, *extensions: x509.ExtensionType) -> bytes:
        now, public_key = datetime.now(UTC), self._key.public_key()
        issuer_name, subject_name = (
            x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]) for name in (_AUTHORITY, subject)
        )
        builder = x509.CertificateBuilder(
            issuer_name, subject_name, public_key, x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
        )
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
        builder = builder.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public_key), critical=False)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=subject == _AUTHORITY)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def proxy_server(authority: Authority, answer: Callable[[Request], tuple[int, Any]]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        origin = ""

        def handle(self) -> None:
            with suppress(OSError):  # A client that hangs up, or does not trust the authority.
                super().handle()

        def do_CONNECT(self) -> None:
            host = self.path.rpartition(":")[0]
            self.send_response(200)
            self.end_headers()
            self.origin = f"https://{host}"
            self.request = authority.context_for(host).wrap_socket(self.connection, server_side=True)
            self.setup()
            self.close_connection = False

        def do_GET(self) -> None:
            raw = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            body = json.loads(raw) if raw and self.headers.get_content_type() == "application/json" else None
            status, content = answer(Request(self.origin + self.path, self.headers.get("Authorization"), body))
            payload = json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

        do_POST = do_GET

        def log_message(self, format: str, *args: Any) -> None:
            """The sandbox keeps its own log."""

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)
