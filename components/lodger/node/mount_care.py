"""What each login does for a node's mounts: it brings back those that a reboot ended, and renews their SAS."""

import json
import os
from contextlib import suppress
from typing import Any, Dict, List

from lodger.node import jobs, keeper, mount_points, mounts
from lodger.node.commands import StepError
from lodger.node.masking import Masker


def tend() -> Dict[str, Any]:
    """Returns `warnings`, and under `with_sas` the facts of each mount whose SAS Lodger made."""
    warnings: List[str] = []
    ended = mounts.ended_mounts()
    if any(not mount_points.is_locked(each.folder) or (each.folder / keeper.TO_RESTORE).exists() for each in ended):
        with mounts.one_at_a_time():
            for mount in mounts.ended_mounts():
                _restore(mount, warnings)
    live = [{**each.facts, "id": each.folder.name} for each in mounts.live_mounts()]
    return {"warnings": warnings, "with_sas": [facts for facts in live if "digest" in (facts.get("sas") or ())]}


def renew(mount_id: str, token: str, sas: Dict[str, Any]) -> None:
    with mounts.one_at_a_time():
        for mount in mounts.live_mounts():
            if mount.folder.name == mount_id:
                mount.renew(token, sas)


def _restore(mount: mounts.Mount, warnings: List[str]) -> None:
    file = mount.folder / keeper.TO_RESTORE
    if file.exists():
        try:
            settings = json.loads(file.read_text())
            mounts.set_aside(settings, warnings.append)
            mounts.start(settings, Masker()).finish_renames()
        except (OSError, ValueError, StepError) as error:
            # The next run tries again, and can tell more.
            with suppress(FileNotFoundError):
                file.unlink()
            warnings.append(f"{mount.facts['url']} could not be mounted again at {mount.target}: {error}")
    # An earlier release left its mount points open.
    if not mount_points.is_locked(mount.folder) and not jobs.running() and not mounts.mount_holding(mount.target):
        with suppress(OSError), mounts.opened(mount.target) as descriptor:
            if not os.listdir(descriptor):  # noqa: PTH208
                mount_points.lock(mount.folder, descriptor)
