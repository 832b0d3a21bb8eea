"""The registry of a task's image, where it is one that the nodes' identity can sign in to."""

from dataclasses import dataclass

from lodger import clouds
from lodger.plan.protocols import Registry
from lodger.spec.models import CLOUD_NAMES, ClusterSpec, Grant
from lodger.spec.task import Docker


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
    if not docker.image or docker.password_secret:
        return None
    for cloud in CLOUD_NAMES:
        registry = clouds.registry(cloud)
        if grant := registry.pull_grant(docker.image):
            return CloudImage(registry, grant, cloud == spec.cloud)
    return None
