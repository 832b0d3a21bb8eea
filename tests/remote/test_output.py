import io
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lodger.remote.output import LONGEST_LINE, Masker, lines_of
from lodger.remote.pool_task import pool_tasks
from lodger.spec.findings import Findings
from support.common import GCP, ROOT, plan_of


class Chunks(io.RawIOBase):
    def __init__(self, *chunks):
        self.chunks = iter(filter(None, chunks))

    def read(self, size=-1):
        return next(self.chunks, b"")


def shown(secrets, *chunks):
    masker = Masker(secrets)
    return [masker.mask(line) for line in lines_of(Chunks(*chunks), masker)]


@given(st.integers(0, 30))
def test_lines_do_not_depend_on_how_the_bytes_arrive(cut):
    text = "é s3cret\r\n1%\r2%\n\nlast".encode()
    assert shown(["s3cret"], text[:cut], text[cut:]) == ["é ***", "1%", "2%", "", "last"]


def test_a_secret_of_several_lines_is_masked_line_by_line():
    assert shown(['{\n  "key": "abc"\n}', ""], b'{\n  "key": "abc"\n}\n') == ["{", "  ***", "}"]


@pytest.mark.parametrize("after", [0, 255, 258, 261, 262])
def test_an_endless_line_is_cut_but_never_inside_a_secret(after):
    lines = shown(["s3cret"], b"x" * LONGEST_LINE + b"s3cret" + b"x" * after + b"s3c", b"ret")
    assert len(lines) == 2
    assert "".join(lines).replace("x", "") == "******"


@pytest.mark.parametrize("flag", ["=~/a.yaml", " ~/a.yaml", "='a b.yaml'", ' "$HOME"/a.yaml'])
def test_the_autoscaling_flag_goes_and_its_neighbours_stay(flag):
    plan = plan_of(GCP, task={"ray": {"head_start": f"ray start --autoscaling-config{flag}; ls --head"}})
    (command,) = pool_tasks(plan.spec, ["main"], ROOT, {}, Findings([]))["main"].task.ray.head_start
    assert shlex.split(command) == ["ray", "start", ";", "ls", "--head"]
