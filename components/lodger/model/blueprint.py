"""The resources of a cluster, as data. The components declare it, and the permissions are read from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from lodger.model.catalog import Machine
from lodger.model.deferred import Input, Ref, Resource, ResourceCall, Source, apply, is_known, sources, substituted
from lodger.model.disks import DataDisk, DiskFacts
from lodger.model.names import NAME_LIMIT, digest
from lodger.model.plan import Node, Plan
from lodger.model.record import ClusterRecord, DiskRecord, NodeRecord, TpuRecord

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
        return self.call.class_name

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


def gpu_count(machine: Machine) -> float | None:
    return machine.gpu.count if machine.gpu else None if machine.accelerator else 0


def tpu_record(machine: Machine) -> TpuRecord | None:
    return TpuRecord(chips=machine.tpu.chips_per_host, hosts=machine.tpu.hosts) if machine.tpu else None


def node_record(node: Node, **found: Any) -> NodeRecord:
    machine = node.pool.machine
    return NodeRecord(
        name=node.name,
        pool=node.pool.name,
        index=node.index,
        machine=machine.name,
        gpus=gpu_count(machine),
        tpu=tpu_record(machine),
        disk_gb=node.pool.settings.disk_gb,
        disks=tuple(
            DiskRecord(name=name, gb=disk.gb, keep=disk.keep) for name, disk in node.pool.settings.disks.items()
        ),
        **{key: value for key, value in found.items() if value},
    )


def cluster_record(plan: Plan, nodes: list[NodeRecord], **more: Any) -> ClusterRecord:
    ssh = plan.spec.ssh
    return ClusterRecord(
        name=plan.name,
        cloud=plan.cloud,
        head=plan.head,
        user=ssh.user,
        private_key=ssh.private_key,
        jump_host=ssh.jump_host,
        proxy_command=ssh.proxy_command,
        iap=plan.networking.uses_tunnel,
        zone=plan.zone,
        existing_subnet=not plan.own_network,
        nat=plan.needs_nat,
        node_script=plan.spec.node_script,
        auto_stop=plan.spec.auto_stop.rules,
        nodes=tuple(nodes),
        **more,
    )
