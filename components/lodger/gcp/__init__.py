"""Clusters on GCP."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lodger.gcp import live, machines, provider, registry, rights, rules, state, storage, summary
    from lodger.plan.protocols import CloudModules

    _MODULES: CloudModules = (machines, rules, summary, rights, provider, live, state, storage, registry)
