"""Resources that Azure took and then left in the state Failed, such as a VM that found no capacity.

The engine tries a failed create again, but a refresh makes it forget the failure. So a count of attempts goes into
the inputs, which has the provider send the resource again. That is an update: a VM that failed at a start or a resize
has a disk worth keeping.
"""

import shlex
from typing import Any

from lodger.model.blueprint import Blueprint
from lodger.model.stored import StoredCluster, StoredResource
from lodger.settings.layers import value_at

FAILED = "Failed"
RETRY_TAG = "lodger-retry"
_EXTENSION = "VirtualMachineExtension"


def retry_failed(blueprint: Blueprint, stored: StoredCluster) -> list[str]:
    """Puts each count into the blueprint, and returns a warning for each that went up."""
    warnings = []
    for declaration in blueprint.declarations:
        last = stored.current.get(declaration.call.key)
        if last is None or last.kind == "ResourceGroup":
            continue
        has_failed = last.outputs.get("provisioningState") == FAILED
        # The count stays afterwards, or the next run would show a change.
        if attempts := _attempts(last) + has_failed:
            declaration.inputs.update(_counted(declaration.kind, declaration.inputs, str(attempts)))
        if has_failed:
            warnings.append(_warning(last))
    return warnings


def _attempts(last: StoredResource) -> int:
    count = str(value_at(last.inputs, ("forceUpdateTag",) if last.kind == _EXTENSION else ("tags", RETRY_TAG)))
    return int(count) if count.isdecimal() else 0


def _counted(kind: str, inputs: dict[str, Any], count: str) -> dict[str, Any]:
    # An extension runs again only when this input changes.
    return {"force_update_tag": count} if kind == _EXTENSION else {"tags": {**inputs.get("tags", {}), RETRY_TAG: count}}


def _warning(last: StoredResource) -> str:
    warning = f"Azure left {last.cloud_name} in the state Failed, so this run tries it again."
    if last.kind != "VirtualMachine":
        return warning
    return (
        f"{warning} If it keeps failing, change the pool's machine or the zone, or make the VM anew, which loses its "
        f"disk: pulumi up --replace {shlex.quote(last.urn)}"
    )
