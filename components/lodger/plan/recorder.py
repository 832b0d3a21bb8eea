"""Records calls of a Pulumi SDK's resource classes without importing the SDK."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lodger.plan.deferred import Ref

if TYPE_CHECKING:
    from pulumi import CustomResource as Resource
else:
    Resource = object

__all__ = ["Recorder", "Resource", "ResourceCall"]


@dataclass(frozen=True, eq=False)
class ResourceCall:
    """What the type checker takes for a resource. Any other attribute is one of that resource's outputs."""

    #: Like "pulumi_gcp.compute.Instance".
    resource_class: str
    #: The logical name, without the component's name as a prefix.
    key: str
    inputs: dict[str, Any]
    #: Set by `get`: the resource of this id is read, and never written.
    existing_id: Any = None

    def __getattr__(self, output: str) -> Ref:
        if output.startswith("_"):
            raise AttributeError(output)
        return Ref(self, output)


@dataclass(frozen=True)
class Recorder:
    """Stands for an SDK package, or for a module or class in it."""

    path: str

    def __getattr__(self, name: str) -> "Recorder":
        if name.startswith("_"):
            raise AttributeError(name)
        return Recorder(f"{self.path}.{name}")

    def __call__(self, key: str | None = None, /, **inputs: Any) -> ResourceCall | dict[str, Any]:
        given = {name: value for name, value in inputs.items() if value is not None}
        if self.path.endswith(("Args", "ArgsDict")):
            return given
        if key is None or "opts" in given:
            raise TypeError(
                f"{self.path}: a blueprint records only resources. Give the logical name first, pass options to "
                "Blueprint.add, and call the provider's functions in the cloud's provider.py."
            )
        return ResourceCall(self.path, key, given)

    def get(self, key: str, id: Any) -> ResourceCall:
        return ResourceCall(self.path, key, {}, existing_id=id)
