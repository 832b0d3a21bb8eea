"""Tells whether a job on the nodes runs the task that the config describes now."""

import hashlib
import json

from lodger.plan.model import Plan


def task_digest(plan: Plan) -> str:
    """Covers the task's settings, and not the files that it copies. Defaults are left out, since releases add some."""
    tasks = {"": plan.spec.task, **{pool.name: pool.settings.task for pool in plan.pools}}
    given = {name: task.model_dump(mode="json", exclude_defaults=True) for name, task in tasks.items()}
    text = json.dumps({name: task for name, task in given.items() if task}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
