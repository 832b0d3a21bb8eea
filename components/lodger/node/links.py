"""Connects a job's nodes to its first one, once, before the job starts.

A link carries only which stage a node has reached and whether to stop. It never carries a command or a secret.
"""

import socket
import threading
from contextlib import suppress
from typing import Dict, Optional

#: A node that is silent for this long is taken to be gone. A shorter outage passes unnoticed.
SECONDS_OF_SILENCE = 180
_SECONDS_TO_CONNECT = 10
#: Linux's number for it, which some builds of Python lack.
_TCP_USER_TIMEOUT = 18
_WELCOME = b"welcome\n"

Links = Dict[str, socket.socket]


class Listener:
    """Admits the nodes that know the job's token, until it is closed."""

    def __init__(self, address: str, token: str) -> None:
        self._token = token.encode()
        self._links: Links = {}
        self._socket = socket.socket()
        self._socket.bind((address, 0))
        self._socket.listen(1024)
        self.port: int = self._socket.getsockname()[1]
        self._thread = threading.Thread(target=self._admit_all, daemon=True)
        self._thread.start()

    def close(self) -> Links:
        self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()
        return self._links

    def _admit_all(self) -> None:
        with suppress(OSError):
            while True:
                self._admit(self._socket.accept()[0])

    def _admit(self, link: socket.socket) -> None:
        with suppress(OSError):
            link.settimeout(2)
            token, _, name = link.recv(512).partition(b" ")
            if token == self._token:
                link.sendall(_WELCOME)
                self._links[name.decode()] = _watched(link)
                return
        link.close()


def connect(address: str, port: int, token: str, name: str) -> Optional[socket.socket]:
    link = socket.socket()
    with suppress(OSError):
        link.settimeout(_SECONDS_TO_CONNECT)
        link.connect((address, port))
        link.sendall(f"{token} {name}".encode())
        if link.recv(len(_WELCOME)) == _WELCOME:
            return _watched(link)
    link.close()
    return None


def _watched(link: socket.socket) -> socket.socket:
    """The kernel sends the heartbeat, so a node that is only busy or swapping is not taken to be gone."""
    link.settimeout(None)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
        link.setsockopt(socket.IPPROTO_TCP, option, max(1, SECONDS_OF_SILENCE // 12))
    link.setsockopt(socket.IPPROTO_TCP, _TCP_USER_TIMEOUT, SECONDS_OF_SILENCE * 1000)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link
