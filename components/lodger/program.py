"""The Pulumi program: the one place that reads Pulumi's config."""

import gc
from functools import partial
from pathlib import Path

import pulumi

from lodger.access.preflight import run_preflight
from lodger.cluster.resolve import resolve
from lodger.component import Cluster
from lodger.config.stack_config import CLUSTER, SECRET_REFUSAL, StackConfig
from lodger.errors import InputError, LodgerError
from lodger.plan.names import StackId

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    # The SDKs make millions of objects that all live to the end. Searching them for cycles is wasted time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        cluster = _declare()
    except LodgerError as error:
        raise pulumi.RunError(str(error)) from None
    pulumi.export("nodes", cluster.nodes)
    pulumi.export("ssh_config", cluster.ssh_config)
    pulumi.export("admin_commands", cluster.admin_commands)


def _declare() -> Cluster:
    if pulumi.runtime.config.is_config_secret(CLUSTER):
        raise InputError.at(CLUSTER, SECRET_REFUSAL)
    config = StackConfig({**pulumi.runtime.config.get_config_env(), **pulumi.runtime.config.CONFIG.get()})
    stack = StackId(pulumi.get_project(), pulumi.get_stack())
    layers, problems = config.layers(Path.cwd())
    plan = resolve(layers, stack, Path.cwd(), earlier=problems)
    # Each cloud's SDK is imported only when it is used.
    if plan.cloud == "azure":
        from lodger.azure import preflight as azure_preflight
        from lodger.azure.component import AzureCluster

        review = partial(run_preflight, partial(azure_preflight.connect, config)) if config.preflight else None
        return AzureCluster(stack.component, plan, review=review)

    from lodger.gcp import preflight as gcp_preflight
    from lodger.gcp.component import GcpCluster

    review = partial(run_preflight, partial(gcp_preflight.connect, config)) if config.preflight else None
    return GcpCluster(stack.component, plan, review=review)
