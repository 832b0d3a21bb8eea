"""Values that are known only during deployment, described without Pulumi."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lodger.spec.values import Late

_PLAIN = (str, int, float, type(None))


@dataclass(frozen=True, eq=False)
class Ref:
    """An output of a declared resource."""

    resource: object
    attribute: str
    stand_in: str


@dataclass(frozen=True, eq=False)
class Derived:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def derive(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`: now if they are all known, and otherwise once they are."""
    return Derived(function, arguments) if next(sources(arguments), None) is not None else function(*arguments)


def sources(value: Any) -> Iterator[Ref | Late]:
    """Everything in `value` that has to be waited for."""
    if isinstance(value, _PLAIN):
        return
    if isinstance(value, Derived):
        yield from sources(value.arguments)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from sources(item)
    elif isinstance(value, Ref | Late):
        yield value


def evaluate(value: Any, look_up: Callable[[Ref | Late], Any]) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Derived):
        return value.function(*evaluate(value.arguments, look_up))
    if isinstance(value, dict):
        return {key: evaluate(item, look_up) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(evaluate(item, look_up) for item in value)
    return look_up(value) if isinstance(value, Ref | Late) else value


def offline(value: Any) -> Any:
    """`value` as far as it can be told without a cloud. It must not come from a caller's Output."""
    return evaluate(value, lambda source: source.stand_in if isinstance(source, Ref) else None)
