"""What defines Lodger, told with the mocks that it ships. `tests/engine/` shows the same over whole lifecycles."""

import socket
from ipaddress import IPv4Address

import pulumi
import pytest
from pulumi_azure_native import compute, storage
from pulumi_gcp import Provider, kms
from pulumi_gcp import compute as gce
from pulumi_gcp import storage as gcs

import lodger
from lodger import AzureCluster, ClusterSpec, Disk, GcpCluster, Pool, Ssh
from lodger.config.target import Target
from lodger.program.component import _drop_old_type_aliases
from lodger.settings.layers import merge, merge_layers
from lodger.settings.values import Settings
from lodger.testing import Mocks
from support.common import AZURE, GCP, KEY, shared

IN_GROUP = merge(AZURE, {"azure": {"resource_group": "my-rg"}})
BOTH = pytest.mark.parametrize(
    ("component", "args"), [(AzureCluster, IN_GROUP), (GcpCluster, GCP)], ids=["azure", "gcp"]
)


@pytest.fixture(autouse=True)
def _no_cli_and_no_network(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"A test looked up {host}."))


def test_an_existing_group_is_read_with_get():
    mocks = Mocks()
    mocks.run(lambda: AzureCluster("train", IN_GROUP))
    assert [(each.kind, each.id.rpartition("/")[2]) for each in mocks.read] == [("ResourceGroup", "my-rg")]
    assert mocks.of_kind("ResourceGroup") == []
    assert mocks.calls[0].arguments == {"resourceGroupName": "my-rg"}


def test_a_missing_group_is_made():
    mocks = Mocks(missing_groups=["My-RG"])
    mocks.run(lambda: AzureCluster("train", IN_GROUP))
    assert [group.inputs["resourceGroupName"] for group in mocks.of_kind("ResourceGroup")] == ["my-rg"]
    assert mocks.read == []


def test_a_forbidden_group_stops_the_run_before_anything_is_declared():
    mocks = Mocks(forbidden_groups="my-rg")
    with pytest.raises(pulumi.RunError, match="does not exist, or you hold no role on it"):
        mocks.run(lambda: AzureCluster("train", IN_GROUP))
    assert mocks.declared == []


@pytest.mark.parametrize("assign_roles", [False, True])
def test_a_contributor_gets_no_role_assignment_unless_asked(assign_roles):
    mocks, identity = Mocks(), {"grants": [{"role": "Reader"}], "assign_roles": assign_roles}
    lines = mocks.run(lambda: AzureCluster("train", {**IN_GROUP, "identity": identity}).grant_commands)
    assert (len(mocks.of_kind("RoleAssignment")), len(lines)) == ((1, 0) if assign_roles else (0, 1))


def test_a_login_survives_an_override(tmp_path):
    # Its node types set the size and image in the very map that holds the login.
    ray_file = shared("corpus", "ray", "marosset__azure__example-full.yaml")
    layers = Target(None, [str(ray_file)], [f"ssh.public_key={KEY}"]).load(tmp_path).layers
    mocks = Mocks()
    mocks.run(lambda: AzureCluster("train", merge_layers(layers)))
    logins = [vm.inputs["osProfile"] for vm in mocks.of_kind("VirtualMachine")]
    assert {each["adminUsername"] for each in logins} == {"ubuntu"}
    assert {each["linuxConfiguration"]["ssh"]["publicKeys"][0]["keyData"] for each in logins} == {KEY}


def test_only_accelerator_pools_get_a_managed_instance_group():
    mocks = Mocks()
    args = merge(GCP, {"head": "main", "pools": {"gpu": {"gpus": "L4"}}, "gcp": {"flex_start": {}}})
    mocks.run(lambda: GcpCluster("train", args))
    assert [each.name for each in mocks.of_kind("Instance")] == ["train-main-0"]
    [group] = mocks.of_kind("InstanceGroupManager")
    assert group.name.startswith("train-gpu-")


@BOTH
def test_nodes_have_addresses_and_the_ids_are_those_of_the_resources(component, args):
    def program():
        pools = {"main": {"count": 2, "disks": {"data": {"gb": 64, "path": "/data"}}}}
        cluster = component("train", {**args, "pools": pools, "identity": {}}, preflight=True)
        return {key: getattr(cluster, key) for key in ("nodes", "vm_ids", "disk_ids", "subnet_id", "identity_id")}

    mocks = Mocks()
    found, ids = mocks.run(program), {each.name: each.id for each in mocks.declared}
    addresses = {IPv4Address(node[key]) for node in found["nodes"] for key in ("private_ip", "public_ip")}
    assert len(addresses) == 4
    assert found["vm_ids"] == {node: ids[f"train-{node}"] for node in ("main-0", "main-1")}
    assert found["disk_ids"] == {node: {"data": ids[f"train-{node}-data-data"]} for node in found["vm_ids"]}
    assert [found["identity_id"]] == [each.id for each in mocks.declared if each.kind.endswith(("Identity", "Account"))]
    users = [each for each in mocks.declared if each.kind in ("NetworkInterface", "Instance")]
    assert [repr(found["subnet_id"]) in repr(each.inputs) for each in users] == [True, True]


@BOTH
def test_a_cluster_without_an_identity_has_no_principal(component, args):
    def program():
        cluster = component("train", args)
        return [cluster.identity_id, cluster.principal]

    assert Mocks().run(program) == [None, None]


def test_the_principal_of_an_existing_identity_is_looked_up_only_when_it_is_used():
    args = {**IN_GROUP, "identity": {"existing": "theirs"}}
    unused, used = Mocks(), Mocks()
    unused.run(lambda: AzureCluster("train", args).identity_id)
    assert len(used.run(lambda: AzureCluster("train", args).principal)) == 36
    assert used.calls[len(unused.calls) :] == [call for call in used.calls if "Identity" in call.function] != []


def test_other_types_pass_with_the_outputs_that_their_sdk_promises():
    def program():
        theirs = pulumi.ResourceOptions(provider=Provider("theirs", project="their-project"))
        cluster = GcpCluster("train", merge(GCP, {"identity": {}, "gcp": None}), theirs)
        bucket = gcs.Bucket("data", name="data", location=pulumi.Output.secret("US"), opts=theirs)
        member = gcs.BucketIAMMember("reads", bucket=bucket.name, role="viewer", member=cluster.principal, opts=theirs)
        account = storage.StorageAccount(
            "data", resource_group_name="rg", kind="StorageV2", sku={"name": "Premium_LRS"}
        )
        keys = storage.list_storage_account_keys_output(account_name=account.name, resource_group_name="rg")
        secrecy = pulumi.Output.from_input(bucket.location.is_secret())
        return [member.member, account.id, account.primary_endpoints.blob, keys.keys[0].value, secrecy]

    member, id_, *placeholders, is_secret = Mocks().run(program)
    assert member.startswith("serviceAccount:")
    assert member.endswith("@their-project.iam.gserviceaccount.com")
    assert "/resourceGroups/rg/providers/Microsoft.Storage/storageAccounts/data" in id_
    assert (placeholders, is_secret) == (["sandbox-blob", "sandbox-value"], True)


def test_the_ids_of_a_programs_own_keys_and_images_serve_as_arguments():
    def program():
        ring = kms.KeyRing("ring", name="ring", location="us-central1")
        key, image = kms.CryptoKey("key", name="key", key_ring=ring.id), gce.Image("golden", name="golden")
        GcpCluster("train", merge(GCP, {"gcp": {"kms_key": key.id}, "pools": {"main": {"image": image.id}}}))
        names = {"resource_group_name": "rg", "gallery_name": "ours", "gallery_image_name": "ml"}
        version = compute.GalleryImageVersion(
            "version", gallery_image_version_name="1.0.0", storage_profile={}, **names
        )
        container = storage.BlobContainer("data", container_name="data", account_name="ours", resource_group_name="rg")
        return [version.id, container.id]

    mocks = Mocks()
    version, container = mocks.run(program)
    disk = mocks.of_kind("Instance")[0].inputs["bootDisk"]
    assert disk["kmsKeySelfLink"] == "projects/sandbox-project/locations/us-central1/keyRings/ring/cryptoKeys/key"
    assert disk["initializeParams"]["image"] == "projects/sandbox-project/global/images/golden"
    assert version.endswith("/rg/providers/Microsoft.Compute/galleries/ours/images/ml/versions/1.0.0")
    assert container.endswith(
        "/rg/providers/Microsoft.Storage/storageAccounts/ours/blobServices/default/containers/data"
    )


@BOTH
def test_an_image_that_is_an_output_is_never_turned_into_text(component, args, monkeypatch):
    monkeypatch.setenv("PULUMI_ERROR_OUTPUT_STRING", "true")
    image = {
        AzureCluster: "/subscriptions/s/resourceGroups/rg/providers/Microsoft.Compute/images/golden",
        GcpCluster: "projects/ours/global/images/golden",
    }[component]
    mocks = Mocks()
    mocks.run(lambda: component("train", merge(args, {"pools": {"main": {"image": pulumi.Output.from_input(image)}}})))
    assert image in repr([each.inputs for each in mocks.declared])


def test_a_task_in_the_arguments_gets_a_note(caplog):
    caplog.set_level("INFO")
    Mocks().run(lambda: GcpCluster("train", merge(GCP, {"pools": {"main": {"task": {"run": "true"}}}})))
    assert "task (args of train): has no effect" in caplog.text


def test_every_settings_class_is_exported_and_serves_as_arguments():
    assert {each.__name__ for each in Settings.__subclasses__()} <= set(lodger.__all__)
    assert all(getattr(lodger, name).__name__ == name for name in lodger.__all__)
    pool = Pool(cpus=4, disks={"data": Disk(gb=64, path="/data")})
    mocks = Mocks()
    mocks.run(lambda: AzureCluster("train", ClusterSpec(region="eastus", ssh=Ssh(public_key=KEY), pools={"a": pool})))
    assert [disk.inputs["diskSizeGB"] for disk in mocks.of_kind("Disk")] == [64]


def test_the_commands_for_an_administrator_hold_no_revoke():
    def program():
        cluster = AzureCluster("train", {**IN_GROUP, "identity": {"grants": [{"role": "Reader"}]}})
        return cluster.admin_commands, cluster.revoke_commands

    grants, revokes = Mocks().run(program)
    assert [[line.split()[3] for line in lines] for lines in (grants, revokes)] == [["create"], ["delete"]]


def test_review_sees_the_options_and_can_stop_the_run():
    def review(blueprint):
        by_kind = {each.kind: each for each in blueprint.declarations}
        group, vm = by_kind["ResourceGroup"], by_kind["VirtualMachine"]
        assert (group.is_read, group.retain_on_delete, group.import_) == (True, False, None)
        assert group.call.existing_id.endswith("/my-rg")
        assert (vm.depends_on, vm.delete_before_replace, vm.ignore_changes) == ([group], True, ["osProfile"])
        assert vm.replace_on_changes
        raise pulumi.RunError(f"refused {vm.inputs['hardware_profile']['vm_size']}")

    mocks = Mocks()
    with pytest.raises(pulumi.RunError, match="refused Standard_D2as_v5"):
        mocks.run(lambda: AzureCluster("train", IN_GROUP, review=review))
    assert mocks.declared == []


def test_arguments_that_are_no_map_get_a_clear_error():
    with pytest.raises(pulumi.RunError, match="args of train: must be a dict"):
        Mocks().run(lambda: GcpCluster("train", None))


def test_only_the_sdks_own_aliases_are_dropped():
    renamed = pulumi.Alias(name="old-name")
    options = pulumi.ResourceOptions(
        aliases=[pulumi.Alias(type_="azure-native:compute/v1:VirtualMachine"), renamed, "urn"]
    )
    result = _drop_old_type_aliases(pulumi.ResourceTransformationArgs(None, "type", "name", {}, options))
    assert result.opts.aliases == [renamed, "urn"]
