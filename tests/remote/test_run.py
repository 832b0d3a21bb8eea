"""`lodger run` against real SSH servers."""

import os
import signal

import pytest

from remote.bench import USER, finish, node, process_files, until

SECRET = "hunter2 $(id) it's"
TRICKY = "a 'b' \"c\" $HOME `id` !! \\n %s\n é"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def wait_for_file(server, name):
    until((server.home / name).exists, f"{name} appears")


@pytest.mark.parametrize("through_jump_host", [False, True])
def test_three_nodes_see_their_ranks_files_and_secret(bench, through_jump_host):
    servers = [bench.server() for _ in range(3)]
    gate = bench.server() if through_jump_host else None
    bench.deploy(
        node(servers[0], "main"),
        node(servers[1], "gpu", 0, gpus=2),
        node(servers[2], "gpu", 1, gpus=2),
        jump_host=gate and f"{USER}@{gate.address}:{bench.port}",
    )
    for server in servers[1:]:
        server.program("nvidia-smi", "echo GPU 0: T4; echo GPU 1: T4")
    write(bench.project, {"src/train.py": "code", "data.txt": "data"})
    report = '"$SKYPILOT_NODE_RANK/$SKYPILOT_NUM_NODES" "$SKYPILOT_NUM_GPUS_PER_NODE" "$SKYPILOT_NODE_IPS"'
    task = {
        "workdir": "src",
        "file_mounts": {"~/in/data": "data.txt"},
        "envs": {"TEXT": TRICKY, "ROLE": "lead"},
        "secrets": ["TOKEN"],
        "setup": "cat train.py ~/in/data >built",
        "run": f'printf "%s|" {report} "$(cat built)" "$TEXT" "$ROLE" "$TOKEN" >~/seen\n'
        'printf "rank $SKYPILOT_NODE_RANK"',
    }
    bench.configure(task=task, head="main", pools={"gpu": {"task": {"envs": {"ROLE": "work"}}}})
    result = bench.lodger("run", "dev", TOKEN=SECRET)
    addresses = "\n".join(server.address for server in servers)
    for rank, (server, gpus, role) in enumerate(zip(servers, (0, 2, 2), ("lead", "work", "work"), strict=True)):
        assert server.read("seen") == f"{rank}/3|{gpus}|{addresses}|codedata|{TRICKY}|{role}|{SECRET}|"
        assert gate is None or gate.forwarded_to(server)
    assert sorted(result.stdout.splitlines()) == ["gpu-0  | rank 1", "gpu-1  | rank 2", "main-0 | rank 0"]


def test_a_skypilot_file_runs_as_it_is(bench):
    bench.cluster(2)
    task = "num_nodes: 2\nenvs: {EPOCHS: 3, DATA: null}\nsecrets: {TOKEN: null}\nrun: echo $EPOCHS $DATA $TOKEN\n"
    write(bench.project, {"task.yaml": task})
    result = bench.lodger("run", "dev", "--from", "task.yaml", DATA="mnist", TOKEN=SECRET)
    assert sorted(result.stdout.splitlines()) == ["main-0 | 3 mnist ***", "main-1 | 3 mnist ***"]


def test_a_secret_is_in_no_process_list_log_or_file(bench):
    (server,) = bench.cluster()
    run = 'echo "token $TOKEN"; set -x; : "$TOKEN"; set +x; touch ~/up; until [ -e ~/go ]; do sleep 0.05; done'
    bench.configure(task={"secrets": ["TOKEN"], "run": run})
    process = bench.spawn_lodger("run", "dev", TOKEN=SECRET, TMPDIR=str(bench.folder))
    wait_for_file(server, "up")
    assert server.processes()
    assert not [command for command in process_files("cmdline").values() if b"hunter2" in command]
    assert not [file for file in bench.folder.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]
    (server.home / "go").touch()
    result = finish(process)
    assert "main-0 | token ***" in result.stdout
    assert "hunter2" not in result.stdout + result.stderr


def test_one_failing_node_fails_the_run_and_stops_the_others(bench):
    first, second, third = bench.cluster(3)
    wait_for_others = f"until [ -e {first.home}/up -a -e {third.home}/up ]; do sleep 0.05; done"
    run = f"if [ $SKYPILOT_NODE_RANK = 1 ]; then {wait_for_others}; exit 3; fi; touch ~/up; sleep 600"
    bench.configure(task={"run": run})
    result = bench.lodger("run", "dev", status=1)
    assert result.stderr.endswith("The task failed:\n  - main-1: run: exit status 3\n")
    assert not [server for server in (first, second, third) if "sleep 600" in server.processes().values()]


@pytest.mark.parametrize("failing", ["set -e; false; echo on", "set -u; echo $NONE; echo on", "if then", "exit 255"])
def test_a_failed_setup_keeps_run_from_starting(bench, failing):
    (server,) = bench.cluster()
    bench.configure(task={"setup": failing, "run": "touch ~/ran"})
    assert "main-0: setup: exit status" in bench.lodger("run", "dev", status=1).stderr
    assert not (server.home / "ran").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_stops_the_commands_and_spares_earlier_daemons(bench, how):
    servers = bench.cluster(2)
    task = {
        # It keeps the connection's output open, and writes to it later.
        "setup": "(until [ -e ~/go ]; do sleep 0.05; done; for i in 1 2 3; do echo; sleep 0.05; done; touch ~/alive) &",
        "run": "trap 'touch ~/cleaned' EXIT; (sleep 600 &); setsid sleep 600 & timeout 700 sleep 600",
    }
    bench.configure(task=task)
    process = bench.spawn_lodger("run", "dev")
    for server in servers:
        until(lambda server=server: list(server.processes().values()).count("sleep 600") == 3, "the sleeps start")
    os.killpg(process.pid, how)
    finish(process, 130 if how == signal.SIGINT else -how)
    for server in servers:
        if how == signal.SIGKILL:
            until(lambda server=server: "sleep 600" not in server.processes().values(), "the sleeps end")
        assert "sleep 600" not in server.processes().values()
        wait_for_file(server, "cleaned")
        (server.home / "go").touch()
        wait_for_file(server, "alive")
        until(lambda server=server: not server.processes(), "nothing is left")


def test_copies_take_odd_names_and_leave_out_what_is_ignored(bench):
    (server,) = bench.cluster()
    files = {"a.py": "", "a.log": "", ".git/x": "", ".gitignore": "big\n", "sub/big": "", "sub/tool": ""}
    write(bench.project / "my: src", files)
    (bench.project / "my: src/sub/tool").chmod(0o755)
    write(bench.home, {"note": "text"})
    write(server.home, {"sky_workdir/checkpoint": ""})
    odd = "$(touch x) 'a' ;b"
    mounts = {f"~/{odd}/{odd}": "~/note", f"{server.folder}/new/": "~/note", "inner": "my: src/sub"}
    bench.configure(
        task={"workdir": "my: src", "file_mounts": mounts, "exclude": ["*.log", ".git"], "ignore_files": ".gitignore"}
    )
    bench.lodger("run", "dev")
    workdir = server.home / "sky_workdir"
    copied = {str(file.relative_to(workdir)) for file in workdir.rglob("*") if file.is_file()}
    assert copied == {"a.py", ".gitignore", "sub/tool", "inner/tool", "inner/big", "checkpoint"}
    assert os.access(workdir / "sub/tool", os.X_OK)
    assert server.read(f"{odd}/{odd}") == server.read("../new/note") == "text"


def test_ray_commands_run_in_rays_order_each_in_a_fresh_shell(bench):
    head, _ = bench.cluster(2)
    log = bench.folder / "order"

    def note(word):
        return f"echo $SKYPILOT_NODE_RANK {word} >>{log}"

    ray = {
        "initialization": [note("init"), "echo 'export ADDED=setup' >>~/.bashrc"],
        "setup": note("$ADDED"),
        "head_setup": note("head_setup"),
        "worker_setup": note("worker_setup"),
        "head_start": note("start --autoscaling-config=~/ray_bootstrap_config.yaml $RAY_OVERRIDE_RESOURCES"),
        "worker_start": note("join $RAY_HEAD_IP"),
        "resources": {"CPU": 2},
    }
    bench.configure(task={"ray": ray, "run": note("run")})
    assert "--autoscaling-config is left out" in bench.lodger("run", "dev").stderr
    lines = log.read_text().splitlines()
    assert [line for line in lines[:6] if line[0] == "0"] == ["0 init", "0 setup", "0 head_setup"]
    assert [line for line in lines[:6] if line[0] == "1"] == ["1 init", "1 setup", "1 worker_setup"]
    assert lines[6:8] == ['0 start {"CPU": 2}', f"1 join {head.address}"]
    log.unlink()
    bench.lodger("run", "dev", "--skip-setup")
    assert sorted(log.read_text().splitlines()) == ["0 run", "1 run"]


def test_workers_get_the_heads_ray_token_which_is_kept_and_never_shown(bench):
    head, worker = bench.cluster(2)
    bench.configure(task={"ray": {"head_start": "true", "worker_start": "true"}})
    assert bench.lodger("run", "dev").stdout == ""
    token = head.read(".ray/auth_token")
    assert len(token) == 64
    assert (worker.home / ".ray/auth_token").stat().st_mode & 0o777 == 0o600
    (worker.home / ".ray/auth_token").write_text("stale")
    bench.lodger("run", "dev")
    assert head.read(".ray/auth_token") == worker.read(".ray/auth_token") == token


def test_it_waits_for_ssh_then_cloud_init_then_the_gpus(bench):
    server = bench.server(start=False)
    bench.deploy(node(server, gpus=1))
    server.program("cloud-init", "echo status: running")
    process = bench.spawn_lodger("run", "dev", "--set", "task.run=echo hello")
    assert "does not answer" in process.stderr.readline()
    server.start()
    assert "still booting" in process.stderr.readline()
    server.program("cloud-init", "echo status: done")
    assert "sees 0 of 1 GPUs" in process.stderr.readline()
    server.program("nvidia-smi", "echo GPU 0: T4")
    assert finish(process).stdout == "main-0 | hello\n"


def test_missing_gpus_fail_the_run_unless_the_task_brings_the_driver(bench):
    bench.cluster(gpus=1)
    bench.configure(task={"run": "true"})
    assert "main-0 sees 0 of 1 GPUs" in bench.lodger("run", "dev", "--wait=0", status=1).stderr
    bench.lodger("run", "dev", "--wait=0", "--set", "pools.main.gpu_driver=none")


def test_every_mistake_is_reported_before_any_node_is_touched(bench):
    bench.deploy(node(bench.server(start=False)))
    assert "task: is empty" in bench.lodger("run", "dev", status=2).stderr
    docker = {"image": "-x", "run_options": "'open"}
    bench.configure(
        task={"workdir": "none", "secrets": "TOKEN", "file_mounts": {"/d": "gs://b"}, "run": "\0"},
        pools={"main": {"task": {"docker": docker}}},
    )
    stderr = bench.lodger("run", "dev", status=2).stderr
    assert "6 problems" in stderr
    for place in ("task.workdir (", "export TOKEN=", "not a local path", "NUL", "pools.main.task.docker.image ("):
        assert place in stderr
