"""Waits for a Pulumi `Output`. Whether a resource is declared, and with which options, cannot be left to an `apply`."""

from typing import Any

import pulumi
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.resource import all_aliases
from pulumi.runtime.sync_await import _sync_await
from pydantic.alias_generators import to_snake


def value_of(output: Any) -> Any:
    """None for one that a preview cannot know."""
    return _sync_await(output.future())


def alias_urns(name: str, type_: str, options: pulumi.ResourceOptions) -> list[str]:
    """Those that a resource is given, and those that it inherits from its parent."""
    aliases = all_aliases(options.aliases, name, type_, options.parent)
    return [urn for each in aliases if (urn := value_of(pulumi.Output.from_input(each)))]


def provider_setting(component: pulumi.Resource, key: str) -> str | None:
    """What a config key, like gcp:project, is for the provider that the component uses."""
    package, _, name = key.partition(":")
    if (provider := component.get_provider(f"{package}::")) is None:
        return pulumi.runtime.get_config(key) or None
    output = vars(provider).get(to_snake(name))
    return value_of(output) if output else None


def is_mocked() -> bool:
    return isinstance(pulumi.runtime.settings.get_monitor(), MockMonitor)
