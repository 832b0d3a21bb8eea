"""What each cloud provides to shared code. A cloud's modules are imported on first use, so a stack loads one SDK."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

from lodger.model.catalog import Catalog, Machine, Offer, PriceTable
from lodger.model.kinds import BOOT_DISKS as BOOT_DISKS
from lodger.model.kinds import Charge as Charge
from lodger.model.plan import PoolPlan
from lodger.model.stored import StoredResource
from lodger.settings.models import Cloud, Pool

if TYPE_CHECKING:
    from re import Pattern

    from pulumi import ComponentResource, CustomResource

    from lodger.errors import Finding, Topic
    from lodger.model.blueprint import Blueprint
    from lodger.model.catalog import Machine
    from lodger.model.disks import DiskFacts, ExistingDisk
    from lodger.model.kinds import ResourceKind
    from lodger.model.live import Leftover, Listing, Located, Sought, Survey, Vm
    from lodger.model.permissions import Assignment, Need, Role, RoleNeed
    from lodger.model.plan import ExistingCluster, Networking, Plan, PoolKind, PoolPlan
    from lodger.model.record import ClusterRecord, NodeRecord
    from lodger.model.stored import StoredCluster, StoredResource
    from lodger.node.upkeep.system import Source
    from lodger.settings.findings import Findings
    from lodger.settings.layers import Layer
    from lodger.settings.models import Cloud, ClusterSpec, Grant
    from lodger.settings.task import Bucket, SignIn


class Prices(Protocol):
    def table(self) -> PriceTable: ...
    def offer(self, machine: Machine, region: str) -> Offer: ...
    def suits(self, machine: Machine, pool: Pool, is_queued: bool) -> bool:
        """False for a machine that has the right size, but that the cloud is likely to refuse for this pool."""

    def stopped_charge(self, entry: StoredResource) -> Charge | None: ...


# Every command loads this module, and few need all of these.

#: Looks up a key of the stack's config, like `gcp:project`.
ConfigReader: TypeAlias = Callable[[str], str | None]


class Rules(Protocol):
    """Turns settings into a plan, offline."""

    #: The known regions, to catch a misspelling. Any other region is still used.
    REGIONS: Sequence[str]
    #: Settings that `up` requires, by the provider's config key that may give them instead.
    PROVIDER_KEYS: Mapping[str, tuple[str, ...]]
    #: Whether a node needs an identity to end its own billing.
    STOPS_BY_IDENTITY: bool

    def location(self, spec: ClusterSpec, findings: Findings) -> tuple[str, str | None]:
        """The region and the zone."""

    def region_of(self, zone: str) -> str | None:
        """None unless the zone's name tells."""

    def account_config(self, plan: Plan, config: ConfigReader) -> tuple[dict[str, str], list[str]]:
        """The provider's keys that `init` adds, to tie a stack to the account in use, and notes on them."""

    def networking(self, spec: ClusterSpec) -> Networking: ...
    def needs_key(self, spec: ClusterSpec) -> bool: ...
    def key_problem(self, key_type: str) -> str | None:
        """Why the cloud refuses an SSH key of this type, if it does."""

    def pool_kind(self, spec: ClusterSpec, machine: Machine) -> PoolKind: ...
    def check(self, plan: Plan, findings: Findings) -> None: ...
    def lacks_nvcc(self, pool: PoolPlan) -> bool:
        """Whether the pool's image is known to have no CUDA compiler."""

    def zones(self, region: str) -> Sequence[str]:
        """Empty for a region that has none, or that Lodger does not know."""

    def zones_selling(self, machine: Machine, region: str) -> Sequence[str] | None:
        """None where Lodger does not know. Some may need an opt-in, and so not be among `zones`."""

    def tpu_hosts(self) -> Iterable[Machine]:
        """Those that are a whole TPU."""

    def existing(self, stored: StoredCluster) -> ExistingCluster: ...
    def default_image(self, machine: Machine, gpu_driver: str) -> str: ...
    def image_line(self, image: str) -> str | None:
        """What it has in common with its other versions. None for an image of a kind that Lodger never chooses."""

    def with_boot_disks(self, pools: Sequence[PoolPlan], findings: Findings) -> tuple[PoolPlan, ...]:
        """With the sizes that suit the whole cluster, where the settings give none."""

    def shortage_in(self, error: str) -> Topic | None:
        """`error` is the provider's, about one resource."""

    def held_for(self, error: str) -> int | None:
        """For an error that passes by itself: within how many seconds."""


class Blueprints(Protocol):
    """Met by `blueprint.py`."""

    @property
    def KINDS(self) -> Mapping[str, ResourceKind]: ...

    def build_offline(self, plan: Plan, is_absent: Callable[[str], bool]) -> Blueprint:
        """What the config names is taken to exist, unless `is_absent` says otherwise of its name."""


class Summary(Protocol):
    """The cloud's part of what `show` and the preview say."""

    def place(self, plan: Plan) -> str:
        """The region and zone."""

    def quota(self, pool: PoolPlan) -> str: ...
    def reused(self, plan: Plan) -> list[str]: ...
    def left_out(self, plan: Plan) -> list[str]: ...
    def stop_state(self, plan: Plan, rule: str) -> str:
        """Whether this rule of `auto_stop` is armed, and why not."""


class Rights(Protocol):
    """Permissions, roles and scopes, offline."""

    @property
    def BUILT_IN(self) -> Sequence[Role]:
        """From the narrowest to the widest."""

    def needs_of(self, blueprint: Blueprint) -> Iterable[Need]: ...
    def with_account_filled_in(
        self, needs: Sequence[Need], plan: Plan, config: ConfigReader
    ) -> tuple[list[Need], list[str]]:
        """The needs with the subscription or project filled in as far as it is known, and notes on them."""

    def with_account(self, text: str, plan: Plan, config: ConfigReader) -> str:
        """The same for a text that holds scopes."""

    def login_roles(self, plan: Plan) -> Iterable[RoleNeed]:
        """What a person needs to log in, which no Pulumi step does."""

    def role_lines(self, role: str, scope: str) -> tuple[str, str]:
        """How an administrator grants USER a built-in role, and revokes it."""

    def default_assignment(self, spec: ClusterSpec | None) -> Assignment:
        """What a guest usually holds."""

    def is_proved_by_up(self, admin_command: str) -> bool:
        """Whether an `up` that has passed shows that nobody has to run it."""

    def parse_scope(self, written: str) -> str | None:
        """None for a scope that covers everything."""

    def comparable_scope(self, scope: str, config: ConfigReader) -> str:
        """The same text for every spelling of one scope."""

    def role_definition(self, name: str, description: str, needs: Sequence[Need]) -> dict[str, object]: ...
    def role_commands(self, name: str, file: str, scope: str) -> list[str]:
        """How an administrator creates the role from its file, and grants it."""


class Checker(Protocol):
    """Asks the cloud the preflight's questions."""

    def held(self, scope: str, permissions: Sequence[str]) -> Mapping[str, bool]:
        """Whether each is held. One that cannot be told is left out."""

    def checks(
        self, blueprint: Blueprint, stored: Mapping[str, StoredResource]
    ) -> Mapping[str, Callable[[], Iterable[Finding]]]:
        """Each by what it tells, like "the quota". They run in threads, and may raise `CannotTellError`.

        `stored` holds the cluster's entries in the last state, by the key of each one's declaration.
        """


class Provider(Protocol):
    """What needs the cloud's Pulumi SDK, and so runs only inside a Pulumi program."""

    def defaults(self, given: Mapping[str, Any], component: ComponentResource) -> list[Layer]:
        """Settings that `given` lacks and the provider knows."""

    def build(self, plan: Plan, stored: StoredCluster, component: ComponentResource) -> Blueprint: ...
    def find_disk(self, wanted: DiskFacts, component: ComponentResource) -> ExistingDisk | None:
        """The disk of that name, if the cloud has one there."""

    def watch(self, declared: Sequence[CustomResource]) -> None:
        """Has the run fail if one of these ends in a failed state that the engine does not see."""

    def find_principal(self, identity_id: str, component: ComponentResource) -> str:
        """Of an identity that the stack did not make."""

    def connect(self, config: ConfigReader, blueprint: Blueprint, component: ComponentResource) -> Checker: ...


class Live(Protocol):
    """Works on running VMs through the cloud's own client."""

    PROGRAM: str
    #: The command that signs in for the Pulumi provider.
    SIGN_IN: str
    #: Whether a stopped VM keeps its public address, and pays for it.
    KEEPS_ADDRESSES: bool
    #: Patterns for the links to the disks that a stop erases.
    ERASED_DEVICES: Sequence[str]
    SETTINGS_SOURCE: Source

    def list_vms(self, record: ClusterRecord) -> dict[str, Vm]:
        """The VMs that exist, by name."""

    def survey(self, record: ClusterRecord) -> Survey:
        """The record brought up to date with the VMs, and with the requests of queued pools."""

    def search(self, sought: Sought) -> Iterable[Located]:
        """The VMs and queued pools that have the stack's names."""

    def leftovers(self, sought: Sought) -> Listing[Leftover]:
        """What has the stack's names, of every type that Lodger names. A list that fails is no error."""

    def kept_disk(self, entry: StoredResource) -> Leftover:
        """For one that only the state tells of."""

    def remove_empty_groups(self, sought: Sought, doomed: Sequence[StoredResource]) -> Iterable[str]:
        """Deletes those of `doomed` and of the stack's generated groups that are empty, and says how each fared."""

    def stop(self, record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None: ...
    def start(self, record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None: ...
    def tunnel(self, record: ClusterRecord, node: NodeRecord) -> list[str] | None:
        """The command that connects its stdin and stdout to the node's SSH port, if the cluster uses one."""


class State(Protocol):
    """Reads the entries of an exported Pulumi state."""

    VM_TYPE: str
    DISK_TYPE: str
    #: The types that are VMs, or have the cloud make some.
    COMPUTE_TYPES: Sequence[str]
    #: The inputs of a VM that the cloud changes only by restarting it.
    RESTARTING_INPUTS: Sequence[str]
    #: The types whose deletion takes along all that is in them, whoever put it there.
    GROUP_TYPES: Sequence[str]
    #: Matches a command that undoes one of the `admin_commands`.
    REVOKES: Pattern[str]

    def as_refreshed(self, node: NodeRecord, vm: StoredResource) -> NodeRecord:
        """`pulumi refresh` updates the VM's entry, but not the cluster's record."""

    def as_reported(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Without those that the cloud never returns. A refresh would take them for removed."""

    def settings_in(self, inputs: Mapping[str, Any]) -> str:
        """The node script's, among a VM's inputs."""

    def scheduled_vms(self, entries: Sequence[StoredResource]) -> Collection[str]:
        """The ids, in lower case, of the VMs that the cloud stops each day."""

    def existing_disk(self, id_: str, outputs: Mapping[str, Any], is_kept: bool) -> ExistingDisk: ...
    def identity_of(self, vm: StoredResource) -> str | None:
        """The id by which a node must ask for its identity's token, if it needs one."""

    def located(self, entry: StoredResource, entries: Sequence[StoredResource]) -> Located:
        """What an entry of `COMPUTE_TYPES` stands for. A pending create has only inputs."""

    def has_failed(self, entry: StoredResource) -> bool:
        """Whether the entry is a node whose creation failed, and that has never worked."""

    def made_name(self, entry: StoredResource) -> str:
        """The name that `Names` made for the resource of a cluster's entry. Empty if it has no such name."""

    def name_in(self, entry: StoredResource) -> str:
        """What a person finds the entry's resource by."""


class SasMaker(Protocol):
    def __call__(self, bucket: Bucket, expires: datetime, *, writes: bool, https_only: bool) -> str: ...


class Storage(Protocol):
    """A kind of bucket."""

    @property
    def CLOUD(self) -> Cloud | None:
        """The cloud whose identities it knows."""

    @property
    def make_sas(self) -> SasMaker | None:
        """None for a store that has no shared access signatures."""

    def missing_setting(self, bucket: Bucket, spec: ClusterSpec) -> str | None:
        """What the bucket's address still lacks, and how to give it."""

    def key_variables(self, bucket: Bucket) -> dict[str, str]:
        """The variables that hold its keys, by their name in the `values` of `rclone_options`."""

    def rclone_options(
        self, bucket: Bucket, sign_in: SignIn, endpoint: str | None, values: Mapping[str, str]
    ) -> dict[str, str]: ...
    def create_command(self, bucket: Bucket, spec: ClusterSpec) -> list[str]: ...
    def narrowest_grant(self, bucket: Bucket, *, writes: bool) -> Grant | None: ...
    def allows(self, grant: Grant, bucket: Bucket, *, writes: bool) -> bool: ...


class Registry(Protocol):
    """A container registry that the nodes' identity can sign in to."""

    USER: str

    def pull_grant(self, image: str) -> Grant | None:
        """None for an image that is public, or in another kind of registry."""

    def password_script(self, host: str, identity: str | None) -> str:
        """Prints, on a node, the password that goes with `USER`."""


def machines(cloud: Cloud) -> Catalog:
    return cast(Catalog, import_module(f"lodger.{cloud}.catalog.machines"))


def prices(cloud: Cloud) -> Prices:
    return cast(Prices, import_module(f"lodger.{cloud}.catalog.prices"))


def rules(cloud: Cloud) -> Rules:
    return cast(Rules, import_module(f"lodger.{cloud}.catalog.rules"))


def blueprint(cloud: Cloud) -> Blueprints:
    return cast(Blueprints, import_module(f"lodger.{cloud}.resources.blueprint"))


def summary(cloud: Cloud) -> Summary:
    return cast(Summary, import_module(f"lodger.{cloud}.catalog.rules"))


def rights(cloud: Cloud) -> Rights:
    return cast(Rights, import_module(f"lodger.{cloud}.access.rights"))


def provider(cloud: Cloud) -> Provider:
    return cast(Provider, import_module(f"lodger.{cloud}.preflight.provider"))


def live(cloud: Cloud) -> Live:
    return cast(Live, import_module(f"lodger.{cloud}.deployed.live"))


def state(cloud: Cloud) -> State:
    return cast(State, import_module(f"lodger.{cloud}.deployed.state"))


def storage(cloud: Cloud) -> Storage:
    return cast(Storage, import_module(f"lodger.{cloud}.access.storage"))


def registry(cloud: Cloud) -> Registry:
    return cast(Registry, import_module(f"lodger.{cloud}.access.storage"))
