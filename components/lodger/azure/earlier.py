"""What a blueprint may know of the last run. It can be left empty."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class HeldDisk:
    """A data disk that is attached to a VM, by the stack or by a person."""

    id: str
    lun: int
    create_option: str = "Attach"
    caching: Any = None

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2].lower()


@dataclass(frozen=True)
class Earlier:
    #: The name of each VM's boot disk, by the VM's key.
    disks: Mapping[str, str] = field(default_factory=dict)
    #: Each identity's principal, by the identity's key. For a preview only.
    principals: Mapping[str, str] = field(default_factory=dict)
    #: The disks that each VM held, by its key.
    attached: Mapping[str, Sequence[HeldDisk]] = field(default_factory=dict)
    #: Asks Azure for the disks that the VM of this key holds now.
    find_attached: Callable[[str], Sequence[HeldDisk]] = lambda key: ()
    #: The keys of the VMs that have user data.
    with_user_data: Collection[str] = ()
    #: By a VM's key, the node script's installer if its settings must bring that.
    installers: Mapping[str, str | None] = field(default_factory=dict)
