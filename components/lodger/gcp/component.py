"""The `GcpCluster` component."""

from collections.abc import Callable, Mapping

import pulumi
from pulumi_gcp import organizations

from lodger.component import Cluster, ClusterArgs, plan_for
from lodger.gcp.blueprint import build
from lodger.plan.blueprint import Blueprint
from lodger.plan.record import COMPONENT_TYPES
from lodger.spec.layers import Layer, value_at
from lodger.spec.models import ClusterSpec


class GcpCluster(Cluster):
    """A cluster on GCP. Without `gcp.project` it goes into the provider's project.

    `review` sees the blueprint before anything is declared, and may raise to stop the run.
    """

    def __init__(
        self,
        name: str,
        args: ClusterArgs,
        opts: pulumi.ResourceOptions | None = None,
        *,
        review: Callable[[Blueprint], None] | None = None,
    ) -> None:
        super().__init__(COMPONENT_TYPES["gcp"], name, None, opts)
        defaults = [] if _names_project(args) else [Layer("the provider", {"gcp": {"project": self._project()}})]
        blueprint = build(plan_for("gcp", name, args, *defaults))
        if review:
            review(blueprint)
        self._declare(name, blueprint)

    def _project(self) -> pulumi.Input[str]:
        if self.get_provider("gcp::") is None and (configured := pulumi.Config("gcp").get("project")):
            return configured
        return organizations.get_client_config_output(opts=pulumi.InvokeOptions(parent=self)).project


def _names_project(args: ClusterArgs) -> bool:
    if isinstance(args, Mapping):
        return value_at(args, ("gcp", "project")) is not None
    return (args if isinstance(args, ClusterSpec) else args.spec).gcp.project is not None
