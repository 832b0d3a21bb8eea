"""Lodger as others install it: from a wheel, into an environment that knows nothing of this checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest

from support.common import AZURE, GCP, KEY, ROOT

SOURCES = ("pyproject.toml", "README.md", "LICENSE", "NOTICE", "components")


def run(*command, cwd, **variables):
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment_without_lodger(folder):
    """Links the locked dependencies in, since installing the two cloud SDKs again would take minutes."""
    venv.create(folder, symlinks=True)
    ours = {Path(file).parts[0] for file in metadata.distribution("lodger").files}
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder), "platbase": str(folder)}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name not in ours:
            (packages / entry.name).symlink_to(entry)
    return folder / "bin", packages


@pytest.mark.engine
@pytest.mark.cold
@pytest.mark.long
def test_an_installed_lodger_inits_rehearses_and_serves_as_a_library(tmp_path):
    source, project = tmp_path / "source", tmp_path / "project"
    source.mkdir()
    project.mkdir()
    for name in SOURCES:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, source / name)
    programs, packages = environment_without_lodger(tmp_path / "env")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    run(programs / "python", "-m", "pip", "install", "--no-index", *source.glob("dist/*.whl"), cwd=tmp_path)
    shutil.rmtree(source)
    assert run(programs / "python", "-c", "import lodger; print(lodger.__file__)", cwd=project).startswith(
        str(packages)
    )
    for_nodes = (
        "lodger/jobs/shell/*.sh",
        "lodger/jobs/locks/conda.txt",
        "lodger/node/agent.py",
        "lodger/gcp/resources/*.sh",
    )
    for shipped in ("lodger/py.typed", "lodger/settings/schema.json", *for_nodes, "lodger-*/licenses/LICENSE"):
        assert list(packages.glob(shipped))

    def lodger(*arguments):
        return run(programs / "lodger", *arguments, cwd=project, HOME=str(tmp_path))

    settings = ["cloud=azure", "region=westus", "pools.main.cpus=2", f"ssh.public_key={KEY}"]
    assert "pulumi up" in lodger("init", "dev", *(f"--set={each}" for each in settings))
    assert source.as_uri() in (project / "requirements.txt").read_text()
    assert "The rehearsal passed." in lodger("rehearse", "dev")

    shutil.copy(Path(__file__).parent / "engine" / "own_program.py", project / "__main__.py")
    (project / "stacks" / "Pulumi.own.yaml").write_text(json.dumps({"config": {"own:key": KEY}}))
    previewed = lodger("sandbox", "--", "pulumi", "preview", "--stack", "own")
    assert "lodger:azure:AzureCluster" in previewed
    assert "lodger:gcp:GcpCluster" in previewed

    project = shutil.copytree(ROOT / "examples" / "own-program", tmp_path / "example")
    assert "2 passed" in run(programs / "python", "-m", "pytest", cwd=project, PATH="")
    assert "StorageAccount data" in lodger("sandbox", "--", "pulumi", "preview", "--stack", "dev")
    assert "/Microsoft.Storage/storageAccounts/data" in lodger("permissions", "dev", "--request")
    assert "The rehearsal passed." in lodger("rehearse", "dev")


@pytest.mark.parametrize("arguments", [["--help"], ["show", "from-ray"], ["permissions", "gcp-gpus"], ["machines"]])
def test_offline_commands_import_no_pulumi_and_need_no_cli(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "lodger", *arguments]
    done = subprocess.run(command, cwd=ROOT, env={"PATH": ""}, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "lodger" in imported
    assert not imported & {"pulumi", "pulumi_gcp", "pulumi_azure_native", "grpc", "httpx"}


@pytest.mark.parametrize(("cluster", "sdk"), [(AZURE, "pulumi_azure_native"), (GCP, "pulumi_gcp")])
@pytest.mark.cold
def test_a_stack_loads_only_its_own_clouds_sdk(stack, cluster, sdk):
    program = stack.root / "__main__.py"
    program.write_text(f"{program.read_text()}\nimport sys\nopen('modules.txt', 'w').write(' '.join(sys.modules))\n")
    stack.configure(cluster).pulumi("preview")
    [modules] = stack.root.rglob("modules.txt")
    assert set(modules.read_text().split()) & {"pulumi_azure_native", "pulumi_gcp"} == {sdk}


def test_the_shell_completes_commands():
    words = {"_LODGER_COMPLETE": "bash_complete", "COMP_WORDS": "lodger reh", "COMP_CWORD": "1"}
    assert run(sys.executable, "-m", "lodger", cwd=ROOT, **words) == "plain,rehearse\n"


def test_the_lock_file_names_no_address():
    assert "://" not in (ROOT / "requirements.txt").read_text()
