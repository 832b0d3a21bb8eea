"""Picks findings by topic, so that tests need not quote their wording."""

from lodger.errors import Severity, Topic, select


def task_warnings(plan):
    return tuple(map(str, select(plan.findings, topic=Topic.TASK)))


def existing_warnings(plan):
    return tuple(map(str, select(plan.findings, topic=Topic.EXISTING_NODES)))


def task_errors(plan):
    return tuple(select(plan.findings, Severity.ERROR, Topic.TASK))


def fallback_errors(plan):
    return tuple(select(plan.findings, Severity.ERROR, Topic.FALLBACKS))
