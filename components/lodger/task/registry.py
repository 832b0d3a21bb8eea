"""The registry of a task's image, where it is one that the nodes' identity can sign in to."""

from dataclasses import dataclass
from typing import Protocol

from lodger.azure import registry as azure_registry
from lodger.gcp import registry as gcp_registry
from lodger.spec.models import ClusterSpec, Grant
from lodger.spec.task import Docker


class Registry(Protocol):
    USER: str

    def pull_grant(self, image: str) -> Grant | None:
        """None for an image that is public, or in another kind of registry."""

    def password_script(self, host: str, identity: str | None) -> str:
        """Prints, on a node, the password that goes with `USER`."""


_REGISTRIES: dict[str, Registry] = {"azure": azure_registry, "gcp": gcp_registry}


@dataclass(frozen=True)
class CloudImage:
    registry: Registry
    grant: Grant
    #: Whether the registry is in the cluster's cloud.
    knows_identity: bool


def host_of(image: str) -> str:
    """Empty for Docker Hub."""
    first, slash, _ = image.partition("/")
    return first if slash and (set(first) & set(".:") or first == "localhost") else ""


def cloud_image(spec: ClusterSpec, docker: Docker) -> CloudImage | None:
    """None where the task brings a password, or the image seems to need none."""
    for cloud, registry in _REGISTRIES.items():
        if docker.image and not docker.password_secret and (grant := registry.pull_grant(docker.image)):
            return CloudImage(registry, grant, cloud == spec.cloud)
    return None
