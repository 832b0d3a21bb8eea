"""Records calls of a Pulumi SDK, and the values that are known only during deployment, without importing Pulumi.

To the type checker they are `pulumi.Output`s, so blueprints are checked against the SDK's own input types.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter, call, itemgetter
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, cast

from lodger.settings.values import Output

if TYPE_CHECKING:
    from pulumi import CustomResource

    Resource: TypeAlias = CustomResource
else:
    Resource = object

T = TypeVar("T")
#: Such a value may or may not be known yet, like `pulumi.Input`.
Input: TypeAlias = T | Output[T]

_PLAIN = (str, int, float, type(None))


class Deferred:
    """Stands for an `Output` until a component declares the blueprint."""

    def apply(self, function: Callable[[Any], Any]) -> "Applied":
        return Applied(function, (self,))

    def __getitem__(self, key: int | str) -> "Applied":
        return self.apply(itemgetter(key))

    def __getattr__(self, name: str) -> "Applied":
        if name.startswith("_"):
            raise AttributeError(name)
        return self.apply(attrgetter(name))

    def __iter__(self) -> NoReturn:
        raise TypeError("This value is known only during deployment, so it cannot be iterated. Use apply.")

    def __str__(self) -> NoReturn:
        raise TypeError("This value is known only during deployment, so it cannot go into a string. Use apply.")


@dataclass(frozen=True, eq=False)
class Ref(Deferred):
    """Stands for an output of a declared resource."""

    resource: Any
    attribute: str
    #: `offline` gives this in its place.
    placeholder: str = ""


@dataclass(frozen=True, eq=False)
class Applied(Deferred):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


#: A value waits for a declared resource's output, or for an `Output` from the caller's program.
Source: TypeAlias = Ref | Output[Any]


def apply(function: Callable[..., T], *arguments: Any) -> Input[T]:
    """Calls the function now if all arguments are known, and otherwise once they are."""
    return function(*arguments) if is_known(arguments) else cast("Output[T]", Applied(function, arguments))


def with_placeholder(output: Output[str], placeholder: str) -> Output[str]:
    """Returns the same output, for which `offline` gives `placeholder` and not an empty string."""
    return cast("Output[str]", replace(cast(Ref, output), placeholder=placeholder))


def is_known(value: Any) -> bool:
    return next(sources(value), None) is None


def sources(value: Any) -> Iterator[Source]:
    if isinstance(value, _PLAIN):
        return
    if isinstance(value, Applied):
        yield from sources(value.arguments)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from sources(item)
    elif isinstance(value, Ref | Output):
        yield value


def evaluate(value: Any, look_up: Callable[[Source], Any], run: Callable[..., Any] = call) -> Any:
    """With `apply` as `run`, `look_up` may give a deferred value, and what depends on that stays deferred."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Applied):
        return run(value.function, *evaluate(value.arguments, look_up, run))
    if isinstance(value, dict):
        return {key: evaluate(item, look_up, run) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(evaluate(item, look_up, run) for item in value)
    return look_up(value) if isinstance(value, Ref | Output) else value


def awaited(value: Input[T], value_of: Callable[[Source], Any]) -> T | None:
    """Waits for a value that comes from no declared resource. Returns None if one of its outputs is unknown."""
    found = {id(each): value_of(each) for each in sources(value)}
    return None if None in found.values() else cast(T, evaluate(value, lambda source: found[id(source)]))


def offline(value: Any) -> Any:
    """Evaluates as much as can be told without a cloud. `value` must not come from a caller's Output."""
    return evaluate(value, lambda source: source.placeholder if isinstance(source, Ref) else None)


@dataclass(frozen=True, eq=False)
class ResourceCall:
    """The type checker takes this for a resource. Any other attribute is one of that resource's outputs."""

    #: This is the path of the class, like "pulumi_gcp.compute.Instance".
    resource_class: str
    #: This is the logical name, without the component's name as a prefix.
    key: str
    inputs: dict[str, Any]
    #: `get` sets this. The resource of this id is read, and never written.
    existing_id: Any = None

    @property
    def class_name(self) -> str:
        return self.resource_class.rpartition(".")[2]

    def __getattr__(self, output: str) -> Ref:
        if output.startswith("_"):
            raise AttributeError(output)
        return Ref(self, output)


@dataclass(frozen=True)
class Recorder:
    """Stands for an SDK package, or for a module or class in it."""

    path: str

    def __getattr__(self, name: str) -> "Recorder":
        if name.startswith("_"):
            raise AttributeError(name)
        return Recorder(f"{self.path}.{name}")

    def __call__(self, key: str | None = None, /, **inputs: Any) -> ResourceCall | dict[str, Any]:
        given = {name: value for name, value in inputs.items() if value is not None}
        if self.path.endswith(("Args", "ArgsDict")):
            return given
        if key is None or "opts" in given:
            raise TypeError(
                f"{self.path}: a blueprint records only resources. Give the logical name first, pass options to "
                "Builder.add, and call the provider's functions in the cloud's provider.py."
            )
        return ResourceCall(self.path, key, given)

    def get(self, key: str, id: Any) -> ResourceCall:
        return ResourceCall(self.path, key, {}, existing_id=id)
