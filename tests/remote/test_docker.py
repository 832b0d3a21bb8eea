"""The Docker commands that a run builds. `docker` is a stand-in that records them: no container ever starts."""

import csv
import shutil
from pathlib import Path

import pytest

from remote.bench import SYSTEM_PATH, node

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
def server(bench):
    (server,) = bench.cluster()
    server.program("docker", DOCKER)
    return server


@pytest.fixture
def gpu_server(bench):
    own = [shutil.which(program, path=SYSTEM_PATH) for program in ("docker", "nvidia-container-runtime-hook")]
    if any(own) or Path("/dev/kfd").exists():
        pytest.skip("this machine's own Docker or GPU would show through")
    server = bench.server()
    bench.deploy(node(server, gpus=1))
    server.program("nvidia-smi", "echo GPU 0: T4")
    return server


def test_commands_run_in_the_container_with_the_files_and_the_secret(bench, server):
    (bench.project / "src").mkdir()
    task = {
        "docker": {"image": "ray:1", "container_name": "box", "run_options": ["--net=bridge -e 'A=$(id) b'"]},
        "workdir": "src",
        "file_mounts": {'~/a,"b"': "src"},
        "secrets": "TOKEN",
        "ray": {"initialization": "echo init ${PLACE-host}", "setup": "echo setup $PLACE"},
        "run": "echo run $PLACE ${#TOKEN}",
    }
    bench.configure(task=task)
    result = bench.lodger("run", "dev", TOKEN="hunter2")
    assert result.stdout == "main-0 | init host\nmain-0 | setup container\nmain-0 | run container 7\n"
    assert "hunter2" not in server.read("docker.log")
    assert calls(server, "pull") == [["pull", "ray:1"]]
    (started,) = calls(server, "run", "--detach", "--name", "box")
    assert started[-5:] == ["--net=bridge", "-e", "A=$(id) b", "ray:1", "infinity"]
    assert "--ipc=host" in started
    assert not {"--network=host", "--gpus=all"} & set(started)
    assert list(csv.reader(word for word in started if word.startswith("type=bind"))) == [
        ["type=bind", f"source={server.home}/{name}", f"target=/home/ray/{name}"] for name in ("sky_workdir", 'a,"b"')
    ]


def test_a_container_is_kept_until_its_image_changes_and_another_ones_is_never_removed(bench, server):
    bench.configure(task={"docker": {"image": "ray:1", "pull": False}})
    bench.lodger("run", "dev")
    bench.lodger("run", "dev")
    assert [len(calls(server, verb)) for verb in ("pull", "run", "start", "rm")] == [1, 1, 1, 0]
    (server.home / "image_id").write_text("two")
    bench.lodger("run", "dev")
    assert [len(calls(server, verb)) for verb in ("run", "rm")] == [2, 1]
    (server.home / "label").write_text("")
    assert "is not Lodger's" in bench.lodger("run", "dev", status=1).stdout
    assert len(calls(server, "rm")) == 1


def test_a_bare_gpu_node_gets_docker_and_the_toolkit(bench, gpu_server):
    gpu_server.program("real-docker", DOCKER)
    gpu_server.program(
        "sudo", 'echo "$*" >>~/sudo.log; case $2 in docker) exec real-docker "${@:5}" ;; tee) cat >~/list ;; esac'
    )
    bench.configure(task={"docker": {"image": "ray:1"}, "run": "echo $PLACE"})
    assert bench.lodger("run", "dev").stdout.endswith("main-0 | container\n")
    log = gpu_server.read("sudo.log")
    order = ["600 docker.io", "usermod -aG docker", "600 nvidia-container-toolkit", "restart docker", " pull ray:1"]
    assert sorted(order, key=log.index) == order
    assert gpu_server.read("list").endswith("/stable/deb/$(ARCH) /\n")
    (started,) = calls(gpu_server, "run")
    assert {"--gpus=all", "--network=host"} <= set(started)


def test_a_node_that_has_both_is_not_changed(bench, gpu_server):
    gpu_server.program("docker", DOCKER)
    gpu_server.program("nvidia-container-runtime-hook", "")
    bench.configure(task={"docker": {"image": "ray:1"}})
    bench.lodger("run", "dev")
    assert "--gpus=all" in calls(gpu_server, "run")[0]
    assert not (gpu_server.home / "sudo.log").exists()
