"""The parts of a cluster's record that are the same on both clouds."""

from typing import Any

from lodger.catalog.machine import Machine
from lodger.plan.model import Node, Plan
from lodger.plan.record import ClusterRecord, DiskRecord, NodeRecord, TpuRecord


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
