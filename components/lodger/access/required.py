"""The permissions of a blueprint, whichever its cloud."""

from lodger.azure import blueprint as azure_blueprint
from lodger.azure import permissions as azure_permissions
from lodger.gcp import blueprint as gcp_blueprint
from lodger.gcp import permissions as gcp_permissions
from lodger.plan.blueprint import Blueprint
from lodger.plan.model import Plan
from lodger.plan.needs import Need, merge_needs


def needs_of(blueprint: Blueprint) -> list[Need]:
    permissions = azure_permissions if blueprint.plan.cloud == "azure" else gcp_permissions
    return merge_needs(permissions.needs_of(blueprint))


def offline_blueprint(plan: Plan, *, group_exists: bool = True) -> Blueprint:
    if plan.cloud == "azure":
        return azure_blueprint.build_offline(plan, group_exists=group_exists)
    return gcp_blueprint.build(plan)
