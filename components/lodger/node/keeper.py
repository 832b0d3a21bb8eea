"""The process that runs a mount's rclone, with the relays on either side of it. It also masks rclone's log."""

import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Dict, List, cast

from lodger.node import rclone, renames
from lodger.node.background import in_background
from lodger.node.fuse_relay import FuseRelay
from lodger.node.log import Log
from lodger.node.masking import Masker
from lodger.node.sas_relay import SasRelay
from lodger.node.write_through import WriteThrough

#: Relative, since the path of a socket may have only 108 bytes.
SOCKET = "control"
#: The settings of a mount that needs no secret, for as long as nobody has unmounted it.
TO_RESTORE = "restore.json"
_OPTIONS = ("--rc", "--rc-no-auth", f"--rc-addr=unix://{SOCKET}", "--log-format=nolevel", renames.OPTION)
#: A SAS that came after the job began is not among the job's secrets.
_SIGNATURE = re.compile(r"(?<=sig=)[\w%+/=]+")


def keep(folder: Path, settings: Dict[str, Any], target: str, flags: List[str], pipe: int, masker: Masker) -> None:
    """Each line that arrives through `pipe` is a new SAS."""

    def say(text: str) -> None:
        log.say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} rclone: {_SIGNATURE.sub('***', text)}")

    os.chdir(folder)
    log, options, path = Log(folder, masker), dict(settings["rclone"]), rclone.path_of(settings)
    if "sas_url" in options:
        sas_relay = SasRelay(options["sas_url"])
        options["sas_url"] = sas_relay.start()
        in_background(_renew, sas_relay, pipe)
    config, relay, environment = rclone.config_file(options), FuseRelay(), dict(os.environ)
    if settings["writes"]:
        environment["PATH"] = relay.path_for_rclone(folder)
        in_background(relay.serve, WriteThrough(relay, folder, path, target, say).handle)
    with relay.rclones_end:
        process = subprocess.Popen(
            rclone.command(config, "mount", *_OPTIONS, *flags, f"mounted:{path}", target),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            pass_fds=[config.fileno(), relay.rclones_end.fileno()],
        )
    for line in cast(IO[bytes], process.stdout):
        say(line.decode("utf-8", "replace").strip())
    if not process.wait() and not _is_shutting_down():
        with suppress(FileNotFoundError):
            (folder / TO_RESTORE).unlink()


def _renew(relay: SasRelay, pipe: int) -> None:
    for line in os.fdopen(pipe):
        relay.renew(line.strip())


def _is_shutting_down() -> bool:
    with suppress(OSError):
        return subprocess.run(["systemctl", "is-system-running"], stdout=subprocess.PIPE).stdout == b"stopping\n"
    return False
