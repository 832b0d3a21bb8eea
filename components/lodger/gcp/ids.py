"""GCP resource paths, the short forms that the config may use for them, and a cluster's project."""

import re

from lodger.model.deferred import Input
from lodger.model.plan import Plan

#: Stands for the project where the config leaves it open.
PROJECT = "<project>"

REGION = r"[a-z]+-[a-z]+\d+"
_PROJECT_ID = r"(?:[a-z0-9.-]+:)?[a-z][a-z0-9-]*[a-z0-9]|[a-z]"
_NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
_API_PREFIX = re.compile(r"^https://[^/]+/compute/\w+/")


def is_project_id(text: str) -> bool:
    return bool(re.fullmatch(_PROJECT_ID, text))


def is_name(text: str) -> bool:
    return bool(re.fullmatch(_NAME, text))


def region_of(zone: str) -> str | None:
    parts = re.fullmatch(rf"({REGION})-\w+", zone)
    return parts[1] if parts else None


def relative(link: str) -> str:
    """Returns a self link as a path that starts with projects/."""
    return _API_PREFIX.sub("", link).strip("/")


def project_of(path: str) -> str:
    return relative(path).split("/")[1]


def name_in(path: str) -> str:
    """Returns the last part of a path. Of a service account, it leaves out the email's domain."""
    return path.rpartition("/")[2].partition("@")[0]


def place_in(path: str) -> str | None:
    """Returns the zone or the region that a path names."""
    found = re.search(r"/(?:zones|regions)/([^/]+)", path)
    return found and found[1]


def network_path(written: str, project: str) -> str | None:
    found = re.fullmatch(
        rf"projects/({_PROJECT_ID})/global/networks/({_NAME})|(?:({_PROJECT_ID})/)?({_NAME})",
        relative(written),
    )
    return found and f"projects/{found[1] or found[3] or project}/global/networks/{found[2] or found[4]}"


def subnet_path(written: str, project: str, region: str, network: str | None) -> str | None:
    written = relative(written)
    if is_name(written):
        host = project_of(network_path(network or "default", project) or f"projects/{project}")
        return f"projects/{host}/regions/{region}/subnetworks/{written}"
    is_path = re.fullmatch(rf"projects/({_PROJECT_ID})/regions/{_NAME}/subnetworks/{_NAME}", written)
    return written if is_path else None


def is_image_path(written: str) -> bool:
    return bool(re.fullmatch(rf"projects/({_PROJECT_ID})/global/images/(family/)?{_NAME}", relative(written)))


def key_path(written: str) -> str:
    """Returns a key without its version, which GCP adds."""
    return written[max(written.find("projects/"), 0) :].partition("/cryptoKeyVersions/")[0].rstrip("/")


def is_reservation(written: str) -> bool:
    return bool(re.fullmatch(rf"(projects/({_PROJECT_ID})/reservations/)?{_NAME}", written))


def service_account_path(email: str, project: str) -> str:
    """`project` is for Google's default accounts, whose email does not name theirs."""
    home = re.fullmatch(r".+@([^.]+)\.iam\.gserviceaccount\.com", email)
    return f"projects/{home[1] if home else project}/serviceAccounts/{email}"


def grant_scope(written: str) -> str | None:
    """Returns `projects/P` or `buckets/B`, or None if `written` is neither a project nor a bucket."""
    if bucket := re.fullmatch(r"(?:gs://|(?:projects/_/)?buckets/)([a-z0-9][a-z0-9._-]+)/?", written):
        return f"buckets/{bucket[1]}"
    project = written.removeprefix("projects/")
    return f"projects/{project}" if is_project_id(project) else None


def role_name(written: str) -> str:
    return written if "/" in written else f"roles/{written}"


def cluster_project(plan: Plan) -> Input[str]:
    return PROJECT if plan.spec.gcp.project is None else plan.spec.gcp.project
