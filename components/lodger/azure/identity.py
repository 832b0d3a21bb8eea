"""The nodes' identity and its grants. By default there is neither."""

import shlex
import uuid
from dataclasses import dataclass
from typing import Any

from lodger.azure import ids, sdk
from lodger.azure.group import Site
from lodger.azure.roles import role_id
from lodger.azure.scopes import UrlScope
from lodger.plan.blueprint import Blueprint, Declaration
from lodger.plan.deferred import derive
from lodger.plan.names import digest


@dataclass(frozen=True)
class NodeIdentity:
    id: Any
    #: Nodes wait for these, so that they hold their rights at boot.
    grants: list[Declaration]


def add_identity(blueprint: Blueprint, site: Site) -> NodeIdentity | None:
    settings = blueprint.plan.spec.identity
    if settings is None:
        return None
    if settings.existing is None:
        names = blueprint.fixed("identity", inputs=site.place)
        made = blueprint.add(
            sdk.UserAssignedIdentity(
                names.key,
                resource_name_=names.name,
                **site.common_inputs,
            ),
            after=[site.group],
        )
        identity_id, principal = made.output("id"), made.output("principal_id")
        assignee = derive(shlex.quote, principal)
    else:
        identity_id, principal = site.reference(settings.existing, ids.IDENTITY), None
        assignee = derive(_principal_lookup, identity_id)

    assignments: dict[str, Declaration] = {}
    for index, grant in enumerate(settings.grants):
        scope = site.group_id if grant.scope is None else grant.scope
        by_url = UrlScope.parse(grant.scope)
        if not settings.assign_roles:
            word = by_url.lookup if by_url else derive(shlex.quote, scope)
            commands = (derive(command, assignee, grant.role, word) for command in (_grant_line, _revoke_line))
            blueprint.ask_admin(*commands)
            continue
        # An Output has no value yet to name the assignment by, so its place in the list must do.
        scope_key = scope.lower().rstrip("/") if isinstance(scope, str) else None if grant.scope is None else index
        key = f"grant-{digest(role_id(grant.role), scope_key)}"
        scope = derive(by_url.id_in, site.group_id) if by_url else scope
        if key not in assignments:
            assignments[key] = _add_assignment(blueprint, site, key, principal, role_id(grant.role), scope)
    return NodeIdentity(identity_id, list(assignments.values()))


def _add_assignment(
    blueprint: Blueprint, site: Site, key: str, principal: Any, role: str | None, scope: Any
) -> Declaration:
    return blueprint.add(
        sdk.RoleAssignment(
            key,
            role_assignment_name=derive(_assignment_name, scope, role, principal),
            scope=scope,
            principal_id=principal,
            # The SDK would send User, which Azure and role conditions refuse for an identity.
            principal_type="ServicePrincipal",
            role_definition_id=derive(_definition_id, scope, role),
        ),
        after=[site.group],
        delete_first=True,
    )


def _assignment_name(scope: str, role: str, principal: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{scope.lower()}|{role}|{principal}"))


def _definition_id(scope: str, role: str) -> str:
    subscription = "/".join(scope.split("/")[:3]) if scope.lower().startswith("/subscriptions/") else ""
    return f"{subscription}/providers/Microsoft.Authorization/roleDefinitions/{role}"


def _principal_lookup(identity_id: str) -> str:
    # The administrator looks it up, so that the stack needs no right to read the identity.
    return f'"$(az identity show --ids {shlex.quote(identity_id)} --query principalId --output tsv)"'


def _grant_line(assignee: str, role: str, scope: str) -> str:
    """`assignee` and `scope` are shell words."""
    rest = shlex.join(["--assignee-principal-type", "ServicePrincipal", "--role", role])
    return f"az role assignment create --assignee-object-id {assignee} {rest} --scope {scope}"


def _revoke_line(assignee: str, role: str, scope: str) -> str:
    return f"az role assignment delete --assignee-object-id {assignee} --role {shlex.quote(role)} --scope {scope}"
