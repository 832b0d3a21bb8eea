"""The Docker commands that a run builds. `docker` is a mock that records them: no container ever starts."""

import csv
import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from jobs.loopback import SYSTEM_PATH, node, wait_for_file
from lodger.azure.access import storage as azure_registry
from lodger.model.record import TpuRecord
from lodger.node.upkeep.service import fingerprint
from support.common import need

DOCKER = r"""
printf '%s\0' "$@" >>~/docker.log; printf '\1' >>~/docker.log
case "$1 $2" in
  "image inspect") cat ~/image_id ;;
  "container inspect") cat ~/label ;;
  "run --rm") echo /home/ray ;;
  "run --detach") echo "${6#lodger=}" >~/label ;;
  "pull "*) [ -e ~/image_id ] || echo one >~/image_id ;;
  "exec --interactive") shift 3; PLACE=container exec "$@" ;;
esac
"""


def calls(server, *start):
    made = [call.split("\0")[:-1] for call in server.read("docker.log").split("\1")]
    return [call for call in made if call[: len(start)] == list(start)]


@pytest.fixture
def server(loopback):
    (server,) = loopback.cluster()
    server.program("docker", DOCKER)
    return server


@pytest.fixture
def gpu_server(loopback):
    own = [shutil.which(program, path=SYSTEM_PATH) for program in ("docker", "nvidia-container-runtime-hook")]
    if any(own) or Path("/dev/kfd").exists():
        pytest.skip("this machine's own Docker or GPU would show through")
    server = loopback.server()
    loopback.deploy(node(server, gpus=1))
    server.program("nvidia-smi", "echo GPU 0: T4")
    return server


def test_commands_run_in_the_container_with_the_files_and_the_secret(loopback, server):
    (loopback.project / "src").mkdir()
    task = {
        "docker": {"image": "ray:1", "container_name": "box", "run_options": ["--net=bridge -e 'A=$(id) b'"]},
        "workdir": "src",
        "file_mounts": {'~/a,"b"': "src"},
        "secrets": "TOKEN",
        "ray": {"initialization": "echo init ${PLACE-host}", "setup": "echo setup $PLACE"},
        "run": "echo run $PLACE ${#TOKEN}",
    }
    loopback.configure(task=task)
    result = loopback.lodger("run", "dev", TOKEN="hunter2")
    assert result.stdout == "main-0 | init host\nmain-0 | setup container\nmain-0 | run container 7\n"
    assert "hunter2" not in server.read("docker.log")
    assert calls(server, "pull") == [["pull", "ray:1"]]
    (started,) = calls(server, "run", "--detach", "--name", "box")
    assert started[-5:] == ["--net=bridge", "-e", "A=$(id) b", "ray:1", "infinity"]
    assert "--ipc=host" in started
    assert not {"--network=host", "--gpus=all", "--privileged"} & set(started)
    assert list(csv.reader(word for word in started if word.startswith("type=bind"))) == [
        ["type=bind", f"source={server.home}/{name}", f"target=/home/ray/{name}"] for name in ("sky_workdir", 'a,"b"')
    ]


def test_the_container_sees_the_data_disks_and_the_scratch_space(loopback, server):
    settings = json.dumps({"disks": [{"name": "disks.a", "path": "/a"}], "scratch": {"name": "scratch", "path": "/b"}})
    loopback.deploy(node(server, settings=settings))
    server.script_reports(fingerprint=fingerprint(settings))
    loopback.configure(task={"docker": {"image": "ray:1"}, "run": "true"})
    loopback.lodger("run", "dev")
    (started,) = calls(server, "run", "--detach")
    assert list(csv.reader(word for word in started if word.startswith("type=bind"))) == [
        ["type=bind", f"source={path}", f"target={path}"] for path in ("/a", "/b")
    ]


def test_a_container_is_kept_until_its_image_changes_and_another_ones_is_never_removed(loopback, server):
    loopback.configure(task={"docker": {"image": "ray:1", "pull": False}})
    loopback.lodger("run", "dev")
    loopback.lodger("run", "dev")
    assert [len(calls(server, verb)) for verb in ("pull", "run", "start", "rm")] == [1, 1, 1, 0]
    (server.home / "image_id").write_text("two")
    loopback.lodger("run", "dev")
    assert [len(calls(server, verb)) for verb in ("run", "rm")] == [2, 1]
    (server.home / "label").write_text("")
    assert "is not Lodger's" in loopback.lodger("run", "dev", status=1).stdout
    assert len(calls(server, "rm")) == 1


def test_a_bare_gpu_node_gets_docker_and_the_toolkit(loopback, gpu_server):
    gpu_server.program("real-docker", DOCKER)
    gpu_server.program(
        "sudo", 'echo "$*" >>~/sudo.log; case $2 in docker) exec real-docker "${@:5}" ;; tee) cat >~/list ;; esac'
    )
    loopback.configure(task={"docker": {"image": "ray:1"}, "run": "echo $PLACE"})
    assert loopback.lodger("run", "dev").stdout.endswith("main-0 | container\n")
    log = gpu_server.read("sudo.log")
    order = ["600 docker.io", "usermod -aG docker", "600 nvidia-container-toolkit", "restart docker", " pull ray:1"]
    assert sorted(order, key=log.index) == order
    assert gpu_server.read("list").endswith("/stable/deb/$(ARCH) /\n")
    (started,) = calls(gpu_server, "run")
    assert {"--gpus=all", "--network=host"} <= set(started)


def test_a_node_that_has_both_is_not_changed(loopback, gpu_server):
    gpu_server.program("docker", DOCKER)
    gpu_server.program("nvidia-container-runtime-hook", "")
    loopback.configure(task={"docker": {"image": "ray:1"}})
    loopback.lodger("run", "dev")
    assert "--gpus=all" in calls(gpu_server, "run")[0]
    # Where a login's limit on open files is low, the job's own is raised, which changes nothing that lasts.
    (gpu_server.home / "sudo.log").touch()
    assert not [line for line in gpu_server.read("sudo.log").splitlines() if not line.startswith("-n prlimit --pid=")]


def test_a_container_is_not_replaced_under_a_running_job(loopback, server):
    loopback.configure(task={"docker": {"image": "ray:1"}, "run": "touch ~/up; sleep 600"})
    job = loopback.lodger("run", "dev", "-d").stdout.strip()
    wait_for_file(server, "up")
    refused = loopback.lodger("run", "dev", "--set", "task.docker.run_options=--privileged", status=1)
    assert f"job {job} may be running in it" in refused.stdout
    assert not calls(server, "rm")


def test_a_new_container_is_told_of_each_gpu_device_and_an_old_one_is_kept(loopback, gpu_server):
    gpu_server.program("docker", DOCKER)
    gpu_server.program("nvidia-container-runtime-hook", "")
    loopback.configure(task={"docker": {"image": "ray:1"}})
    loopback.lodger("run", "dev")
    need(os.geteuid() == 0, "root")
    gpu_server.stop()
    devices = "mount -t tmpfs none /dev; for name in null nvidia0 nvidiactl; do mknod -m 666 /dev/$name c 1 3; done"
    links = "mknod /dev/urandom c 1 9; ln -s /proc/self/fd /dev/fd"
    loopback.server_prefix = ["unshare", "--mount", "sh", "-c", f'{devices}; {links}; exec "$@"', "sh"]
    gpu_server.start()
    loopback.lodger("run", "dev")
    assert not calls(gpu_server, "rm")
    (gpu_server.home / "label").unlink()
    loopback.lodger("run", "dev")
    assert {"--device=/dev/nvidia0", "--device=/dev/nvidiactl"} < set(calls(gpu_server, "run")[-1])


SIGN_IN = r"""
[[ $1 != --config ]] || { echo "$2" >~/config; shift 2; set -- "signed-in-$1" "${@:2}"; }
[[ $1 != signed-in-login ]] || { sha256sum >~/password; [[ $(<~/password) != e3b0c4* ]] || exit 1; }
"""
CURL = r"""
echo "$*" >>~/curl.log
case ${!#} in
  http://127.0.0.1:1/*/token) echo '{"expires_in": 1, "access_token": "node-token"}' ;;
  https://demo.azurecr.io/oauth2/exchange) [[ $(cat) == node-token ]] && echo '{"refresh_token":"registry-token"}' ;;
esac
"""
ON_AZURE = {"cloud": "azure", "region": "westus", "zone": None, "gcp": None}


@pytest.mark.parametrize(
    ("docker", "settings", "login", "password"),
    [
        ({"image": "us-docker.pkg.dev/demo/a/b:1"}, {}, ["oauth2accesstoken", "us-docker.pkg.dev"], "node-token"),
        ({"image": "demo.azurecr.io/b:1"}, ON_AZURE, [azure_registry.USER, "demo.azurecr.io"], "registry-token"),
        ({"image": "me/b", "username": "me", "password_secret": "PASS"}, {}, ["me", "docker.io"], "hunter2"),
    ],
)
def test_a_private_image_is_pulled_with_a_login_that_is_not_kept(loopback, server, docker, settings, login, password):
    server.program("docker", SIGN_IN + DOCKER)
    server.program("curl", CURL)
    (server.home / "image_id").write_text("one")
    hosts = "export GCE_METADATA_HOST=127.0.0.1:1 AZURE_POD_IDENTITY_AUTHORITY_HOST=http://127.0.0.1:1\n"
    (server.home / ".bashrc").write_text(hosts)
    loopback.deploy(node(server), cloud=settings.get("cloud", "gcp"))
    loopback.configure(task={"docker": docker, "run": "echo ${PASS-unseen}"}, identity={}, **settings)
    assert loopback.lodger("run", "dev", PASS="hunter2").stdout == "main-0 | unseen\n"
    assert calls(server, "signed-in-login") == [
        ["signed-in-login", "--username", login[0], "--password-stdin", login[1]]
    ]
    assert server.read("password").split()[0] == hashlib.sha256(password.encode()).hexdigest()
    assert (calls(server, "signed-in-pull"), calls(server, "pull")) == ([["signed-in-pull", docker["image"]]], [])
    config = Path(server.read("config").strip())
    assert (config.parent, config.exists()) == (Path("/dev/shm"), False)
    assert not [file for file in server.home.rglob("*") if file.is_file() and password.encode() in file.read_bytes()]


def test_an_image_that_the_identity_cannot_open_is_tried_without_it(loopback, server):
    server.program("docker", SIGN_IN + DOCKER)
    server.program("curl", "exit 22")
    loopback.configure(task={"docker": {"image": "gcr.io/demo/b"}}, identity={})
    assert "Trying without it" in loopback.lodger("run", "dev").stdout
    assert calls(server, "pull") == [["pull", "gcr.io/demo/b"]]


def test_a_container_on_a_tpu_is_privileged(loopback):
    (server,) = loopback.cluster(tpu=TpuRecord(chips=1))
    server.program("docker", DOCKER)
    loopback.configure(task={"docker": {"image": "jax:1"}, "run": "true"})
    loopback.lodger("run", "dev")
    (started,) = calls(server, "run", "--detach")
    assert "--privileged" in started
