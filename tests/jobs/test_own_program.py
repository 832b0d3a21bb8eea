"""`run`, the job commands and `down`, on a stack that only its program and its state describe."""

import json
from itertools import repeat

from jobs.account import account
from jobs.loopback import finish, write
from lodger.settings.layers import merge
from support.common import GCP

PROGRAM = """\
import pulumi
from lodger import GcpCluster

args = {args!r}
GcpCluster("train", {{**args, "gcp": {{"project": pulumi.Output.secret("my-project")}}}})
GcpCluster("spare", {{**args, "pools": {{"main": {{"count": 0}}}}}})
"""


def test_a_task_from_the_command_line_or_the_stack_file_runs_on_the_programs_cluster(loopback):
    server = loopback.server()
    ssh = {"private_key": str(loopback.key), "allow_from": "203.0.113.7"}
    args = merge(GCP, {"ssh": ssh, "task": {"run": "echo hunter2"}})
    with account(loopback, repeat(server.address)) as (world, variables):
        variables |= {"PULUMI_BACKEND_URL": loopback.folder.as_uri(), "PULUMI_CONFIG_PASSPHRASE": "mine"}
        files = {"Pulumi.yaml": "name: theirs\nruntime: python\n", "task.yaml": "run: echo from a file\n"}
        write(loopback.project, {**files, "__main__.py": PROGRAM.format(args=args)})

        def pulumi(*arguments):
            return finish(loopback.spawn("pulumi", *arguments, "--non-interactive", **variables)).stdout

        def lodger(command, *arguments, **options):
            return loopback.lodger(command, "dev", "--cluster", "train", *arguments, **options, **variables)

        pulumi("stack", "init", "dev")
        assert "task (args of train): has no effect" in pulumi("up", "--yes", "--skip-preview")
        assert "hunter2" not in pulumi("stack", "export", "--show-secrets")

        assert "--task FILE or --set" in lodger("run", status=2).stderr
        assert "main-0 | from a file" in lodger("run", "--task", "task.yaml").stdout
        job = lodger("run", "-d", "--set", "task.run=echo from a flag").stdout.strip()
        assert "from a flag" in lodger("logs", job, "-f").stdout
        pulumi("config", "set", "--path", "lodger:cluster.task.run", "echo from the stack file")
        assert "main-0 | from the stack file" in lodger("run").stdout
        assert [each["state"] for each in json.loads(lodger("jobs", "--json").stdout)] == ["succeeded"] * 3

        assert "Nothing is left" in loopback.lodger("down", "dev", "--yes", **variables).stderr
        assert not [record.id for record in world.store.records.values() if not record.foreign]
