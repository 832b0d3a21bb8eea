"""A task's script behaves as in plain Bash, on the node and through `docker exec`, and has what ~/.bashrc defined."""

import json

import pytest

from jobs.loopback import write
from jobs.test_docker import DOCKER

#: Each ends its shell.
ENDINGS = {
    "kill": "die() { kill $$; }; v=$(die); echo on",
    "exit trap": "trap 'echo cleaned' EXIT; (kill $$); echo on",
    "interrupt": "kill -INT $$; echo on",
    "pid file": """trap 'echo saving; exit 3' USR1; echo $$ >pid; sh -c 'kill -USR1 "$(cat pid)"'; echo on""",
    "exec": """exec sh -c "[ \\$\\$ = $$ ] && echo same" """,
    "own group": "trap 'echo stopped; exit 4' TERM; kill -- -$$; echo on",
    "error": "exec 2>&-; set -e; false; echo on",
    "signals": "sleep 0 & wait; grep SigIgn /proc/self/status; echo $# $BASH_SUBSHELL",
}


@pytest.fixture(params=["node", "container"])
def server(loopback, request):
    (server,) = loopback.cluster()
    server.program("docker", DOCKER)
    loopback.configure(task={"docker": {"image": "ray:1"}} if request.param == "container" else {})
    return server


def run(loopback, script, status=0):
    return loopback.lodger("run", "dev", "--set", f"task.run={json.dumps(script)}", status=status)


@pytest.mark.parametrize("script", ENDINGS.values(), ids=ENDINGS)
def test_a_script_prints_and_ends_as_in_plain_bash(loopback, server, script):
    plain = loopback.spawn("bash", "-c", script)
    lines = plain.communicate()[0].splitlines()
    status = plain.returncode if plain.returncode >= 0 else 128 - plain.returncode
    result = run(loopback, script, int(status != 0))
    assert result.stdout.splitlines() == [f"main-0 | {line}" for line in lines]
    assert status == 0 or result.stderr.endswith(f"exit status {status}\n")


def test_a_script_has_what_bashrc_defined_and_can_read_it_again(loopback, server):
    bashrc = r"""
        case $- in *i*) ;; *) return ;; esac
        [ -z "$PS1" ] && return
        shopt -s extglob
        set -u
        plain=$'a\nb'; declare -A table=([k]='v w'); readonly fixed=1
        activate() { case $1 in +([a-z])) echo "in $1" ;; esac; }
        alias greet='echo hello'
    """
    write(server.home, {".bashrc": bashrc})
    script = """
        echo $plain ${table[k]} $fixed; activate env; greet
        echo 'export ADDED=later' >>~/.bashrc; source ~/.bashrc 2>/dev/null; echo $ADDED
    """
    shown = run(loopback, script).stdout
    assert shown.splitlines() == [f"main-0 | {line}" for line in ("a b v w 1", "in env", "hello", "later")]
