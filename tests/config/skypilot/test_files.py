"""The buckets, Git workdir and registry login of a SkyPilot task."""

import json

import pytest

from lodger.planner.summary import as_settings
from support.findings import keys, notes, task_warning, task_warnings

ON_GCP = ("cloud=gcp", "region=us-central1")
ON_AZURE = ("cloud=azure", "region=westus")


@pytest.mark.parametrize(
    ("written", "source", "mode", "read_only"),
    [
        ("gs://things/a", "gs://things/a", "copy", False),
        ({"source": "s3://things"}, "s3://things", "mount", False),
        ({"name": "$NAME-2"}, "gs://things-2", "mount", False),
        ({"name": "${NAME}", "store": "$STORE", "mode": "copy"}, "r2://things", "copy", False),
        ({"name": "things", "store": "azure", "mode": "MOUNT_CACHED"}, "az://things", "mount", False),
        ({"name": "things", "store": "GCS", "config": {"mount": {"read_only": True}}}, "gs://things", "mount", True),
        ({"name": "$LATER"}, "gs://$LATER", "mount", False),
        ({"name": None}, None, "mount", False),
    ],
)
def test_a_bucket_becomes_a_mount(files, written, source, mode, read_only):
    envs = {"NAME": "things", "STORE": "r2", "ROOT": "/data", "LATER": None}
    plan = files.plan({"envs": envs, "file_mounts": {"$ROOT/a": written}}, sets=ON_GCP)
    mount = plan.spec.task.mounts["/data/a"]
    assert (mount.source, mount.mode, mount.read_only) == (source, mode, read_only)
    assert not [key for key in keys(notes(plan)) if key.startswith("file_mounts")]


def test_on_azure_a_name_is_a_container_of_the_configs_account(files):
    plan = files.plan("file_mounts: {/a: {name: things}}", "azure: {storage_account: acct}", sets=ON_AZURE)
    assert (plan.spec.task.mounts["/a"].source, plan.spec.buckets.storage_account) == ("az://things", "acct")
    assert task_warnings(plan) == []


def test_local_files_for_a_bucket_are_copied_or_warned_of(files):
    mounts = {
        "/a": {"name": "one", "source": "code", "mode": "COPY"},
        "/b": {"name": "two", "source": ["x/file", "y/"], "mode": "COPY"},
        "/c": {"name": "three", "source": "data"},
    }
    plan = files.plan({"file_mounts": mounts}, sets=ON_GCP)
    assert plan.spec.task.file_mounts == {"/a": "code", "/b/file": "x/file", "/b/y": "y/"}
    assert "gs://three" in task_warning(plan, "file_mounts./c.source").message


def test_a_signed_url_is_not_kept_and_fails_no_up(files):
    plan = files.plan("file_mounts: {/a: 'https://acct.blob.core.windows.net/c1?sig=hunter2'}", sets=ON_GCP)
    assert task_warning(plan, "file_mounts./a")
    assert "hunter2" not in json.dumps([as_settings(plan), plan.notes, plan.warnings])


def test_a_git_workdir_keeps_its_ref(files):
    task = files.plan("workdir: {url: 'https://example.com/a/b', ref: 1.10}", sets=ON_GCP).spec.task
    assert (task.workdir, task.workdir_ref) == ("https://example.com/a/b", "1.10")


@pytest.mark.parametrize(("password", "secret"), [("null", "SKYPILOT_DOCKER_PASSWORD"), ("''", None)])
def test_a_registry_login_takes_a_password_only_if_there_is_one(files, password, secret):
    login = f"SKYPILOT_DOCKER_USERNAME: me, SKYPILOT_DOCKER_PASSWORD: {password}, SKYPILOT_DOCKER_SERVER: a.example.com"
    task = files.plan(f"resources: {{image_id: 'docker:team/b:1'}}\nenvs: {{{login}}}", sets=ON_GCP).spec.task
    assert (task.docker.image, task.docker.password_secret) == ("a.example.com/team/b:1", secret)
    assert (task.secrets, task.docker.username) == (((secret,), "me") if secret else ((), None))


def test_a_task_keeps_to_its_pool_unless_the_stack_has_removed_that(files):
    assert files.plan("run: ls", sets=(*ON_GCP, "pools.head.cpus=8+")).spec.task.pools == ("main",)
    assert files.plan("run: ls", sets=(*ON_GCP, "pools={main: null, own: {}}")).spec.task.pools == ()


@pytest.mark.parametrize("volume", ["pvc", "{size: 1Gi}"])
def test_a_volume_is_a_mount_that_cannot_run_until_its_data_has_a_place(files, volume):
    task = f"run: ls\nvolumes: {{/a: {volume}}}"
    assert task_warning(files.plan(task, sets=ON_GCP), "task.mounts./a")
    for edit in ("task.mounts./a.source=gs://things", "task.mounts./a=null"):
        sets = (*ON_GCP, edit, "identity.existing=trainer@my-project.iam.gserviceaccount.com")
        assert not task_warnings(files.plan(task, sets=sets))
    assert files.problem("run: ls\nvolume_mounts: [{path: /a}]", sets=ON_GCP).path == ("volume_mounts",)


def test_a_misspelling_that_would_lose_a_bucket_is_reported(files):
    assert "'file_mounts'" in files.problem("run: ls\nfile_mount: {/a: 'gs://things'}", sets=ON_GCP).message
    plan = files.plan("envs: {RUN: a}\nfile_mounts: {/a: 'gs://things/$RUNN'}", sets=ON_GCP)
    assert "$RUNN" in task_warning(plan, "task.mounts./a").message
