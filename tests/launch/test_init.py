import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from lodger.cli.main import main
from lodger.config.project import project_files
from lodger.config.target import Target
from lodger.errors import InputError
from lodger.launch.environment import requirement
from lodger.planner.summary import as_settings
from support.common import KEY, OTHER_KEY, ROOT, need
from support.engine import Stack
from support.findings import keys, notes

ON_AZURE = ("--set", "cloud=azure", "--set", "region=westus", "--set", "pools.main.cpus=2+")
STACK_FILE = Path("stacks/Pulumi.dev.yaml")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A home folder with a key, beside the empty folder in which each test runs."""
    home = tmp_path / "home"
    (home / ".ssh").mkdir(parents=True)
    (home / ".ssh" / "id_ed25519.pub").write_text(f"{KEY} pat@laptop\n")
    (tmp_path / "my project").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path / "my project")
    return home


def init(*arguments, status=0):
    result = CliRunner().invoke(main, ["init", "dev", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def write(path, text):
    Path(path).write_text(text)
    return str(path)


def config():
    return yaml.safe_load(STACK_FILE.read_text())["config"]


def plan():
    return Target("dev").load(Path.cwd(), leave_open=()).plan


@pytest.mark.engine
def test_the_printed_lines_lead_to_a_cluster(home):
    need(shutil.which("ssh-keygen"), "ssh-keygen")
    shutil.rmtree(home / ".ssh")
    task = write("task.yaml", "num_nodes: 2\nresources: {infra: azure/westus}")
    sky_config = write(home / "config.yaml", "azure: {resource_group_vm: my-rg, labels: {a: '0123', b: '1e3'}}")
    lines = init("--from", task, "--from", sky_config, "--allow-from", "203.0.113.7").stdout
    assert lines.endswith("\npulumi up\n")
    # The project's own Python runs the sandbox, so Pulumi runs the program in the environment that init made.
    script = f'pulumi() {{ .venv/bin/python -m lodger sandbox -- pulumi "$@"; }}\n{lines.rstrip()} --yes'
    run = subprocess.run(["bash", "-ec", script], input="\n\n", text=True, capture_output=True, start_new_session=True)
    assert run.returncode == 0, run.stdout + run.stderr
    first, _ = (record.inputs for record in Stack(Path.cwd()).records("VirtualMachine"))
    assert (home / ".ssh" / "id_ed25519.pub").read_text().split()[1] in json.dumps(first)
    assert first["tags"].items() >= {"a": "0123", "b": "1e3"}.items()


def test_a_new_project():
    write(".gitignore", "*.ckpt")
    result = init(*ON_AZURE)
    assert result.stdout == "pulumi stack select --create dev\npulumi up\n"
    assert "ssh.allow_from is empty" in result.stderr
    assert all(Path(name).read_text() == (ROOT / name).read_text() for name in project_files())
    assert Path(".gitignore").read_text().split() == ["*.ckpt", ".venv/", ".lodger/", "__pycache__/"]
    assert "://" in Path("requirements.txt").read_text()


def test_the_users_own_files_are_left_alone():
    Path(".venv").mkdir()
    write("requirements.txt", "torch\n")
    init(*ON_AZURE)
    assert (list(Path(".venv").iterdir()), Path("requirements.txt").read_text()) == ([], "torch\n")
    venv = yaml.safe_load(Path("Pulumi.yaml").read_text())["runtime"]["options"]["virtualenv"]
    subprocess.run([f"{venv}/bin/python", "-c", "import lodger, pip"], check=True)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("__main__.py", "train()", "is in the way"), ("Pulumi.yaml", "{name: a, runtime: go}", "does not run Lodger")],
)
def test_someone_elses_program_is_refused(name, text, message):
    write(name, text)
    assert message in init(*ON_AZURE, status=2).stderr
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_folder_that_cannot_hold_a_virtual_environment_is_refused(monkeypatch):
    Path("runs: all").mkdir()
    monkeypatch.chdir("runs: all")
    assert "has a ':' in its path" in init(*ON_AZURE, status=2).stderr
    assert not any(Path().iterdir())


def test_what_is_open_is_asked_for_and_nothing_is_written():
    error = init("--set", "cloud=gcp", "--set", "pools.main.cpus=2", "--allow-from", "home", status=2).stderr
    assert all(text in error for text in ("--set region=", "--set gcp.project=", "(--allow-from)"))
    assert list(Path().iterdir()) == []


def test_choices_are_written_down(home):
    task = write(home / "task.yaml", "resources: {infra: gcp/us-east1, accelerators: [L40S, T4, L4]}")
    init("--from", task, "--set", "gcp.project=lab", "--allow-from", "203.0.113.7, 198.51.100.0/24")
    cluster = config()["lodger:cluster"]
    assert cluster["pools"] == {"main": {"machine": "n1-standard-4", "gpus": "T4:1"}}
    assert (cluster["zone"], len(cluster["unique_id"])) == ("us-east1-b", 8)
    assert cluster["ssh"] == {"public_key": KEY, "allow_from": ["203.0.113.7", "198.51.100.0/24"]}


def test_another_gpu_in_a_kept_file_is_not_passed_over():
    init("--from", write("task.yaml", "resources: {infra: azure/westus, accelerators: T4}"))
    write("task.yaml", "resources: {infra: azure/westus, accelerators: H100}")
    with pytest.raises(InputError, match=r"H100:1 .*pools.main.gpus \(task.yaml:1\)") as raised:
        plan()
    assert keys(raised.value.problems) == ["pools.main.machine"]


def test_a_file_inside_is_kept_and_of_one_outside_only_what_is_used(home):
    task = write("task.yaml", "resources: {infra: azure/westus}\nrun: one")
    outside = write(home / "c.yaml", "azure: {resource_group_vm: my-rg}\napi_server: {token: hunter2}")
    secret = write(home / "t.yaml", "secrets: {TOKEN: hunter2}")
    assert "hunter2" not in init("--from", task, "--from", outside, "--from", secret).output + STACK_FILE.read_text()
    assert config()["lodger:from"] == ["task.yaml"]
    shutil.rmtree(home)
    write(task, "resources: {infra: azure/westus}\nrun: two")
    spec = plan().spec
    assert (spec.azure.resource_group, spec.task.run, spec.task.secrets) == ("my-rg", "two", ("TOKEN",))


@pytest.mark.parametrize("inside", [(), (0,), (1,), (0, 2), (0, 1, 2)])
def test_the_stack_gives_the_cluster_that_its_files_gave(home, inside):
    write(home / "ray.pub", OTHER_KEY)
    texts = [
        "provider: {type: azure, location: westus, tags: {a: '1.10', b: first}}\n"
        "auth: {ssh_public_key: ~/ray.pub}\nmin_workers: 2\nworker_nodes: {azure_arm_parameters: {priority: Spot}}",
        "azure: {labels: {b: 'no', c: '2024-01-02'}, use_internal_ips: true}",
        "identity: {}\ntags: {c: null}\ntask: {run: \"  echo '#1' \\n\\ttwo\\n\"}",
    ]
    files = [write(f"{n}.yaml" if n in inside else home / f"{n}.yaml", text) for n, text in enumerate(texts)]
    sets = ["pools.worker.spot=null", "unique_id='007'"]
    expected = as_settings(Target(None, files, sets).load(Path.cwd()).plan)
    init(*(f"--from={file}" for file in files), *(f"--set={each}" for each in sets))
    shutil.rmtree(home)
    assert as_settings(plan()) == expected
    assert expected["ssh"]["public_key"] == OTHER_KEY


def test_a_key_path_that_is_missing_gives_way_to_the_users_key():
    auth = "auth: {ssh_public_key: ~/.ssh/id_rsa.pub, ssh_private_key: ~/.ssh/id_rsa}"
    init("--from", write("ray.yaml", f"provider: {{type: azure, location: westus, subscription_id: abc}}\n{auth}"))
    assert (plan().public_keys, plan().spec.ssh.private_key) == ((KEY,), None)
    assert config()["azure-native:subscriptionId"] == "abc"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_users_key_is_found_however_it_is_saved(home, encoding):
    (home / ".ssh" / "id_ed25519.pub").write_bytes(f"{KEY} rené@laptop\r\n".encode(encoding))
    init(*ON_AZURE)
    assert KEY in STACK_FILE.read_text()


def test_a_private_key_is_kept_only_with_its_public_half(home):
    write(home / "work.pub", OTHER_KEY)
    init(*ON_AZURE, "--set", "ssh.private_key=~/work")
    assert (plan().public_keys, plan().spec.ssh.private_key) == ((OTHER_KEY,), "~/work")
    assert "note: ssh.private_key: not used" in init(*ON_AZURE, "--set", "ssh.private_key=~/gone", "--force").stderr
    assert (plan().public_keys, plan().spec.ssh.private_key) == ((KEY,), None)


def test_a_stack_is_replaced_only_on_request_and_keeps_its_identity():
    init(*ON_AZURE, "--from", write("task.yaml", "run: one"))
    write(STACK_FILE, f"encryptionsalt: v1:abc\n{STACK_FILE.read_text()}  gcp:credentials:\n    secure: v1:xyz\n")
    before, names = STACK_FILE.read_text(), plan().names
    assert "--force" in init(*ON_AZURE, status=2).stderr
    assert STACK_FILE.read_text() == before
    init(*ON_AZURE, "--set", "pools.main.count=3", "--force")
    assert (len(plan().nodes), plan().names, plan().spec.task.run) == (3, names, None)
    assert yaml.safe_load(STACK_FILE.read_text())["encryptionsalt"] == "v1:abc"
    assert config()["gcp:credentials"] == {"secure": "v1:xyz"}


@pytest.mark.parametrize(
    ("infra", "before", "after"),
    [
        ("azure/westus", "", "name: train"),
        ("azure/westus", "name: one", "name: two"),
        ("azure/westus2", "", "zone: '2'"),
        ("azure/westus", "", "azure: {resource_group: my-rg}"),
        ("azure/westus", "azure: {resource_group: my-rg}", ""),
        ("azure/westus", "azure: {subnet: net/corp/a}", "azure: {subnet: net/corp/b}"),
        ("gcp/us-west1", "gcp: {project: my-project}", "gcp: {project: another-project}"),
        ("gcp/us-west1", "gcp: {project: my-project}", "gcp: {project: my-project, network: corp, subnet: ml}"),
    ],
)
def test_no_later_edit_of_a_file_moves_the_cluster(infra, before, after):
    task = write("task.yaml", f"resources: {{infra: {infra}}}")
    init("--from", task, "--from", write("more.yaml", f"ssh: {{user: pat}}\n{before}"))
    settings = as_settings(plan())
    write("more.yaml", f"ssh: {{user: pat}}\n{after}")
    assert as_settings(plan()) == settings
    assert any("more.yaml" in each.where for each in notes(plan())) == bool(after)


def test_a_name_that_is_added_to_the_task_moves_nothing():
    init("--from", write("task.yaml", "resources: {infra: azure/westus}"))
    nodes = [node.name for node in plan().nodes]
    write("task.yaml", "name: train\nresources: {infra: azure/westus}")
    assert [node.name for node in plan().nodes] == nodes


def test_from_a_folder_below_the_project(monkeypatch):
    root = Path.cwd()
    init(*ON_AZURE)
    write(STACK_FILE, "config:\n  gcp:project: lab\n")
    Path("jobs").mkdir()
    monkeypatch.chdir("jobs")
    lines = init("--from", write("t.yaml", "workdir: .\nresources: {infra: gcp/us-west1}")).stdout
    assert lines.startswith(f"cd '{root}'\n")
    assert (plan().spec.task.workdir, plan().spec.gcp.project) == ("jobs", "lab")


@pytest.mark.parametrize(
    ("origin", "line"),
    [
        ({"url": "file:///src/lodger", "dir_info": {"editable": True}}, "-e file:///src/lodger"),
        ({"url": "file:///tmp/lodger-1.whl", "archive_info": {}}, "lodger @ file:///tmp/lodger-1.whl"),
        (
            {"url": "https://example.com/r", "vcs_info": {"vcs": "git", "commit_id": "abc"}, "subdirectory": "x"},
            "lodger @ git+https://example.com/r@abc#subdirectory=x",
        ),
    ],
)
def test_the_requirement_names_where_lodger_came_from(origin, line):
    assert requirement(origin) == line


def test_a_credential_that_lands_in_the_stack_file_is_named_and_not_shown(home):
    task = """
        envs: {HF_TOKEN: hf_hunter2abc, DB: 'postgres://me:hunter2@db/x', EOS_TOKEN: <|endoftext|>, MAX_TOKEN: 4096}
        setup: export WANDB_API_KEY=hunter2abc
        run: python train.py --token "$HF_TOKEN" --tokenizer bert-base-uncased
    """
    stderr = init("--from", write(home / "task.yaml", task), *ON_AZURE).stderr
    warned = {line.split(": ")[1] for line in stderr.splitlines() if "credential" in line}
    assert warned == {"task.envs.HF_TOKEN", "task.envs.DB", "task.setup"}
    assert "hunter2" not in stderr


def test_an_edit_of_what_init_wrote_down_gets_a_note():
    task = "resources: {infra: gcp/us-west1/us-west1-a, instance_type: N2-standard-2}"
    init("--from", write("task.yaml", task), "--set", "gcp.project=my-project")
    assert notes(plan()) == []
    write("task.yaml", task.replace("-2", "-8").replace("1-a", "1-b"))
    values = {each.where: re.findall(r"\w2-standard-\d|us-west1-\w", each.message) for each in notes(plan())}
    assert values == {
        "pools.main.machine (task.yaml:1)": ["N2-standard-8", "n2-standard-2"],
        "zone (task.yaml:1)": ["us-west1-b", "us-west1-a"],
    }


def test_init_writes_the_sign_in_and_the_stack_then_has_nothing_to_warn_of():
    task = "resources: {infra: gcp/us-west1}\nfile_mounts: {/out: {name: runs}, /in: 's3://sets'}"
    said = init("--from", write("task.yaml", task), "--set", "gcp.project=lab", "--allow-from", "203.0.113.7").stderr
    cluster = yaml.safe_load(STACK_FILE.read_text())["config"]["lodger:cluster"]
    assert cluster["identity"] == {"grants": [{"role": "roles/storage.objectUser", "scope": "gs://runs"}]}
    assert (cluster["buckets"], cluster.get("task")) == ({"keys": ["s3"]}, None)
    assert "admin_commands" in said
    assert "AWS_SECRET_ACCESS_KEY" in said
    assert "warning" not in said
    assert plan().warnings == ()


@pytest.mark.parametrize("folder", [".", ".."])
def test_init_warns_once_of_what_would_keep_the_task_from_its_work(folder):
    said = init("--from", write(f"{folder}/task.yaml", "volumes: {/a: b}\nrun: nvcc -V"), *ON_AZURE).stderr
    warnings = [line for line in said.splitlines() if line.startswith("warning: ")]
    assert [sum(cause in line for line in warnings) for cause in ("warning: task.mounts./a", "nvcc")] == [1, 1]


def test_a_workdir_url_that_is_no_repository_is_refused_before_anything_is_written():
    arguments = ["--from", write("../task.yaml", "workdir: https://example.com/code.tar"), *ON_AZURE]
    assert "task.workdir (../task.yaml:1): is a URL" in init(*arguments, status=2).stderr
    assert list(Path.cwd().iterdir()) == []
    assert CliRunner().invoke(main, ["show", *arguments]).exit_code == 2


@pytest.mark.parametrize("folder", [".", ".."])
def test_init_gives_an_autostop_its_identity_or_leaves_it_out(folder):
    task = write(f"{folder}/task.yaml", "resources: {accelerators: T4, autostop: 10}")
    assert "identity: added" in init("--from", task, "--set", "cloud=azure", "--set", "region=westus").stderr
    spec = Target("dev").load(Path.cwd()).plan.spec
    assert (spec.auto_stop.idle, spec.identity is not None) == ("10m", True)

    STACK_FILE.unlink()
    flex_start = ("cloud=gcp", "region=us-east1", "gcp.project=mine", "gcp.flex_start.attempt=1")
    assert "auto_stop: left out" in init("--from", task, *(f"--set={each}" for each in flex_start)).stderr
    assert Target("dev").load(Path.cwd()).plan.spec.auto_stop.rules == {}
