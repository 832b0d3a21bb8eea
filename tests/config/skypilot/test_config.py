import pytest

from support.findings import keys, note, notes

AZURE_TASK = "name: train-7\nresources: {infra: azure/westus}"
GCP_TASK = "resources: {infra: gcp/us-west1}"


def test_azure(files):
    config = """
        azure:
          resource_group_vm: my-rg
          remote_identity: [{serve-*: other}, {train-*: trainer}, {"*": anyone}]
          use_internal_ips: true
          ssh_proxy_command: {eastus: ssh east, westus: "ssh -W %h:%p west"}
          labels: {team: ml}
          storage_account: things
        gcp: {vpc_name: corp}
        jobs: {bucket: x}
    """
    plan = files.plan(AZURE_TASK, config)
    spec = plan.spec
    assert (spec.azure.resource_group, spec.identity.existing, spec.public_ips) == ("my-rg", "trainer", "none")
    assert (spec.ssh.proxy_command, spec.tags, spec.gcp.network) == ("ssh -W %h:%p west", {"team": "ml"}, None)
    assert spec.buckets.storage_account == "things"
    assert {"gcp", "jobs", "azure.ssh_proxy_command.eastus"} <= set(keys(notes(plan)))
    assert note(plan, "gcp").where == "gcp (b.yaml:8)"


@pytest.mark.parametrize("mode", ["LOCAL_CREDENTIALS", "SERVICE_ACCOUNT", "NO_UPLOAD"])
def test_the_modes_of_remote_identity_make_no_identity(files, mode):
    config = "azure: {resource_group_vm: my-rg, remote_identity: shared}"
    plan = files.plan(config, f"{AZURE_TASK}\nconfig: {{azure: {{remote_identity: {mode}}}}}")
    assert plan.spec.identity is None
    assert note(plan, "config.azure.remote_identity")


def test_a_network_without_a_subnet_shows_what_to_add(files):
    config = "azure: {resource_group_vm: my-rg, vpc_name: corp}"
    assert files.problem(AZURE_TASK, config).message.endswith("--set azure.subnet=corp/SUBNET")
    assert files.problem(AZURE_TASK, "azure: {vpc_name: corp}").message.endswith("--set azure.subnet=GROUP/corp/SUBNET")
    assert files.problem(AZURE_TASK, config, sets=["azure.subnet=ml"]).message.endswith("--set azure.subnet=corp/ml")
    assert files.plan(AZURE_TASK, config, sets=["azure.subnet=corp/ml"]).spec.azure.subnet == "corp/ml"

    assert "--set gcp.subnet=NAME" in files.problem(GCP_TASK, "gcp: {vpc_name: host/corp}").message
    gcp = files.plan(GCP_TASK, "gcp: {vpc_name: host/corp}", sets=["gcp.subnet=ml"]).spec.gcp
    assert (gcp.network, gcp.subnet) == ("host/corp", "ml")


def test_cloud_wide_settings_reach_every_pool_whatever_the_order(files):
    config = """
        gcp:
          subnet_names: [one, two]
          specific_reservations: [projects/p/reservations/r]
          enable_gvnic: true
          placement_policy: compact
          use_internal_ips: true
          force_enable_external_ips: true
    """
    plan = files.plan(config, GCP_TASK, sets=["head=main", "pools.spare.spot=true"])
    main, spare = (pool.settings for pool in plan.pools)
    assert (main.reservation, spare.reservation) == ("projects/p/reservations/r", None)
    assert all(pool.accelerated_networking and pool.close_placement for pool in (main, spare))
    assert (plan.spec.gcp.subnet, plan.spec.public_ips) == ("one", "all")
    assert note(plan, "gcp.subnet_names")


def test_a_config_makes_no_pool(files):
    assert files.error_at("gcp: {enable_gvnic: true}", sets=["cloud=gcp", "region=us-west1"]) == "pools"


def test_a_managed_instance_group_queues_only_gpus(files):
    config = "gcp:\n  managed_instance_group:\n    run_duration: 30\n    provision_timeout: 600"
    plan = files.plan(GCP_TASK, config)
    assert not plan.queued_pools
    assert note(plan, "gcp.flex_start")
    assert note(plan, "gcp.managed_instance_group.provision_timeout")
    problem = files.problem(GCP_TASK, config, sets=["pools.main.gpus=L4"])
    assert problem.where == "gcp.flex_start.run_duration (b.yaml:3)"
    assert "30 seconds" in problem.message
    assert files.plan(GCP_TASK, config.replace("30", "3600"), sets=["pools.main.gpus=L4"]).queued_pools


def test_the_project_is_the_active_workspaces(files):
    config = "workspaces: {default: {gcp: {project_id: home}}, lab: {gcp: {project_id: lab-1}}}"
    assert files.plan(GCP_TASK, config).spec.gcp.project == "home"
    assert files.plan(GCP_TASK, config, "active_workspace: lab").spec.gcp.project == "lab-1"


def test_a_region_without_a_proxy_is_refused_unless_it_is_listed_as_null(files):
    problem = files.problem(GCP_TASK, "gcp: {ssh_proxy_command: {us-east1: ssh east}}")
    assert problem.path == ("gcp", "ssh_proxy_command")
    assert files.plan(GCP_TASK, "gcp: {ssh_proxy_command: {us-west1: null}}").spec.ssh.proxy_command is None


def test_files_merge_deeply_in_order_and_nulls_unset_nothing(files):
    first = "azure: {resource_group_vm: one, labels: {a: x, b: x}}"
    plan = files.plan(AZURE_TASK, first, "azure: {resource_group_vm: null, labels: {b: y}}", "tags: {c: z}")
    assert (plan.spec.azure.resource_group, plan.spec.tags) == ("one", {"a": "x", "b": "y", "c": "z"})


def test_docker_options_need_an_image(files):
    config = "docker: {run_options: [--ipc=host]}"
    with_image = files.plan(GCP_TASK, config, sets=["task.docker.image=ubuntu"])
    assert with_image.spec.task.docker.run_options == ("--ipc=host",)
    assert note(files.plan(GCP_TASK, config), "docker.run_options")


def test_a_task_that_loses_to_a_later_config_is_told_so(files):
    task = "resources: {infra: azure/westus, labels: {a: x, b: x}}\nconfig: {azure: {remote_identity: mine}}"
    config = "azure: {resource_group_vm: rg, remote_identity: shared, labels: {a: x, b: y}}"
    overruled = {"tags.a", "tags.b", "identity.existing"}
    assert overruled.intersection(keys(notes(files.plan(task, config)))) == {"tags.b", "identity.existing"}
    assert overruled.isdisjoint(keys(notes(files.plan(config, task))))
