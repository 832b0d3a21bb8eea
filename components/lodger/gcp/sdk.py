"""The SDK's resource classes to the type checker, and recorders of their arguments at run time.

So blueprints are checked against the locked SDK, and still import no Pulumi.
"""

from typing import TYPE_CHECKING

from lodger.plan.blueprint import recorder

if TYPE_CHECKING:
    from pulumi_gcp.compute import Firewall as Firewall
    from pulumi_gcp.compute import Instance as Instance
    from pulumi_gcp.compute import InstanceGroupManager as InstanceGroupManager
    from pulumi_gcp.compute import Network as Network
    from pulumi_gcp.compute import RegionInstanceTemplate as RegionInstanceTemplate
    from pulumi_gcp.compute import ResizeRequest as ResizeRequest
    from pulumi_gcp.compute import ResourcePolicy as ResourcePolicy
    from pulumi_gcp.compute import Router as Router
    from pulumi_gcp.compute import RouterNat as RouterNat
    from pulumi_gcp.compute import Subnetwork as Subnetwork
    from pulumi_gcp.projects import IAMMember as IAMMember
    from pulumi_gcp.serviceaccount import Account as Account
    from pulumi_gcp.storage import BucketIAMMember as BucketIAMMember
else:
    Firewall = recorder("pulumi_gcp.compute.Firewall")
    Instance = recorder("pulumi_gcp.compute.Instance")
    InstanceGroupManager = recorder("pulumi_gcp.compute.InstanceGroupManager")
    Network = recorder("pulumi_gcp.compute.Network")
    RegionInstanceTemplate = recorder("pulumi_gcp.compute.RegionInstanceTemplate")
    ResizeRequest = recorder("pulumi_gcp.compute.ResizeRequest")
    ResourcePolicy = recorder("pulumi_gcp.compute.ResourcePolicy")
    Router = recorder("pulumi_gcp.compute.Router")
    RouterNat = recorder("pulumi_gcp.compute.RouterNat")
    Subnetwork = recorder("pulumi_gcp.compute.Subnetwork")
    IAMMember = recorder("pulumi_gcp.projects.IAMMember")
    Account = recorder("pulumi_gcp.serviceaccount.Account")
    BucketIAMMember = recorder("pulumi_gcp.storage.BucketIAMMember")
