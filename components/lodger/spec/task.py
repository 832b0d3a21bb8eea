"""What `lodger run` does on the nodes. None of it reaches the cloud or the Pulumi state."""

from typing import Annotated

from lodger.spec.base import Settings, setting
from lodger.spec.values import Line, Several, Text, matching

VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
VariableName = Annotated[Line, matching(VARIABLE_NAME, "letters, digits and underscores, not starting with a digit")]


class Docker(Settings):
    image: Line | None = setting(None, "Run the commands in a container of this image, with the node's GPUs.")
    container_name: Line = setting("lodger", "The container's name.")
    run_options: Several[Line] = setting((), "More options for `docker run`, split as a shell would.")
    pull: bool = setting(True, "Pull the image before each run. Otherwise it is pulled only when absent.")


class Ray(Settings):
    initialization: Several[Text] = setting((), "Commands run first on every node, outside any container.")
    setup: Several[Text] = setting((), "Commands run next on every node.")
    head_setup: Several[Text] = setting((), "Commands run on the head after `setup`.")
    worker_setup: Several[Text] = setting((), "Commands run on the other nodes after `setup`.")
    head_start: Several[Text] = setting((), "Commands that start Ray on the head.")
    worker_start: Several[Text] = setting((), "Commands that join the other nodes to `$RAY_HEAD_IP`.")
    resources: dict[str, float] = setting(dict, "Resources that a node offers to Ray, over those it detects.")


class Task(Settings):
    workdir: Line | None = setting(None, "A local folder to copy to `~/sky_workdir`, where `setup` and `run` start.")
    file_mounts: dict[Line, Line] = setting(dict, "Paths on the nodes, each with the local path to copy there.")
    exclude: Several[Line] = setting((), "rsync patterns to leave out of the copies.")
    ignore_files: Several[Line] = setting((), "Names of files, like `.gitignore`, that list more to leave out.")
    envs: dict[VariableName, Text] = setting(dict, "Environment variables for the commands.")
    required_envs: Several[VariableName] = setting((), "Variables taken from your environment at each run.")
    secrets: Several[VariableName] = setting(
        (), "Like `required_envs`, and never stored, logged or put on a command line."
    )
    setup: Text | None = setting(None, "A Bash script run on every node first.")
    run: Text | None = setting(None, "A Bash script run on every node once all have finished `setup`.")
    docker: Docker = setting(Docker, "A container to run in.")
    ray: Ray = setting(Ray, "Commands that bring up a Ray cluster, before `setup` and `run`.")
