"""What a cloud says of a VM at this moment."""

from dataclasses import dataclass

RUNNING = "running"
#: No compute is billed.
STOPPED = "stopped"


@dataclass(frozen=True)
class Vm:
    #: `RUNNING`, `STOPPED`, or the cloud's own word for any other state.
    power: str
    #: None where the cloud was not asked, since the addresses never change.
    private_ip: str | None = None
    public_ip: str | None = None
    uid: str = ""
