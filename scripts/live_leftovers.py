"""Searches an account for a stack's resources as `lodger down` does, with no help from the Pulumi state."""

from lodger.config.stack_config import StackConfig
from lodger.errors import LodgerError
from lodger.model import clouds
from lodger.model.live import StackQuery
from lodger.model.plan import Plan


def search(plan: Plan, config: StackConfig) -> list[tuple[str, str]]:
    """The kind and name of each. Unlike for `down`, a list that is refused is an error."""
    listing = clouds.deployed(plan.cloud).leftovers(_query(plan, config))
    if listing.unknown:
        raise LodgerError(next(iter(listing.unknown.values())))
    return [(each.kind, each.id.rpartition("/")[2]) for each in listing.found]


def remove_group(plan: Plan, config: StackConfig) -> list[str]:
    """Deletes the generated group that `pulumi destroy` leaves, if it is empty, and says how that went."""
    return list(clouds.deployed(plan.cloud).remove_empty_groups(_query(plan, config), []))


def _query(plan: Plan, config: StackConfig) -> StackQuery:
    return StackQuery(
        [plan.names], plan=plan, config={key: text for key in config.values if (text := config.text(key))}
    )
