"""The nodes' service account and its grants. By default there is neither."""

import shlex
from dataclasses import dataclass
from typing import Any

from lodger.gcp import ids, sdk
from lodger.plan.blueprint import Blueprint, Declaration
from lodger.plan.deferred import derive
from lodger.plan.names import digest

_ACCOUNT_ID_LIMIT = 30


@dataclass(frozen=True)
class NodeIdentity:
    email: Any
    #: Changes exactly when the nodes get another account.
    identity: Any
    #: Nodes wait for these, so that they hold their rights at boot.
    grants: list[Declaration]


def add_identity(blueprint: Blueprint, project: Any) -> NodeIdentity | None:
    settings = blueprint.plan.spec.identity
    if settings is None:
        return None
    email = identity = settings.existing
    if settings.existing is None:
        names = blueprint.fixed("node", inputs=(project,), limit=_ACCOUNT_ID_LIMIT)
        account = blueprint.add(sdk.Account(names.key, account_id=names.name, project=project))
        email, identity = account.output("email"), names.name
    member = derive("serviceAccount:{}".format, email)

    members = []
    wanted = (
        (ids.role_name(grant.role), grant.scope and ids.grant_scope(str(grant.scope))) for grant in settings.grants
    )
    own_scope = f"projects/{project}" if isinstance(project, str) else None
    for role, written in dict.fromkeys((role, scope or own_scope) for role, scope in wanted):
        kind, target = str(written).split("/") if written else ("projects", project)
        key = f"grant-{digest(role, written)}"
        if not settings.assign_roles:
            blueprint.ask_admin(
                *(derive(_binding_line, verb, kind, target, member, role) for verb in ("add", "remove"))
            )
        elif kind == "buckets":
            members.append(blueprint.add(sdk.BucketIAMMember(key, bucket=target, role=role, member=member)))
        else:
            members.append(blueprint.add(sdk.IAMMember(key, project=target, role=role, member=member)))
    return NodeIdentity(email, identity, members)


def _binding_line(verb: str, kind: str, target: str, member: str, role: str) -> str:
    group, target = ("storage buckets", f"gs://{target}") if kind == "buckets" else ("projects", target)
    options = [target, f"--member={member}", f"--role={role}", "--condition=None"]
    return f"gcloud {group} {verb}-iam-policy-binding {shlex.join(options)}"
