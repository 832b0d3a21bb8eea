"""What the copy of a folder holds, against what real Git would track and real rsync would copy."""

import re
import shutil
import subprocess
import sys

import pytest

from jobs.loopback import write
from lodger.errors import InputError
from lodger.jobs.copies import MAX_PATTERNS, Copy
from lodger.node.agent import FILE
from lodger.settings.task import Task
from support.common import need

SKY_TASK = Task(ignore_files=(".skyignore", ".gitignore"))
NAMES = (
    "config.json", "run.json", "a.py", "secret.env", "#note", "!x", "private", "data/big", "data/labels.txt",
    "data/raw/a.py", "lib/data/loader.py", "lib/a.py", "lib/run.json", "lib/private", "cache", "lib/cache/x",
    "odd [1]/a.py", "odd [1]/deep/run.json",
)  # fmt: skip


@pytest.fixture
def source(tmp_path):
    need(shutil.which("rsync") and shutil.which("git"), "rsync or git")
    source = tmp_path / "source"
    for name in NAMES:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).touch()
    return source


def copied(source, task=SKY_TASK):
    kinds = Copy.of(source, "~/to", task, [source / ".git"], ()).contents()
    return {name for name in kinds if kinds[name] == FILE}


def listed_by_rsync(source, rule):
    lines = subprocess.check_output(["rsync", "-r", "--list-only", f"--filter={rule}", f"{source}/"], text=True)
    return {line.split(maxsplit=4)[4] for line in lines.splitlines() if line.startswith("-")}


@pytest.mark.parametrize(
    "ignore_files",
    [
        {".gitignore": "*.json\n!config.json\n"},
        {".gitignore": "data/*\n!data/labels.txt\n"},
        {".gitignore": "*\n!*/\n!*.py\n"},
        {".gitignore": "\ufeffsecret.env \r\n#note\r\n\\!x\r\ncache/\r\n/private"},
        {".gitignore": "data/**\n!data/**/\n!data/**/*.py\n**/cache\n[^c]*.json\n"},
        {".gitignore": "*.json\n", "lib/.gitignore": "!run.json\n/a.py\n", "odd [1]/.gitignore": "*.py\n!*.json"},
        {".gitignore": "data\n!data/big\n", "data/.gitignore": "!*\n"},
        {".git/info/exclude": "private\n", "lib/.gitignore": "!private\n"},
        {".gitignore": "*.py\ndata\n", "lib/.gitignore": "!data\n"},
        {".gitignore": "*.txt\ndata\n!data\n**/\n!data/\n"},
        {".gitignore": "[z-a]\na.py\\\n[run\n!\n/\n!!x\n\\#note\nodd\\ ?[[:digit:]]]/*.py\nlib/**.py\n"},
    ],
)
def test_a_copy_holds_what_git_does_not_ignore(source, ignore_files):
    git = ["git", "-C", source, "-c", "core.excludesFile="]
    subprocess.run([*git, "init", "-q"], check=True)
    for name, text in ignore_files.items():
        (source / name).write_bytes(text.encode())
    listed = subprocess.check_output([*git, "ls-files", "-z", "--others", "--exclude-standard"], text=True)
    assert copied(source) == set(listed.split("\0")[:-1])


def test_skyignore_takes_the_place_of_gitignore(source):
    (source / ".gitignore").write_text("data\n")
    (source / ".skyignore").write_text("*.json\n")
    assert copied(source) == {".gitignore", ".skyignore", *(name for name in NAMES if not name.endswith(".json"))}


def test_exclude_wins_over_a_line_that_brings_back(source):
    (source / ".gitignore").write_text("*\n!*.json\n")
    assert copied(source, Task(exclude=("run.*",), ignore_files=(".gitignore",))) == {"config.json"}


@pytest.mark.parametrize("text", ["\ufeffsecret.env\n*.json", "secret.env \r\n*.json\r\n", "# é\r secret.env\r*.json"])
def test_a_skyignore_is_read_as_people_save_it(source, text):
    (source / ".skyignore").write_bytes(text.encode())
    assert copied(source) == {".skyignore", *(name for name in NAMES if not name.endswith((".json", ".env")))}


def test_other_ignore_files_mean_what_they_mean_to_rsync(source):
    (source / ".skyignore").write_text("data/*\n/private\ncache/\n!x\n")
    (source / "lib/.skyignore").write_text("/a.py\n*.json\n")
    assert copied(source) == listed_by_rsync(source, ":- .skyignore")


@pytest.mark.parametrize(
    "pattern",
    [
        "data/*", "/data/*", "cache/", "**/a.py", "data/**", "data/***", "data/**/a.py", "lib/**/a.py", "data/**.py",
        "/l**r.py", "**.json", "!x", "#note", "odd [[]1]", "?.py", "*[[:digit:]]?", "/*/", "*",
    ],
)  # fmt: skip
def test_exclude_means_what_it_means_to_rsync(source, pattern):
    assert copied(source, Task(exclude=[pattern])) == listed_by_rsync(source, f"- {pattern}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("secret.env".encode("utf-16"), "Save it as UTF-8"),
        ("*.log\r\n".encode("utf-16") + b"secrets.env\n", "Save it as UTF-8"),
        (b"*.log\n" + "secret.env".encode("utf-16"), "Save it as UTF-8"),
        ("secret.env".encode("utf-16") + b"x", "Save it as UTF-8"),
        (b"x\n" * (MAX_PATTERNS + 1), "past 100000 lines"),
        (b"**/a/" * 30, "has ** more than"),
    ],
    ids=["utf-16", "appended-by-bash", "appended-by-powershell", "cut-short", "long", "stars"],
)
def test_an_ignore_file_that_cannot_be_followed_is_refused(source, content, cause):
    (source / ".skyignore").write_bytes(content)
    with pytest.raises(InputError, match=re.escape(cause)):
        copied(source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_an_ignore_file_means_the_same_however_it_is_saved(source, encoding, line_end):
    (source / "données.csv").touch()
    (source / ".skyignore").write_bytes(f"secret.env{line_end}données.csv{line_end}".encode(encoding))
    assert copied(source) == {".skyignore", *NAMES} - {"secret.env"}


def test_a_name_keeps_its_bytes_in_an_ascii_locale(tmp_path):
    (tmp_path / ".skyignore").write_bytes("données.csv\n".encode("utf-8-sig"))
    (tmp_path / "données.csv").touch()
    program = (
        "from lodger.jobs.copies import Copy, Path\n"
        "print(*Copy(Path.cwd(), '~', True, ignore_files=('.skyignore',)).contents())"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=ascii_only) == b".skyignore\n"


def test_a_gitignore_of_45000_lines_works(tmp_path):
    lines = "".join(f"runs/experiment-{number}/checkpoint.bin\n" for number in range(45_000))
    write(tmp_path, {".gitignore": lines, "runs/experiment-44999/checkpoint.bin": "", "runs/a/b": ""})
    assert copied(tmp_path) == {".gitignore", "runs/a/b"}


def test_a_line_break_in_a_folders_name_hides_nothing_from_a_pattern(tmp_path):
    write(tmp_path, {".gitignore": "*.env\n", "a\nb/secret.env": "", "a\nb/c": ""})
    assert copied(tmp_path) == {".gitignore", "a\nb/c"}
