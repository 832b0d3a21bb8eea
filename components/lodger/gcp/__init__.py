"""Clusters on GCP."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lodger.gcp.access import rights, storage
    from lodger.gcp.catalog import machines, prices, rules
    from lodger.gcp.deployed import live, state
    from lodger.gcp.preflight import provider
    from lodger.gcp.resources import blueprint
    from lodger.model import clouds
    from lodger.model.catalog import Catalog
    from lodger.model.clouds import Prices

    # These have mypy check each module against its protocol.
    _machines: Catalog = machines
    _prices: Prices = prices
    _rules: clouds.Rules = rules
    _blueprint: clouds.Blueprints = blueprint
    _summary: clouds.Summary = rules
    _rights: clouds.Rights = rights
    _provider: clouds.Provider = provider
    _live: clouds.Live = live
    _state: clouds.State = state
    _storage: clouds.Storage = storage
    _registry: clouds.Registry = storage
