"""The cluster's resources. Each module declares some, and ends with `KINDS`, which describes their types.

`azure_native` is the SDK to the type checker, and a recorder of its calls at run time. So blueprints are checked
against the locked SDK, and still import no Pulumi.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from lodger.model.catalog import price_table
from lodger.model.deferred import Recorder
from lodger.model.kinds import ResourceKind, Usage
from lodger.model.permissions import DESTROY, REFRESH, UP, UPDATE, Need

if TYPE_CHECKING:
    import pulumi_azure_native as azure_native
else:
    azure_native = Recorder("pulumi_azure_native")

__all__ = ["azure_native"]

_API_VERSIONS = {"compute": "2024-11-01", "network": "2024-05-01"}
#: These are the steps that need each action on a type. The provider reads before it creates, so that it takes over
#: nothing.
LIFECYCLE = {"read": (UP, REFRESH, UPDATE), "write": (UP, UPDATE), "delete": (DESTROY,)}
WHEN_POLLED = "a slow operation is polled, which a grant on the group also allows"


@dataclass(kw_only=True)
class AzureKind(ResourceKind):
    """Derives the ARM type, the API version and the name's input from the token, unless a row gives them."""

    #: The stack needs the actions of `LIFECYCLE` on it.
    arm_type: str = ""
    #: This is the version that the provider uses.
    api_version: str = ""
    #: These are the inputs that name a resource, its parent's first. `{}` stands for the class's name in snake case.
    #: The preflight's template leaves out a type that has none.
    name_inputs: tuple[str, ...] = ("{}_name",)
    #: A resource that links to this type needs an action on it. This has the action for each input that holds a link.
    linking_needs: Mapping[str, str] = field(default_factory=dict)
    #: This gives its further needs, from the scope of the cluster's group.
    also_needs: Callable[[str], Iterable[Need]] = lambda home: ()

    def __post_init__(self) -> None:
        service, words = self.token.split(":")[1], re.findall(r"[A-Z][a-z]+|IP", self.name)
        self.arm_type = self.arm_type or f"Microsoft.{service.title()}/{self.api_name}"
        self.api_version = self.api_version or _API_VERSIONS[service]
        self.name_inputs = tuple(each.format("_".join(words).lower()) for each in self.name_inputs)

    def command(self, verb: str, id_: str) -> list[str]:
        # `az resource` takes any type, and would otherwise need the right to look up its versions.
        version = ["--api-version", self.api_version] if self.cli == "resource" else []
        return ["az", *str(self.cli).split(), verb, "--ids", id_, *version]

    def delete_command(self, id_: str) -> str:
        return shlex.join(self.command("delete", id_))

    def usage(self, id_: str, *properties: Mapping[str, Any]) -> Usage:
        usage = Usage(properties, "", price_table("azure"))
        return replace(usage, region=str(usage.fact("location")))
