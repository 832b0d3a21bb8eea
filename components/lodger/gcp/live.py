"""Stops, starts and looks at VMs with `gcloud`. Each call names its project, so gcloud's default is unused."""

from collections.abc import Sequence

from lodger.errors import LodgerError
from lodger.gcp.boot import SETTINGS_SOURCE as SETTINGS_SOURCE
from lodger.gcp.leftovers import NO_PARTIAL_ERRORS
from lodger.gcp.leftovers import kept_disk as kept_disk
from lodger.gcp.leftovers import leftovers as leftovers
from lodger.gcp.leftovers import remove_empty_groups as remove_empty_groups
from lodger.gcp.leftovers import search as search
from lodger.gcp.live_groups import group_members, place_flags, survey_group
from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.plan.survey import RUNNING, STOPPED, Survey, Vm
from lodger.system.programs import call, call_for_json

PROGRAM = "gcloud"
#: Signs in both gcloud and the provider.
SIGN_IN = "gcloud auth login --update-adc"
KEEPS_ADDRESSES = False
ERASED_DEVICES: Sequence[str] = ("/dev/disk/by-id/google-local-*",)

_INSTANCES = (PROGRAM, "compute", "instances")
_POWER = {"RUNNING": RUNNING, "TERMINATED": STOPPED}


def list_vms(record: ClusterRecord) -> dict[str, Vm]:
    """Every VM in the cluster's zone, by name."""
    command = [*_INSTANCES, "list", f"--project={record.project}", f"--zones={record.zone}", "--format=json"]
    vms = {}
    for instance in call_for_json(command, variables=NO_PARTIAL_ERRORS):
        card = (instance.get("networkInterfaces") or [{}])[0]
        public_ip = (card.get("accessConfigs") or [{}])[0].get("natIP")
        power = _POWER.get(instance["status"], instance["status"].lower())
        vms[instance["name"]] = Vm(power, card.get("networkIP"), public_ip or None, str(instance["id"]))
    return vms


def stop(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    failures = []
    for local_ssd in (True, False):
        if names := [node.name for node in nodes if node.local_ssd == local_ssd]:
            discard = ["--discard-local-ssd=true"] if local_ssd else []
            try:
                call([*_INSTANCES, "stop", *names, *place_flags(record), *discard, "--quiet"])
            except LodgerError as error:  # The other nodes must not go on billing.
                failures.append(str(error))
    if failures:
        raise LodgerError("\n".join(failures))


def start(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    call([*_INSTANCES, "start", *(node.name for node in nodes), *place_flags(record), "--quiet"])


def tunnel(record: ClusterRecord, node: NodeRecord) -> list[str] | None:
    command = [PROGRAM, "compute", "start-iap-tunnel", node.name, "22", "--listen-on-stdin"]
    return [*command, *place_flags(record), "--verbosity=warning"] if record.iap else None


def survey(record: ClusterRecord) -> Survey:
    # Groups are read before VMs, so that a member is never missed for being newer than the list.
    members = {pool.pool: group_members(record, pool.group) for pool in record.queued_pools}
    vms = list_vms(record)
    granted, requests = [], {}
    for pool in record.queued_pools:
        nodes, request = survey_group(record, pool, members[pool.pool], vms)
        granted += nodes
        if request:
            requests[pool.pool] = request
    return Survey.of(record, vms, granted, requests)
