"""Answers the client's requests for as long as its login lasts. Each request and each answer is a line of JSON."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Optional

from lodger.node import host, job_mounts, jobs, log, mounts, peers
from lodger.node.background import claim, detach, home, is_alive
from lodger.node.peers import Peers
from lodger.node.supervisor import Supervisor
from lodger.node.wind_up import WindUp

GREETING = "lodger: ready"
_SECONDS_BETWEEN_LOOKS = 0.04
_IN_MEMORY = "{} has a full disk, so the record and the log of this job are kept in memory, until the node restarts."


class Agent:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._listener: Optional[peers.Listener] = None
        self._links: peers.Links = {}
        self._wind_up = WindUp()

    def probe(self, address: str, tpu_hosts: int = 0) -> Dict[str, Any]:
        return {**host.probe(address, tpu_hosts), "jobs": jobs.running(), "is_disk_full": host.is_disk_full()}

    def prepare(self, script: str) -> Dict[str, Any]:
        done = subprocess.run(
            ["bash", "-c", 'eval "$(cat)"'], input=os.fsencode(script), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        return {"status": done.returncode, "output": os.fsdecode(done.stdout)}

    def in_the_way(self, target: str, kinds: Dict[str, str], links: Dict[str, str]) -> Dict[str, str]:
        holder = mounts.mount_holding(target)
        if holder:
            raise OSError(f"a bucket is mounted at {holder}. Copy elsewhere, or run there: fusermount -u {holder}")
        mounts.free_mount_point(target)
        mounted = {os.path.realpath(mount.target) for mount in mounts.live_mounts()}
        return host.in_the_way(target, kinds, links, mounted)

    def note_links(self, target: str, links: Dict[str, str]) -> None:
        host.note_links(target, links)

    def tend_mounts(self) -> Dict[str, Any]:
        return job_mounts.tend()

    def renew_sas(self, mount_id: str, token: str, sas: Dict[str, Any]) -> None:
        job_mounts.renew(mount_id, token, sas)

    def ray_token(self) -> str:
        """Ray, from 2.61 on, wants the same token on every node. The head makes it once."""
        file = Path.home() / ".ray" / "auth_token"
        if not file.exists() or not file.stat().st_size:
            file.parent.mkdir(mode=0o700, exist_ok=True)
            file.touch(mode=0o600)
            file.write_text(os.urandom(32).hex())
        return file.read_text().strip()

    def listen(self, address: str, token: str) -> Dict[str, Any]:
        """Runs on a job's first node, whose clock also gives the job its time."""
        with suppress(OSError):
            self._listener = peers.Listener(address, token) if token else None
        return {"port": self._listener and self._listener.port, "time": time.time()}

    def connect(self, first: str, address: str, port: int, token: str, name: str) -> bool:
        link = peers.connect(address, port, token, name)
        self._links = {first: link} if link else {}
        return link is not None

    def start(self, facts: Dict[str, Any], work: Dict[str, Any]) -> List[str]:
        """Starts the job's supervisor, and returns warnings."""
        is_first = self._listener is not None
        connected = self._listener.close() if self._listener else self._links
        warning = host.keep_shared_memory()
        host.raise_hard_limits()
        folder = jobs.make_folder(facts["id"])
        pipe = claim(folder)
        jobs.publish(folder, facts)
        detach(
            lambda: Supervisor(folder, work, Peers(connected, pipe, is_first=is_first)).run(),
            keep=[pipe, *(link.fileno() for link in connected.values())],
        )
        os.close(pipe)
        for link in connected.values():
            link.close()
        return [each for each in (warning, folder.is_symlink() and _IN_MEMORY.format(work["node"])) if each]

    def jobs(self) -> List[Dict[str, Any]]:
        return jobs.describe_all()

    def cancel(self, job_id: str) -> None:
        is_alive(jobs.folder_of(job_id), b"cancel")

    def wind_up(self, cause: str, job_ids: List[str]) -> Dict[str, Any]:
        return self._wind_up.step([home()], cause, job_ids)._asdict()

    def log_size(self, job_id: str) -> int:
        return log.size(jobs.folder_of(job_id))

    def read(self, job_id: str, offset: int, seconds: float) -> Dict[str, Any]:
        """Returns the log from `offset` on. If nothing is new, it waits up to `seconds` for a line or the end."""
        folder, deadline = jobs.folder_of(job_id), time.monotonic() + seconds
        while True:
            # In this order, a job that has ended has no lines to come.
            result = jobs.result_of(folder)
            start, data = log.read(folder, offset)
            if data or result.state != jobs.RUNNING or time.monotonic() >= deadline:
                text = data.decode("utf-8", "replace")
                return {"result": result, "text": text, "dropped": start - offset, "offset": start + len(data)}
            time.sleep(_SECONDS_BETWEEN_LOOKS)


def serve() -> None:
    # A task's `pkill python` must not end the job's supervisor.
    with suppress(OSError):
        Path("/proc/self/comm").write_text("lodger-node")
    host.raise_own_limit()
    agent = Agent()
    _send(f"\n{GREETING}")
    for line in sys.stdin.buffer:
        # Text stays the bytes that were sent, whatever the node's locale.
        name, arguments = json.loads(line.decode("ascii", "surrogateescape"))
        try:
            answer = {"value": getattr(agent, name)(**arguments)}
        except OSError as error:
            answer = {"error": str(error)}
        _send(json.dumps(answer, ensure_ascii=False))


def _send(line: str) -> None:
    sys.stdout.buffer.write(line.encode("utf-8", "surrogateescape") + b"\n")
    sys.stdout.buffer.flush()
