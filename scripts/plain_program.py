"""The benchmark's baseline: the resources of a default cluster, declared the ordinary way."""

import pulumi

config = pulumi.Config("plain")
COUNT, KEY = config.require_int("count"), config.require("key")
ALLOWED = ["203.0.113.0/24"]
# The sandbox's mock clouds serve only what is under this type, and both programs must meet the same ones.
OPTS = pulumi.ResourceOptions(parent=pulumi.ComponentResource(config.require("parent_type"), "plain"))


def azure() -> None:
    from pulumi_azure_native import compute, network, resources

    group = resources.ResourceGroup("group", resource_group_name="bench", location="westus", opts=OPTS)
    rules = network.NetworkSecurityGroup(
        "nsg",
        resource_group_name=group.name,
        location="westus",
        security_rules=[
            {
                "name": "ssh",
                "priority": 1000,
                "direction": "Inbound",
                "access": "Allow",
                "protocol": "Tcp",
                "source_address_prefixes": ALLOWED,
                "source_port_range": "*",
                "destination_address_prefix": "*",
                "destination_port_ranges": ["22"],
            }
        ],
        opts=OPTS,
    )
    vnet = network.VirtualNetwork(
        "vnet",
        resource_group_name=group.name,
        location="westus",
        address_space={"address_prefixes": ["10.0.0.0/16"]},
        subnets=[{"name": "nodes", "address_prefix": "10.0.0.0/20", "network_security_group": {"id": rules.id}}],
        opts=OPTS,
    )
    subnet = pulumi.Output.concat(vnet.id, "/subnets/nodes")
    addresses = []
    for index in range(COUNT):
        name = f"node-{index}"
        address = network.PublicIPAddress(
            name,
            resource_group_name=group.name,
            location="westus",
            sku={"name": "Standard"},
            public_ip_allocation_method="Static",
            opts=OPTS,
        )
        nic = network.NetworkInterface(
            name,
            resource_group_name=group.name,
            location="westus",
            enable_accelerated_networking=True,
            ip_configurations=[{"name": "primary", "subnet": {"id": subnet}, "public_ip_address": {"id": address.id}}],
            opts=OPTS,
        )
        compute.VirtualMachine(
            name,
            resource_group_name=group.name,
            location="westus",
            hardware_profile={"vm_size": "Standard_D8s_v5"},
            network_profile={"network_interfaces": [{"id": nic.id, "primary": True}]},
            os_profile={
                "computer_name": name,
                "admin_username": "ubuntu",
                "linux_configuration": {
                    "disable_password_authentication": True,
                    "ssh": {"public_keys": [{"path": "/home/ubuntu/.ssh/authorized_keys", "key_data": KEY}]},
                },
            },
            storage_profile={
                "image_reference": {
                    "publisher": "Canonical",
                    "offer": "ubuntu-24_04-lts",
                    "sku": "server",
                    "version": "latest",
                },
                "os_disk": {
                    "create_option": "FromImage",
                    "delete_option": "Delete",
                    "disk_size_gb": 256,
                    "managed_disk": {"storage_account_type": "Premium_LRS"},
                },
            },
            opts=OPTS,
        )
        addresses.append(address.ip_address)
    pulumi.export("addresses", addresses)


def gcp() -> None:
    from pulumi_gcp import compute

    network = compute.Network("net", auto_create_subnetworks=False, opts=OPTS)
    subnet = compute.Subnetwork(
        "subnet", region="us-central1", network=network.id, ip_cidr_range="10.0.0.0/20", opts=OPTS
    )
    compute.Firewall("internal", network=network.id, allows=[{"protocol": "all"}], source_tags=["node"], opts=OPTS)
    compute.Firewall(
        "ssh", network=network.id, allows=[{"protocol": "tcp", "ports": ["22"]}], source_ranges=ALLOWED, opts=OPTS
    )
    instances = [
        compute.Instance(
            f"node-{index}",
            zone="us-central1-a",
            machine_type="n2-standard-8",
            boot_disk={
                "auto_delete": True,
                "initialize_params": {
                    "image": "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64",
                    "size": 256,
                    "type": "pd-balanced",
                },
            },
            network_interfaces=[{"subnetwork": subnet.id, "access_configs": [{}]}],
            tags=["node"],
            metadata={"ssh-keys": f"ubuntu:{KEY}"},
            scheduling={"provisioning_model": "STANDARD", "automatic_restart": True, "on_host_maintenance": "MIGRATE"},
            allow_stopping_for_update=True,
            opts=OPTS,
        )
        for index in range(COUNT)
    ]
    pulumi.export("interfaces", [instance.network_interfaces for instance in instances])


if config.require("cloud") == "azure":
    azure()
else:
    gcp()
