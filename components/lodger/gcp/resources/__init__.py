"""The cluster's resources. Each module declares some, and ends with `KINDS`, which describes their types.

`gcp` is the SDK to the type checker, and a recorder of its calls at run time. So blueprints are checked against the
locked SDK, and still import no Pulumi.
"""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from lodger.gcp import ids
from lodger.gcp.catalog import price_table
from lodger.model.blueprint import Declaration
from lodger.model.deferred import Recorder
from lodger.model.kinds import ResourceKind, Usage
from lodger.model.permissions import Need

if TYPE_CHECKING:
    import pulumi_gcp as gcp
else:
    gcp = Recorder("pulumi_gcp")

__all__ = ["gcp"]

#: These predefined roles allow only a part of Compute Engine.
INSTANCE_ADMIN, NETWORK_ADMIN = "roles/compute.instanceAdmin.v1", "roles/compute.networkAdmin"
NETWORK_USER, SECURITY_ADMIN = "roles/compute.networkUser", "roles/compute.securityAdmin"


@dataclass(frozen=True)
class NeedBuilder:
    """Builds the needs of one declaration."""

    declaration: Declaration
    purpose: str
    unless: str | None

    @property
    def inputs(self) -> dict[str, Any]:
        return self.declaration.inputs

    def need(self, permission: str, *steps: str, scope: str | None = None, **more: str | None) -> Need:
        inputs = self.inputs
        home = f"projects/{inputs['project']}" if "project" in inputs else f"buckets/{inputs['bucket']}"
        unless = more.get("unless", self.unless)
        return Need(qualify(permission), scope or home, steps, self.purpose, more.get("only_when"), unless)


def qualify(permission: str) -> str:
    """A permission that names no service is Compute Engine's."""
    return permission if permission.count(".") == 2 else f"compute.{permission}"


@dataclass(frozen=True, kw_only=True)
class GcpKind(ResourceKind):
    #: This is the type's name in permissions, like "disks". The stack then needs its create, get and delete.
    collection: str | None = None
    #: This says where the provider polls its operations: "zone", "region" or "global".
    operations: str | None = None
    #: The type needs these further permissions, each in the given steps, like {"disks.resize": [UPDATE]}.
    also_needs: Mapping[str, Iterable[str]] = field(default_factory=dict)
    #: A resource whose inputs hold an output of this type needs these permissions.
    linking_needs: Mapping[str, Iterable[str]] = field(default_factory=dict)
    #: Gives the needs that depend on its inputs.
    needs_by_inputs: Callable[[NeedBuilder], Iterable[Need]] = lambda builder: ()
    #: This says what each of the four roles above allows on the collection, like "get list". See `gcloud iam roles
    #: describe`.
    roles: Mapping[str, str] = field(default_factory=dict)
    #: By default `down` lists the type only if the config or the state has one, so a feature that is off calls no API.
    is_always_listed: bool = False

    def delete_command(self, id_: str) -> str:
        _, project, *place, _, name = id_.split("/")
        where = [f"--{place[0].removesuffix('s')}={place[1]}"] if len(place) == 2 else []
        return shlex.join(["gcloud", *str(self.cli).split(), "delete", name, f"--project={project}", *where])

    def usage(self, id_: str, *properties: Mapping[str, Any]) -> Usage:
        usage = Usage(properties, "", price_table())
        place = ids.place_in(id_) or str(usage.fact("region"))
        return replace(usage, region=ids.region_of(place) or place)
