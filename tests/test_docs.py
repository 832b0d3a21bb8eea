"""The manual's examples run, and what is generated is current."""

import json
import re
import shutil

import jsonschema
import pytest
import yaml

import write_reference
from lodger.config.project import project_files, write_project
from lodger.testing import Mocks
from support.common import ROOT
from support.engine import EXAMPLES
from support.mocked import run_program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = ((page, re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)) for page in PAGES)
    return [pytest.param(text, id=f"{page.stem}-{index}") for page, texts in found for index, text in enumerate(texts)]


@pytest.fixture
def root(tmp_path):
    write_project(tmp_path)
    shutil.copytree(ROOT / "stacks" / "files", tmp_path / "stacks" / "files")
    return tmp_path


def declared_nodes(root):
    """Runs the project's program, and returns its VMs and the groups that the cloud fills."""
    mocks = Mocks()
    run_program(root, "dev", mocks)
    return [each for each in mocks.declared if each.kind in ("VirtualMachine", "Instance", "InstanceGroupManager")]


@pytest.mark.parametrize("text", blocks("yaml"))
def test_every_config_block_declares_a_cluster(root, text):
    (root / "stacks" / "Pulumi.dev.yaml").write_text(text)
    assert declared_nodes(root)
    jsonschema.validate(yaml.safe_load(text), json.loads(write_reference.SCHEMA.read_text()))


@pytest.mark.parametrize("text", blocks("python"))
def test_every_program_declares_a_cluster(root, text):
    (root / "__main__.py").write_text(text)
    assert declared_nodes(root)


@pytest.mark.parametrize("name", ["training.py", "__main__.py", "test_training.py"])
def test_the_library_page_shows_the_example_as_it_is(name):
    assert (
        f"```py\n{(ROOT / 'examples' / 'own-program' / name).read_text()}```" in (ROOT / "docs/library.md").read_text()
    )


def test_the_reference_and_the_schema_are_current():
    assert write_reference.REFERENCE.read_text() == write_reference.reference(), "run make docs"
    assert write_reference.SCHEMA.read_text() == write_reference.schema(), "run make docs"


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_schema_takes_each_example_and_not_a_misspelling(name):
    validator = jsonschema.Draft202012Validator(json.loads(write_reference.SCHEMA.read_text()))
    text = (ROOT / "stacks" / f"Pulumi.{name}.yaml").read_text()
    validator.validate(yaml.safe_load(text))
    assert not validator.is_valid(yaml.safe_load(text.replace("ssh:", "shh:")))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.+)", target.read_text(), re.M) if target.is_file() else []
        if not target.exists() or anchor not in ("", *(each.lower().replace(" ", "-") for each in headings)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_checkout_is_the_project_that_init_writes():
    assert {name: (ROOT / name).read_text() for name in project_files()} == project_files()
