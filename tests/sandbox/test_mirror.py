import shutil

import pytest

from lodger.sandbox.workspace import copies_of, links_to, mirror_into


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project" / "infra").mkdir(parents=True)
    (tmp_path / "project" / "infra" / "network.py").write_text("first")
    return tmp_path / "project"


def mirrored(project, layout_of=copies_of):
    (mirror := project.with_name("mirror")).mkdir(exist_ok=True)
    mirror_into(mirror, project, layout_of(project.iterdir()))
    return mirror


def test_copies_follow_the_project_and_what_is_large_is_linked(project):
    for folder in ("env", "data"):
        (project / folder).mkdir()
    for name in ("env/pyvenv.cfg", "old.py", *(f"data/{each}" for each in range(2001))):
        (project / name).write_text("first")
    (project / "weights").write_bytes(bytes(300_000))
    assert {each.name for each in mirrored(project).rglob("*") if each.is_symlink()} == {"env", "data", "weights"}

    (project / "old.py").unlink()
    (project / "infra" / "network.py").write_text("second")
    mirror = mirrored(project)
    assert (mirror / "infra" / "network.py").read_text() == "second"
    assert not (mirror / "old.py").exists()
    assert len(list((project / "data").iterdir())) == 2001


@pytest.mark.parametrize("name", ["new", "infra/new", "infra/network.py"])
def test_what_a_program_writes_stays_until_the_real_file_changes(project, name):
    (mirrored(project) / name).write_text("the program's")
    assert (mirrored(project) / name).read_text() == "the program's"
    (project / name).write_text("mine")
    assert (mirrored(project) / name).read_text() == "mine"


def test_a_write_to_a_link_that_leads_nowhere_makes_no_real_file(project):
    (project / "ssh_config").symlink_to(real := project.with_name("ssh_config"))
    (mirrored(project) / "ssh_config").write_text("made up")
    assert not real.exists()


@pytest.mark.parametrize("layout_of", [copies_of, links_to])
def test_only_gits_and_lodgers_own_folders_are_left_out(project, layout_of):
    for name in (".git", ".lodger", ".lodger-state", ".lodger-trial-abc"):
        (project / name).mkdir()
    (project / ".lodger-task.yaml").touch()
    assert {each.name for each in layout_of(project.iterdir()) if each.parent == project} == {
        "infra",
        ".lodger-task.yaml",
    }


def test_nothing_is_removed_through_a_link(project):
    mirror = mirrored(project)
    # As a run that was killed between making the link and recording it leaves things.
    shutil.rmtree(mirror / "infra")
    (mirror / "infra").symlink_to(project / "infra")
    mirrored(project, links_to)
    assert (project / "infra" / "network.py").read_text() == "first"
