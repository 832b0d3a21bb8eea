"""The cluster's resources. Each module declares some, and ends with `KINDS`, which describes their types.

`gcp` is the SDK to the type checker, and a recorder of its calls at run time. So blueprints are checked against the
locked SDK, and still import no Pulumi.
"""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from lodger.gcp import ids
from lodger.model.blueprint import Declaration
from lodger.model.catalog import price_table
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


@dataclass
class NeedList:
    """Collects the needs of one declaration."""

    declaration: Declaration
    purpose: str
    unless: str | None
    items: list[Need] = field(default_factory=list)

    def add(self, permissions: str, *steps: str, scope: str | None = None, **more: str | None) -> None:
        """`permissions` has one or several, with spaces between them."""
        inputs = self.declaration.inputs
        home = f"projects/{inputs['project']}" if "project" in inputs else f"buckets/{inputs['bucket']}"
        facts = scope or home, steps, self.purpose, more.get("only_when"), more.get("unless", self.unless)
        self.items += [Need(qualify(each), *facts) for each in permissions.split()]


def qualify(permission: str) -> str:
    """A permission that names no service is Compute Engine's."""
    return permission if permission.count(".") == 2 else f"compute.{permission}"


@dataclass(kw_only=True)
class GcpKind(ResourceKind):
    #: This is the type's name in permissions, like "disks". The stack then needs its create, get and delete.
    #: It follows from the token for a type that has `operations`.
    collection: str | None = None
    #: This says where the provider polls its operations: "zone", "region" or "global".
    operations: str | None = None
    #: The type needs these further permissions, each in the given steps, like {"disks.resize": [UPDATE]}.
    also_needs: Mapping[str, Iterable[str]] = field(default_factory=dict)
    #: A resource whose inputs hold an output of this type needs these permissions.
    linking_needs: Mapping[str, Iterable[str]] = field(default_factory=dict)
    #: This adds the needs that depend on its inputs.
    needs_by_inputs: Callable[[NeedList, dict[str, Any]], None] = lambda needs, inputs: None
    #: This says what each of the four roles above allows on the collection, like "get list". See `gcloud iam roles
    #: describe`.
    roles: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.operations and not self.collection:
            self.collection = self.api_name

    def delete_command(self, id_: str) -> str:
        _, project, *place, _, name = id_.split("/")
        where = [f"--{place[0].removesuffix('s')}={place[1]}"] if len(place) == 2 else []
        return shlex.join(["gcloud", *str(self.cli).split(), "delete", name, f"--project={project}", *where])

    def usage(self, id_: str, *properties: Mapping[str, Any]) -> Usage:
        usage = Usage(properties, "", price_table("gcp"))
        place = ids.place_in(id_) or str(usage.fact("region"))
        return replace(usage, region=ids.region_of(place) or place)
