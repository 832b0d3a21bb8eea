"""The permissions of a blueprint, whichever its cloud."""

from collections.abc import Callable

from lodger import clouds
from lodger.plan.blueprint import Blueprint
from lodger.plan.model import Plan
from lodger.plan.needs import Need, merge_needs


def needs_of(blueprint: Blueprint) -> list[Need]:
    return merge_needs(clouds.rights(blueprint.plan.cloud).needs_of(blueprint))


def offline_blueprint(plan: Plan, is_absent: Callable[[str], bool] = lambda name: False) -> Blueprint:
    return clouds.blueprint(plan.cloud).build_offline(plan, is_absent)
