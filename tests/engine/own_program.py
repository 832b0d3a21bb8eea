"""Someone's own Pulumi program: explicit providers, and ids that are Outputs of their own resources."""

import pulumi
import pulumi_azure_native as azure
import pulumi_gcp as gcp

from lodger import AzureCluster, ClusterSpec, GcpCluster

ssh = {"public_key": pulumi.Config("own").require("key"), "allow_from": ["192.0.2.0/24"]}

theirs = pulumi.ResourceOptions(providers=[azure.Provider("theirs", subscription_id="their-subscription")])
on_azure = pulumi.ResourceOptions(provider=theirs.providers[0])
group = azure.resources.ResourceGroup("group", location="westus", opts=on_azure)
place = {"resource_group_name": group.name, "location": "westus", "opts": on_azure}
network = azure.network.VirtualNetwork("net", subnets=[{"name": "ml", "address_prefix": "10.0.0.0/24"}], **place)
identity = azure.managedidentity.UserAssignedIdentity("identity", **place)
first = AzureCluster(
    "first",
    {
        "region": "westus",
        "ssh": ssh,
        "azure": {"resource_group": group.name, "subnet": network.subnets[0].id},
        "identity": {"existing": identity.id, "grants": [{"role": "Reader", "scope": group.id}]},
        "pools": {"main": {}},
    },
    theirs,
)

on_gcp = pulumi.ResourceOptions(provider=gcp.Provider("theirs", project="their-project"))
vpc = gcp.compute.Network("vpc", auto_create_subnetworks=False, opts=on_gcp)
subnet = gcp.compute.Subnetwork("subnet", region="us-east1", network=vpc.id, ip_cidr_range="10.0.0.0/24", opts=on_gcp)
second = GcpCluster(
    "second",
    ClusterSpec(region="us-east1", ssh=ssh, gcp={"subnet": subnet.self_link}, identity={}, pools={"main": {}}),
    on_gcp,
)

pulumi.export("nodes", [first.nodes, second.nodes])
pulumi.export("admin_commands", [first.admin_commands, second.admin_commands])
