"""Asks nodes whether their local disks, which a stop erases, hold anything."""

from collections.abc import Sequence
from contextlib import suppress

from lodger import clouds
from lodger.errors import LodgerError
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.remote.connection import NodeError
from lodger.remote.fleet import open_fleet

#: Prints a word for each local disk. lsblk also lists the partitions and arrays on it. A filesystem that is not
#: mounted, or cannot be read, may hold anything. Azure puts a text file on its temporary disk.
_LOOK = r"""
for disk in "${disks[@]}"; do
  [[ -e $disk && $disk != *-part[0-9]* ]] || continue
  folders=$(lsblk -nro MOUNTPOINT "$disk") && kinds=$(lsblk -nro FSTYPE "$disk") || exit 1
  found=${kinds//$'\n'}
  [[ $folders != */* ]] || found=$(grep ^/ <<<"$folders" | while read -r folder; do
    find "$(printf %b "$folder")" -mindepth 1 -maxdepth 1 ! -name lost+found ! -name DATALOSS_WARNING_README.txt 2>&1
  done)
  [[ $found ]] && echo used || echo empty
done
"""


def in_use(record: ClusterRecord, answering: Sequence[NodeRecord], silent: Sequence[NodeRecord]) -> list[NodeRecord]:
    """A node that does not tell counts if it is known to have such disks."""
    script = f"disks=({' '.join(clouds.live(record.cloud).ERASED_DEVICES)})\n{_LOOK}"

    def look(node: NodeRecord) -> bool:
        with suppress(NodeError):
            done = fleet.ask(node, "prepare", script=script)
            if done["output"] and not done["status"]:
                return "used" in done["output"].split()
        return node.local_ssd

    answers = {node: node.local_ssd for node in (*answering, *silent)}
    if answering:
        with suppress(LodgerError), open_fleet(record) as fleet:
            answers.update(zip(answering, fleet.each(answering, look), strict=True))
    return [node for node, is_used in answers.items() if is_used]
