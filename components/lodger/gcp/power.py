"""Stops, starts and looks at VMs with `gcloud`. Each call names its project, so gcloud's default is unused."""

from collections.abc import Sequence

from lodger.plan.record import ClusterRecord, NodeRecord
from lodger.plan.survey import RUNNING, STOPPED, Vm
from lodger.system.programs import call, call_for_json

PROGRAM = "gcloud"

_INSTANCES = (PROGRAM, "compute", "instances")
_GROUPS = (PROGRAM, "compute", "instance-groups", "managed")
_POWER = {"RUNNING": RUNNING, "TERMINATED": STOPPED}
#: Otherwise a list that fails is a warning and an empty answer, as if every VM were gone.
_FAIL_ALOUD = {"CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR": "false"}


def look(record: ClusterRecord) -> dict[str, Vm]:
    """Every VM in the cluster's zone, by name."""
    command = [*_INSTANCES, "list", f"--project={record.project}", f"--zones={record.zone}", "--format=json"]
    vms = {}
    for instance in call_for_json(command, variables=_FAIL_ALOUD):
        card = (instance.get("networkInterfaces") or [{}])[0]
        public_ip = (card.get("accessConfigs") or [{}])[0].get("natIP")
        power = _POWER.get(instance["status"], instance["status"].lower())
        vms[instance["name"]] = Vm(power, card.get("networkIP"), public_ip or None, str(instance["id"]))
    return vms


def stop(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    for local_ssd in (True, False):
        if names := [node.name for node in nodes if node.local_ssd == local_ssd]:
            discard = ["--discard-local-ssd=true"] if local_ssd else []
            call([*_INSTANCES, "stop", *names, *_place(record), *discard, "--quiet"])


def start(record: ClusterRecord, nodes: Sequence[NodeRecord]) -> None:
    call([*_INSTANCES, "start", *(node.name for node in nodes), *_place(record), "--quiet"])


def group_members(record: ClusterRecord, group: str) -> list[str]:
    members = call_for_json([*_GROUPS, "list-instances", group, *_place(record), "--format=json"])
    return sorted(member.get("name") or member["instance"].rpartition("/")[2] for member in members)


def request_state(record: ClusterRecord, group: str) -> str:
    """The state of the group's resize request, like ACCEPTED or SUCCEEDED."""
    command = [*_GROUPS, "resize-requests", "describe", group, f"--resize-request={group}"]
    return str(call_for_json([*command, *_place(record), "--format=json"])["state"])


def _place(record: ClusterRecord) -> list[str]:
    return [f"--project={record.project}", f"--zone={record.zone}"]
