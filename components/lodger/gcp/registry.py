"""Artifact Registry, which takes a node's access token as its password."""

import re

from lodger.spec.models import Grant

USER = "oauth2accesstoken"
_IMAGE = re.compile(r"(?:[a-z0-9-]+-docker\.pkg\.dev|(?:(?:us|eu|asia)\.)?gcr\.io)/([a-z][a-z0-9-]+)/.+")
_PUBLIC_PROJECTS = (
    "cloud-tpu-images", "deeplearning-platform-release", "distroless", "kaggle-gpu-images", "kaggle-images",
    "tpu-pytorch-releases", "vertex-ai",
)  # fmt: skip


def pull_grant(image: str) -> Grant | None:
    found = _IMAGE.fullmatch(image)
    if found is None or found[1] in _PUBLIC_PROJECTS:
        return None
    return Grant(role="roles/artifactregistry.reader", scope=f"projects/{found[1]}")


def password_script(host: str, identity: str | None) -> str:
    url = "http://${GCE_METADATA_HOST:-169.254.169.254}/computeMetadata/v1/instance/service-accounts/default/token"
    return f"ask --noproxy '*' --header 'Metadata-Flavor: Google' \"{url}\" | json_field access_token"
