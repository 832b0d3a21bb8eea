"""Holds the provider's calls against the permissions that Lodger lists, and those that the sandbox checks."""

from lodger.planner.permissions import needs_of
from real.permissions import permissions_for


def needed(requests):
    return {permission for request in requests for permission in permissions_for(request)}


def listed(twins, plan, step=None):
    needs = needs_of(twins.blueprints[plan.stack.stack])
    return {need.permission for need in needs if step is None or (step in need.steps and not need.only_when)}


def checked(calls):
    return {permission for call in calls for permission, _ in call.checked}


def assert_calls_are_listed(twins, *steps):
    for plan in twins.plans:
        called = needed(twins.requests_of(plan))
        assert called, plan.name
        assert called - set().union(*(listed(twins, plan, step) for step in steps)) == set(), plan.name
    # A call on a whole policy names no cluster.
    assert needed(twins.requests) <= set().union(*(listed(twins, plan) for plan in twins.plans))
    assert needed(twins.requests) - checked(twins.calls) == set()


def on_nodes(permissions):
    return {each for each in permissions if each.startswith(("compute.instances.", "compute.disks."))}
