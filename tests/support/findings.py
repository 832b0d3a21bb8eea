"""Picks findings by key, severity and topic, so that tests need not quote their wording.

A test quotes only what the user acts on, such as a command, a value or a name. Where two rules share a key and a topic,
it quotes the shortest token that tells them apart.
"""

import pytest

from lodger.errors import InputError, Severity, Topic, select
from lodger.settings.layers import dotted
from support.common import plan_of


def keys(findings):
    return [dotted(each.path) for each in findings]


def only(findings, key):
    """Asserts that there is one finding and that it is at the key, and returns its message."""
    assert keys(findings) == [key], findings
    return findings[0].message


def at(findings, key):
    return [each for each in findings if dotted(each.path) == key]


def problems_of(base, **changes):
    with pytest.raises(InputError) as raised:
        plan_of(base, **changes)
    return raised.value.problems


def notes(plan):
    return select(plan.findings, Severity.NOTE)


def note(plan, key):
    [found] = at(notes(plan), key)
    return found


def warnings(plan, topic=Topic.SETTINGS):
    return select(plan.findings, Severity.WARNING, topic)


def pool_warnings(base, pool, **changes):
    """Returns the warnings about a cluster's only pool."""
    plan = plan_of(base, pools={"main": pool}, **changes)
    return [each for each in select(plan.findings, Severity.WARNING) if each.path[:2] == ("pools", "main")]


def task_warnings(plan):
    """Includes the task's errors, of which `pulumi up` only warns."""
    return select(plan.findings, topic=Topic.TASK)


def task_warning(plan, key):
    [found] = at(task_warnings(plan), key)
    return found


def fallback_errors(plan):
    return select(plan.findings, Severity.ERROR, Topic.FALLBACKS)
