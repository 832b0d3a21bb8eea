"""The `resources` of a SkyPilot task, of whose alternatives one becomes the pool `main`, and the rest its fallbacks."""

import re
from dataclasses import dataclass, replace

from pydantic import ValidationError

from lodger.config.draft import Draft, Section
from lodger.config.location import Context, Location, Offer, put_region, put_zone, refuse_cloud
from lodger.config.skypilot import gcp, values
from lodger.config.skypilot.config import READERS
from lodger.errors import Finding, Severity
from lodger.model import clouds, machine_choice
from lodger.model.catalog import is_tpu
from lodger.settings.layers import Alternative, merge, value_at
from lodger.settings.models import CLOUD_NAMES, SIZE_KEYS, Pool, cloud_named

POOL = "main"
DEFAULT_SIZE = ("cpus", "8+")
_IN_POOL = ("pools", POOL)
_PLACE_KEYS = ("infra", "cloud", "region", "zone", "instance_type")
_NO_JOBS = "Lodger has no job queue."
_RECOVERY = "recovery is a flag here: lodger launch --recover brings back evicted spot nodes and runs the task again."
_UNUSED = {
    "job_recovery": _RECOVERY,
    "spot_recovery": _RECOVERY,
    "priority": _NO_JOBS,
    "priority_class": _NO_JOBS,
    "network_tier": "the machine's family decides the network. GPUDirect is not set up.",
    "volumes": "its disks are SkyPilot's own. Set pools.main.disks instead.",
    "local_disk": "it does not choose the machine. Name one, and set pools.main.scratch.",
    "ephemeral_storage": "it is for Kubernetes.",
    "max_hourly_cost": "Lodger estimates the cost, and lodger launch asks before it spends, but nothing caps it.",
}


@dataclass(frozen=True)
class _Alternative:
    """An item of `any_of` or `ordered` over the keys around it. Without such a list, both are `resources`."""

    outer: Section
    item: Section

    def holder(self, *keys: str) -> tuple[Section, str]:
        """The map and key that count. An item's key replaces the outer one, even with a null."""
        for key in keys:
            self.outer.raw(key)
            self.item.raw(key)
        for key in keys:
            if self.item is not self.outer and self.item.mentions(key):
                return self.item, key
        return self.outer, next((key for key in keys if self.outer.get(key) is not None), keys[0])

    def source_of(self, *keys: str) -> tuple[Section, str]:
        pairs = ((section, key) for section in (self.item, self.outer) for key in keys)
        return next(((section, key) for section, key in pairs if section.get(key) is not None), (self.outer, keys[0]))

    @property
    def location(self) -> Location:
        outer, own = _stated_location(self.outer), _stated_location(self.item)
        location = own if own.cloud and outer.cloud not in (None, own.cloud) else outer.moved_to(own)
        section, key = self.holder("instance_type")
        cloud = location.cloud or _implied_cloud(section.text(key), location.region)
        # Among alternatives, a TPU does not decide the cloud of the others.
        return replace(location, cloud=cloud or ("gcp" if self.item is self.outer and self.is_tpu else None))

    @property
    def is_tpu(self) -> bool:
        section, key = self.holder("accelerators", "gpus")
        names = section.get(key) or ()
        return bool(names) and all(is_tpu(str(name)) for name in (names if isinstance(names, list | dict) else [names]))


def _stated_location(section: Section) -> Location:
    separate = [section.word(key) for key in ("cloud", "region", "zone")]
    parts: list[str | None] = [*(section.word("infra") or "").strip("/").split("/"), None, None]
    if len(parts) > 5 and parts[0] in CLOUD_NAMES:
        section.error("infra", "has too many parts. Write CLOUD, CLOUD/REGION or CLOUD/REGION/ZONE.")
    stated = [[each for each in pair if each not in (None, "", "*")] for pair in zip(parts, separate, strict=False)]
    if any(len(set(each)) > 1 for each in stated):
        section.error("infra", "contradicts the cloud, region or zone beside it. Keep one.")
    return Location(*(each[0] if each else None for each in stated))


def _implied_cloud(machine: str | None, region: str | None) -> str | None:
    machine, region = (machine or "").strip(), region or ""
    if re.fullmatch(r"[a-z][\w-]*\.\w+", machine) or re.fullmatch(r"[a-z]{2}(-[a-z]+)+-\d", region):
        return "aws"
    by_machine = (cloud for cloud, reader in READERS.items() if reader.is_machine(machine))
    by_region = (cloud for cloud, reader in READERS.items() if reader.is_region(region))
    return next(by_machine, None) or next(by_region, None)


def _alternatives(resources: Section) -> list[_Alternative]:
    any_of, ordered = resources.sections("any_of"), resources.sections("ordered")
    if any_of and ordered:
        resources.error("ordered", "cannot go with any_of. Keep one.")
    return [_Alternative(resources, item) for item in ordered or any_of or [resources]]


def offer(resources: Section) -> Offer:
    return Offer([each.location for each in _alternatives(resources)], ordered=not resources.get("any_of"))


def read(resources: Section, context: Context) -> None:
    alternatives = _alternatives(resources)
    cloud = context.location.cloud
    possible = [
        index
        for index, each in enumerate(alternatives)
        if each.location.cloud in ((None, cloud) if cloud else (None, *CLOUD_NAMES))
    ]
    if not possible:
        named = [each.location.cloud or "" for each in alternatives]
        refuse_cloud(*alternatives[0].source_of(*_PLACE_KEYS), named, cloud)
        return
    apart = {index: _read_apart(resources, index, context) for index in possible}
    if len(possible) > 1:
        possible.sort(
            key=lambda index: (
                # A move must not bring up a mistake that the first choice left aside.
                context.is_placed and bool(apart[index][1]),
                not alternatives[index].location.admits(context.location),
                _rank_by_sale(resources, index, context),
            )
        )
    chosen = alternatives[possible[0]]
    resources.draft.alternatives.append(apart[possible[0]][0])
    for index, other in enumerate(alternatives):
        if other is chosen:
            continue
        for key in other.item.data:
            other.item.raw(key)
        if index not in apart:
            resources.draft.note(other.item.path, "not used, because it is for another cloud.")
            continue
        alternative, problems = apart[index]
        if problems:
            resources.draft.note(other.item.path, f"not used, because of a mistake in {problems[0]}")
        else:
            resources.draft.alternatives.append(alternative)
            if other.is_tpu and not chosen.is_tpu and index < possible[0] and resources.get("ordered"):
                resources.draft.note(other.item.path, "comes after the alternatives that are no TPUs.")
    if cloud:
        _read_location(chosen, context)
    _read_size(chosen, cloud)
    _read_rest(chosen, context)


def _read_apart(resources: Section, index: int, context: Context) -> tuple[Alternative, list[Finding]]:
    """What an alternative would give if it were chosen, in a draft of its own."""
    trial = Draft(resources.draft.document)
    own = _alternatives(trial.section(resources.path, resources.data))[index]
    location = own.location
    region = location.implied_region or context.location.region
    trial.add_pool(POOL, DEFAULT_SIZE)
    _read_size(own, context.location.cloud)
    _read_rest(own, replace(context, location=replace(context.location, region=region)))
    trial.fill_sizes(merge(context.earlier, trial.data))
    origin = own.item.path if own.item is not own.outer else own.outer.at(own.holder("accelerators", "gpus")[1])
    said = trial.layer(from_command_line=False).findings
    notes = [replace(each, severity=Severity.NOTE) for each in said if each.path[: len(origin)] == origin != each.path]
    return Alternative(origin, location.implied_region, location.zone, trial.data, notes), trial.errors


def _rank_by_sale(resources: Section, index: int, context: Context) -> int:
    """0 if the cloud has a machine for an alternative once the later settings are over it, and 2 if it has none."""
    if (cloud := cloud_named(context.location.cloud)) is None:
        return 0
    trial = Draft(resources.draft.document)
    _read_size(_alternatives(trial.section(resources.path, resources.data))[index], cloud)
    settings = merge(trial.data, context.later)
    size = {key: value for key in SIZE_KEYS if (value := value_at(settings, (*_IN_POOL, key))) is not None}
    try:
        machine = machine_choice.machine_for(clouds.machines(cloud), Pool.model_validate(size))
    except (ValidationError, machine_choice.NoMachineError):
        return 2
    # A task that also lists other hardware may not be written for a TPU.
    return 2 if trial.errors else int(machine.tpu is not None)


def _read_location(chosen: _Alternative, context: Context) -> None:
    own = chosen.location
    section, key = chosen.source_of(*_PLACE_KEYS)
    section.put(key, ("cloud",), own.cloud)
    put_region(*chosen.source_of("region", "infra", "zone"), own, context.location)
    put_zone(*chosen.source_of("zone", "infra"), own, context.location)


def _read_size(chosen: _Alternative, cloud: str | None) -> None:
    section, key = chosen.holder("instance_type")
    if section.word(key) != gcp.ANY_TPU_HOST:
        section.copy(key, (*_IN_POOL, "machine"))
    section, key = chosen.holder("cpus")
    section.put(key, (*_IN_POOL, "cpus"), (section.text(key) or "").replace(" ", ""))
    section, key = chosen.holder("memory")
    section.put(key, (*_IN_POOL, "memory_gb"), values.memory_gb(section))
    section, key = chosen.holder("accelerators", "gpus")
    if section.get("accelerators") is not None and section.get("gpus") is not None:
        section.error("gpus", "is another name for accelerators. Keep one.")
    gpus = values.accelerators(section, key, cloud)
    if gpus and all(map(is_tpu, gpus)):
        section.put(key, (*_IN_POOL, "tpu"), gcp.first_sold_tpu(section, key, gpus))
    else:
        section.put(key, (*_IN_POOL, "gpus"), gpus[0] if len(gpus) == 1 else gpus)


def _read_rest(chosen: _Alternative, context: Context) -> None:
    section, key = chosen.holder("use_spot")
    section.put(key, (*_IN_POOL, "spot"), section.flag(key))
    section, key = chosen.holder("disk_size")
    section.put(key, (*_IN_POOL, "disk_gb"), values.disk_gb(section))
    section, key = chosen.holder("disk_tier")
    section.put(key, (*_IN_POOL, "disk_tier"), section.word(key))
    section, key = chosen.holder("ports")
    section.put(key, ("ports",), values.ports(section))
    gcp.read_tpu_arguments(chosen.holder("accelerator_args")[0], is_tpu=chosen.is_tpu)
    settings = merge(chosen.outer.draft.data, context.later)
    tpu, machine = (value_at(settings, (*_IN_POOL, key)) for key in ("tpu", "machine"))
    values.read(chosen.holder("autostop")[0], is_tpu=bool(tpu) or is_tpu(str(machine)))
    _read_image(chosen.holder("image_id")[0], context.location.region or chosen.location.implied_region)
    for section in (chosen.outer, chosen.item):
        section.copy_tags("labels")
        section.skip_each(_UNUSED)
    if chosen.item is not chosen.outer:
        for key in ("any_of", "ordered"):
            if chosen.item.get(key) is not None:
                chosen.item.error(key, "cannot stand inside another list of alternatives. Flatten them.")


def _read_image(section: Section, region: str | None) -> None:
    if not isinstance(section.get("image_id"), dict):
        _put_image(section, "image_id")
        return
    by_region = section.section("image_id")
    if container := by_region.text("docker"):
        by_region.put("docker", ("task", "docker", "image"), container.removeprefix("docker:"))
    if region and by_region.get(region) is not None:
        _put_image(by_region, region)
    elif region and by_region.unread():
        regions = ", ".join(by_region.unread())
        section.error("image_id", f"has no image for {region}. Add one, or pass --set region= one of {regions}.")
    for offered in filter(None, (each.region for each in section.draft.alternatives)):
        by_region.raw(offered)
    by_region.skip(by_region.unread(), "the cluster is in another region.")


def _put_image(section: Section, key: str) -> None:
    image = (section.text(key) or "").strip()
    kind, _, rest = image.partition(":")
    if kind.lower() == "docker":
        section.put(key, ("task", "docker", "image"), rest)
    elif kind.lower() == "skypilot":
        section.skip(key, "it names one of SkyPilot's own images. Nodes get Ubuntu, with a driver for their GPU.")
    else:
        section.put(key, (*_IN_POOL, "image"), image)
