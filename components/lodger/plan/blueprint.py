"""The resources of a cluster, as data. The components declare it and the permission list is read from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from lodger.plan.deferred import Input, Ref, Source, apply, is_known, sources, substituted
from lodger.plan.disks import DataDisk, DiskFacts
from lodger.plan.model import Plan
from lodger.plan.names import NAME_LIMIT, digest
from lodger.plan.record import ClusterRecord
from lodger.plan.recorder import Resource, ResourceCall

R = TypeVar("R", bound=Resource)


@dataclass(frozen=True, eq=False)
class Declaration:
    """A resource with its options, which are those of `pulumi.ResourceOptions`."""

    call: ResourceCall
    depends_on: Sequence["Declaration"]
    replace_on_changes: Sequence[str]
    ignore_changes: Sequence[str]
    delete_before_replace: bool
    protect: bool
    retain_on_delete: bool
    import_: str | None

    @property
    def kind(self) -> str:
        return self.call.resource_class.rpartition(".")[2]

    @property
    def inputs(self) -> dict[str, Any]:
        return self.call.inputs

    @property
    def is_read(self) -> bool:
        return self.call.existing_id is not None


@dataclass(frozen=True)
class HashedName:
    """The logical and the cloud name of a resource that the cloud cannot change in place.

    Both hold a hash of its immutable inputs. New inputs thus declare a new resource, and the old one stays
    as it is until nothing uses it, so that a change that failed half-way can be taken back.
    """

    key: str
    name: Input[str]


@dataclass(frozen=True)
class DeclaredDisk:
    disk: DataDisk
    resource: Resource
    facts: Input[DiskFacts]


@dataclass(frozen=True)
class AdminStep:
    """What the user may not write, as lines for an administrator's shell."""

    #: What it grants or makes, like "The role Reader for the nodes".
    purpose: str
    command: Input[str]
    undo: Input[str] | None = None
    #: Whether it fails until the nodes exist, although it holds no output.
    needs_nodes: bool = False


@dataclass
class Blueprint:
    plan: Plan
    declarations: list[Declaration] = field(default_factory=list)
    record: Input[ClusterRecord] | None = None
    admin_steps: list[AdminStep] = field(default_factory=list)
    #: The name of the resource group in lower case, where the cloud has groups.
    group: Input[str] | None = None
    subnet_id: Input[str] | None = None
    identity_id: Input[str] | None = None
    #: The identity as a grant names it. None also where only the cloud can tell.
    principal: Input[str] | None = None
    disks: list[DeclaredDisk] = field(default_factory=list)
    _declaration_of: dict[Resource, Declaration] = field(default_factory=dict)

    def add(
        self,
        resource: R,
        *,
        depends_on: Sequence[Resource] = (),
        replace_on_changes: Sequence[str] = (),
        ignore_changes: Sequence[str] = (),
        delete_before_replace: bool = False,
        protect: bool = False,
        retain_on_delete: bool = False,
        import_: str | None = None,
    ) -> R:
        """Declares a resource that was made through a cloud's `sdk` module, and returns it."""
        declaration = Declaration(
            cast(ResourceCall, resource),
            [self._declaration_of[each] for each in depends_on],
            replace_on_changes,
            ignore_changes,
            delete_before_replace,
            protect,
            retain_on_delete,
            import_,
        )
        self.declarations.append(declaration)
        self._declaration_of[resource] = declaration
        return resource

    def add_disk(self, disk: DataDisk, resource: R, facts: Input[DiskFacts], depends_on: Sequence[Resource] = ()) -> R:
        """Should a replacement ever be planned, creating first fails on the name."""
        self.disks.append(DeclaredDisk(disk, resource, facts))
        protect = self.plan.spec.protect
        return self.add(resource, depends_on=depends_on, protect=protect, retain_on_delete=disk.settings.keep)

    def adopt(self, resource: Resource, id_: str) -> None:
        """Imports it as it is, since the engine refuses an import that differs. The next run makes any change."""
        before = self._declaration_of[resource]
        self._declaration_of[resource] = replace(before, import_=id_, ignore_changes=["*"])
        self.declarations[self.declarations.index(before)] = self._declaration_of[resource]

    def hashed_name(self, *parts: str | int, inputs: tuple[Any, ...], limit: int = NAME_LIMIT) -> HashedName:
        # A logical name cannot wait for an output, so only the cloud name's hash covers those.
        names, known_now = self.plan.names, [each if is_known(each) else None for each in inputs]
        return HashedName(
            key="-".join(map(str, (*parts, digest(names.cluster, names.suffix, known_now)))),
            name=apply(lambda values: names.make(*parts, immutable=values, limit=limit), inputs),
        )

    def with_outputs(self, plan: Plan, value_of: Callable[[Source], Any]) -> "Blueprint | None":
        """A copy to read, with the values of the caller's `Output`s, as `plan` has them. None if one is unknown."""
        parts = [(each.inputs, each.call.existing_id) for each in self.declarations]
        if any(value_of(each) is None for each in sources(parts) if not isinstance(each, Ref)):
            return None
        copies: dict[ResourceCall, ResourceCall] = {}

        def filled(source: Source) -> Any:
            return replace(source, resource=copies[source.resource]) if isinstance(source, Ref) else value_of(source)

        for each, part in zip(self.declarations, parts, strict=True):
            inputs, id_ = substituted(part, filled)
            copies[each.call] = replace(each.call, inputs=inputs, existing_id=id_)
        declarations = [replace(each, call=copies[each.call]) for each in self.declarations]
        disks = [replace(each, facts=substituted(each.facts, filled)) for each in self.disks]
        return replace(self, plan=plan, declarations=declarations, disks=disks)

    @property
    def setup_commands(self) -> list[Input[str]]:
        return [step.command for step in self.admin_steps]

    @property
    def undo_commands(self) -> list[Input[str]]:
        return [step.undo for step in self.admin_steps if step.undo is not None]
