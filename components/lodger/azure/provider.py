"""What Lodger asks of Azure's Pulumi provider and of the last state before it declares a cluster."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pulumi
from pulumi_azure_native import resources

from lodger.azure import blueprint, ids, moves
from lodger.azure.boot import installer_for
from lodger.azure.earlier import Earlier, HeldDisk
from lodger.azure.failed import FAILED, retry_failed
from lodger.azure.group import FoundGroup, generated_name, owner_mark
from lodger.azure.lookups import find_attached
from lodger.azure.lookups import find_disk as find_disk
from lodger.azure.lookups import find_principal as find_principal
from lodger.azure.preflight import connect as connect
from lodger.azure.state import VM_TYPE
from lodger.azure.subscription import subscription_in_use
from lodger.errors import InputError, Problem
from lodger.plan.blueprint import Blueprint
from lodger.plan.model import Plan
from lodger.plan.stored import StoredCluster, StoredResource, has_secret
from lodger.spec.layers import Layer, value_at


def defaults(given: Mapping[str, Any], component: pulumi.Resource) -> list[Layer]:
    return []


def build(plan: Plan, stored: StoredCluster, component: pulumi.Resource) -> Blueprint:
    try:
        group = _find_group(plan, moves.stored_group(stored), component)
    except pulumi.RunError:
        # In another subscription, the caller seldom holds a role on a group of that name.
        _check_subscription(stored, None, component)
        raise
    _check_subscription(stored, group, component)
    _stop_at(moves.protection_problems(plan, stored))
    built = blueprint.build(plan, group, _earlier(stored, component))
    for warning in retry_failed(built, stored):
        pulumi.log.warn(warning, component)
    return built


def watch(declared: Sequence[pulumi.CustomResource]) -> None:
    """Fails a run that ends with a failed resource, as when only this run's refresh has found the failure."""

    def check(found: list[list[str]]) -> None:
        if failed := [id_.rpartition("/")[2] for id_, state in found if state == FAILED]:
            message = f"Azure reports the state Failed for {', '.join(failed)}."
            if not pulumi.runtime.is_dry_run():
                raise pulumi.RunError(f"{message} Run pulumi up again, which tries each once more.")
            # A preview saves nothing, so stopping here would stop every later run too.
            pulumi.log.warn(message)

    watched: list[Any] = [each for each in declared if hasattr(type(each), "provisioning_state")]
    pulumi.Output.all(*([each.id, each.provisioning_state] for each in watched)).apply(check)


def _stop_at(found: Iterable[Problem]) -> None:
    if problems := list(found):
        raise pulumi.RunError(str(InputError(problems)))


def _check_subscription(stored: StoredCluster, found: FoundGroup | None, component: pulumi.Resource) -> None:
    if last := moves.stored_group(stored):
        in_use = subscription_in_use(found.id if found else None, component)
        _stop_at(moves.subscription_problems(last, in_use))


def _earlier(stored: StoredCluster, component: pulumi.Resource) -> Earlier:
    def by_key(*path: str) -> dict[str, str]:
        found = {each.key: value_at(each.outputs, path) for each in stored.current.values()}
        return {key: value for key, value in found.items() if isinstance(value, str)}

    def held_by(vm: StoredResource) -> list[HeldDisk]:
        storage = vm.outputs.get("storageProfile", {})
        if has_secret(storage):
            return find(vm.key)
        return [HeldDisk(each["managedDisk"]["id"], int(each["lun"])) for each in storage.get("dataDisks") or ()]

    vms = stored.of_type(VM_TYPE)
    find = partial(find_attached, {vm.key: vm.id for vm in vms}, component)
    return Earlier(
        disks=by_key("storageProfile", "osDisk", "name"),
        principals=by_key("principalId") if pulumi.runtime.is_dry_run() else {},
        attached={vm.key: held_by(vm) for vm in vms},
        find_attached=find,
        with_user_data={vm.key for vm in vms if "userData" in vm.inputs},
        installers={vm.key: installer_for(vm.inputs) for vm in vms},
    )


def _find_group(plan: Plan, last: StoredResource | None, component: pulumi.Resource) -> FoundGroup | None:
    named, options = plan.spec.azure.resource_group, pulumi.InvokeOptions(parent=component)
    if not isinstance(named, str | None):
        # An Output names a group of the caller's, which exists once it resolves.
        return FoundGroup(resources.get_resource_group_output(resource_group_name=named, opts=options).id)
    name = named or generated_name(plan)
    made = last if last and last.is_made and ids.group_of(last.id) == name.lower() else None
    if made and not named:
        return None
    try:
        group = resources.get_resource_group(resource_group_name=name.lower(), opts=options)
    except Exception as error:  # The SDK raises no narrower type.
        # Whoever may not look for a generated group may not create one, which the preflight explains.
        if "ResourceGroupNotFound" in str(error) or (not named and _is_denial(str(error))):
            return None
        raise pulumi.RunError(_lookup_failure(name, str(error))) from None
    if not group.id and not named:
        return None
    if not group.id:
        raise pulumi.RunError(
            f"azure.resource_group: '{name}' cannot be looked up while the provider's settings are unknown. "
            "Pass the name as an Output, or create what the provider depends on first."
        )
    tags = dict(group.tags or {})
    # To the engine, an id in another letter case is another group, which replaces the first.
    id_ = made.id if made and made.id.lower() == group.id.lower() else group.id
    is_own = not named and tags.get(ids.OWNER_TAG) == owner_mark(plan)
    return FoundGroup(id_, group.location, tags, needs_import=is_own and last is None)


def _is_denial(error: str) -> bool:
    return "Status=403" in error or "AuthorizationFailed" in error


def _lookup_failure(name: str, error: str) -> str:
    if _is_denial(error):
        return (
            f"azure.resource_group: '{name}' does not exist, or you hold no role on it. Check the name and the "
            "subscription, or ask an administrator for a role. See: lodger permissions"
        )
    return f"azure.resource_group: '{name}' cannot be looked up. Are you logged in (az login)? {error}"
