"""The stack's last state, for a running Pulumi program, which the engine does not tell it.

It comes from `pulumi stack export`. The engine's own `readStackResourceOutputs` crashes CLIs before 3.135 on a stack
that has no state, and leaves out ids, protection and what is about to be deleted.
"""

from functools import lru_cache

import pulumi

from lodger.errors import LodgerError
from lodger.plan.stored import StoredState
from lodger.system.outputs import is_mocked
from lodger.system.programs import call_for_json


def last_state() -> StoredState:
    return StoredState() if is_mocked() else _export(pulumi.runtime.get_root_resource())


@lru_cache(maxsize=1)
def _export(run: object) -> StoredState:
    """Once for each `run`. With the Automation API, one process holds many runs."""
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    command = ["pulumi", "stack", "export", "--non-interactive", f"--stack={stack}"]
    try:
        return StoredState.parse(call_for_json(command, variables={"PULUMI_SKIP_UPDATE_CHECK": "true"}))
    except LodgerError as error:
        raise pulumi.RunError(
            "Lodger cannot read the stack's state, which tells it what to keep, so it has changed nothing. "
            f"The program needs the pulumi command on its PATH, logged in to this stack's backend.\n{error}"
        ) from None
