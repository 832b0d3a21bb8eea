"""The resources of a cluster, as data. The components declare it and the permission list is read from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lodger.plan.deferred import Ref, derive, sources
from lodger.plan.model import Plan
from lodger.plan.names import NAME_LIMIT, digest


@dataclass(frozen=True)
class Call:
    """A call of a resource class that has not been made yet."""

    #: Like "pulumi_gcp.compute.Instance".
    resource_class: str
    #: The logical name, less the component's.
    key: str
    inputs: dict[str, Any]


def recorder(resource_class: str) -> Callable[..., Call]:
    def record(key: str, **inputs: Any) -> Call:
        return Call(resource_class, key, {name: value for name, value in inputs.items() if value is not None})

    return record


@dataclass(frozen=True, eq=False)
class Declaration:
    call: Call
    after: Sequence["Declaration"] = ()
    replace_on: Sequence[str] = ()
    ignore: Sequence[str] = ()
    #: Always stated: left to themselves, both providers delete a named resource before they replace it.
    delete_first: bool = False
    protect: bool = False
    retain: bool = False
    #: Read the resource of this id, and never write it.
    read_id: Any = None
    #: Take up the resource of this id if the state has lost it.
    adopt_id: str | None = None

    @property
    def kind(self) -> str:
        return self.call.resource_class.rpartition(".")[2]

    @property
    def inputs(self) -> dict[str, Any]:
        return self.call.inputs

    def output(self, attribute: str, stand_in: str = "") -> Any:
        return Ref(self, attribute, stand_in)


@dataclass(frozen=True)
class Fixed:
    """The names of a resource that the cloud cannot change in place.

    Both hold a hash of its immutable inputs. New inputs thus declare a new resource, and the old one stays
    as it is until nothing uses it, so that a change that failed half-way can be taken back.
    """

    key: str
    name: Any


@dataclass
class Blueprint:
    plan: Plan
    declarations: list[Declaration] = field(default_factory=list)
    #: A `ClusterRecord`, deferred.
    record: Any = None
    setup_commands: list[Any] = field(default_factory=list)
    undo_commands: list[Any] = field(default_factory=list)

    def add(self, call: object, **options: Any) -> Declaration:
        """`call` comes from an `sdk` module, where the type checker sees the real resource class."""
        assert isinstance(call, Call)
        self.declarations.append(Declaration(call, **options))
        return self.declarations[-1]

    def fixed(self, *parts: str | int, inputs: tuple[Any, ...], limit: int = NAME_LIMIT) -> Fixed:
        known_now = [None if next(sources(each), None) is not None else each for each in inputs]
        return Fixed(
            key="-".join(map(str, (*parts, digest(self.plan.names.cluster, self.plan.names.suffix, known_now)))),
            name=derive(lambda values: self.plan.names.make(*parts, fixed=values, limit=limit), inputs),
        )

    def ask_admin(self, command: Any, undo: Any = None) -> None:
        self.setup_commands.append(command)
        if undo is not None:
            self.undo_commands.append(undo)

    @property
    def admin_commands(self) -> list[Any]:
        return [*self.setup_commands, *self.undo_commands]
