"""Phrases that every cloud's summary uses."""

from lodger.plan.model import PoolPlan


def total_cpus(pool: PoolPlan) -> str:
    return f"{pool.machine.cpus * pool.count:g}" if pool.machine.cpus else "an unknown number of"


def reused(**ids: object) -> list[str]:
    """Like "route table NAME", for each id that is given."""
    return [
        f"{what.replace('_', ' ')} {id_ if isinstance(id_, str) else 'from the program'}"
        for what, id_ in ids.items()
        if id_ is not None
    ]
