"""Clusters on Azure."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lodger.azure.access import rights, storage
    from lodger.azure.catalog import machines, prices, rules
    from lodger.azure.deployed import live, state
    from lodger.azure.preflight import provider
    from lodger.azure.resources import blueprint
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
