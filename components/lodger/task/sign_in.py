"""The settings that let a task's nodes sign in to its buckets and its registry, which `lodger init` writes."""

from dataclasses import dataclass, field
from typing import Any

from lodger.spec.models import ClusterSpec, Grant
from lodger.task.merging import merged_tasks
from lodger.task.mounts import PlannedMount, is_granted, planned_mounts, required_keys
from lodger.task.registry import cloud_image


@dataclass
class Proposal:
    #: To merge over the cluster's.
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def propose_sign_in(spec: ClusterSpec) -> Proposal:
    proposal = Proposal()
    open_mounts = [mount for mount in planned_mounts(spec) if mount.settings.sign_in in ("auto", "identity")]
    if grants := _missing_grants(spec, open_mounts):
        before = spec.identity.grants if spec.identity else ()
        proposal.settings["identity"] = {"grants": [each.model_dump(exclude_none=True) for each in (*before, *grants)]}
        listed = "; ".join(f"{grant.role} on {grant.scope}" for grant in grants)
        is_assigned = spec.identity is not None and spec.identity.assign_roles
        then = "" if is_assigned else " After pulumi up, run the lines in admin_commands, or have them run."
        proposal.notes.append(f"identity.grants: added {listed}.{then}")
    keyless = {mount.bucket.store: mount for mount in open_mounts if spec.cloud != mount.storage.CLOUD and mount.doubt}
    if keyless:
        proposal.settings["buckets"] = {"keys": [*spec.buckets.keys, *keyless]}
    for store, mount in keyless.items():
        names = required_keys(mount.bucket)
        proposal.notes.append(f"buckets.keys: added {store}. lodger run sends the nodes your {names}.")
    return proposal


def _missing_grants(spec: ClusterSpec, mounts: list[PlannedMount]) -> list[Grant]:
    # A SAS needs no administrator, so an Azure container gets a grant only where the nodes have an identity anyway.
    by_identity = [
        mount
        for mount in mounts
        if spec.cloud == mount.storage.CLOUD and mount.sign_in != "keys" and (spec.identity or mount.sign_in != "sas")
    ]
    written = {mount.bucket.root_url for mount in by_identity if mount.settings.writes}
    grants = [
        mount.storage.narrowest_grant(mount.bucket, writes=mount.bucket.root_url in written)
        for mount in by_identity
        if not is_granted(spec, mount.bucket, writes=mount.settings.writes)
    ]
    images = (cloud_image(spec, merged.task.docker) for merged in merged_tasks(spec))
    grants += [image.grant for image in images if image and image.knows_identity]
    before = spec.identity.grants if spec.identity else ()
    return [grant for grant in dict.fromkeys(grants) if grant and grant not in before]
