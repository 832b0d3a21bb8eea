"""What `lodger run` does on the nodes. None of it reaches the cloud or the Pulumi state."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from lodger.spec.base import Settings, setting
from lodger.spec.values import AnyCase, Duration, Line, Name, Several, Text, Url, matching, without_credentials

VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
VariableName = Annotated[Line, matching(VARIABLE_NAME, "letters, digits and underscores, not starting with a digit")]


class Docker(Settings):
    image: Line | None = setting(None, "Run the commands in a container of this image, with the node's GPUs.")
    container_name: Line = setting("lodger", "The container's name.")
    run_options: Several[Line] = setting((), "More options for `docker run`, split as a shell would.")
    pull: bool = setting(True, "Pull the image before each run. Otherwise it is pulled only when absent.")
    username: Name | None = setting(None, "The user at the image's registry, for `password_secret`.")
    password_secret: VariableName | None = setting(
        None, "The variable in your environment that holds the registry's password. Omitted: the nodes' identity."
    )


class Ray(Settings):
    initialization: Several[Text] = setting((), "Commands run first on every node, outside any container.")
    setup: Several[Text] = setting((), "Commands run next on every node.")
    head_setup: Several[Text] = setting((), "Commands run on the head after `setup`.")
    worker_setup: Several[Text] = setting((), "Commands run on the other nodes after `setup`.")
    head_start: Several[Text] = setting((), "Commands that start Ray on the head.")
    worker_start: Several[Text] = setting((), "Commands that join the other nodes to `$RAY_HEAD_IP`.")
    resources: dict[str, float] = setting(dict, "Resources that a node offers to Ray, over those it detects.")


class Mount(Settings):
    source: Annotated[Line, AfterValidator(without_credentials)] | None = setting(
        None, "The bucket's URL, with or without a path in it. `$NAME` stands for one of the task's variables."
    )
    mode: AnyCase[Literal["mount", "copy"]] = setting(
        "mount", "`copy` downloads the files before `setup`, and later writes stay on the node."
    )
    read_only: bool = setting(False, "The task cannot write to the mount, and the nodes need no right to.")
    sign_in: AnyCase[Literal["auto", "identity", "keys", "sas", "none"]] = setting(
        "auto", "How the nodes sign in. `none` is for a public bucket."
    )

    @property
    def writes(self) -> bool:
        return self.mode == "mount" and not self.read_only


class Mirrors(Settings):
    micromamba: Url = setting(
        "https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0",
        "The folder that holds `micromamba-linux-64` and `micromamba-linux-aarch64` of this release.",
    )
    conda_forge: Url | None = setting(None, "A mirror of the conda-forge channel, also for the task's own `conda`.")


class Task(Settings):
    pools: Several[Name] = setting((), "The pools on which the task runs. Omitted: all.")
    workdir: Line | None = setting(
        None, "A local folder to copy, or a Git URL to clone, to `~/sky_workdir`, where `setup` and `run` start."
    )
    workdir_ref: Line | None = setting(None, "The branch, tag or commit of a Git `workdir`. Omitted: `HEAD`.")
    file_mounts: dict[Line, Line] = setting(dict, "Paths on the nodes, each with the local path to copy there.")
    mounts: dict[Line, Mount] = setting(dict, "Paths on the nodes, each with the bucket to put there.")
    exclude: Several[Line] = setting((), "rsync patterns to leave out of the copies.")
    ignore_files: Several[Line] = setting((), "Names of files, like `.gitignore`, that list more to leave out.")
    envs: dict[VariableName, Text] = setting(dict, "Environment variables for the commands.")
    required_envs: Several[VariableName] = setting((), "Variables taken from your environment at each run.")
    secrets: Several[VariableName] = setting(
        (), "Like `required_envs`, and never stored, logged or put on a command line."
    )
    tools: Several[AnyCase[Literal["auto", "none", "python", "pip", "uv", "conda"]]] = setting(
        ("auto",), "What to install on a node that lacks it. `auto` stands for the tools that the commands name."
    )
    setup: Text | None = setting(None, "A Bash script run on every node first.")
    run: Text | None = setting(None, "A Bash script run on every node once all have finished `setup`.")
    grace_period: Duration = setting(
        "10s", "How long a script that is being stopped gets between SIGTERM and SIGKILL, to save its work."
    )
    docker: Docker = setting(Docker, "A container to run in.")
    ray: Ray = setting(Ray, "Commands that bring up a Ray cluster, before `setup` and `run`.")

    @property
    def commands(self) -> list[str]:
        """Every script and command, in the order in which they run."""
        ray = self.ray
        for_ray = (ray.initialization, ray.setup, ray.head_setup, ray.worker_setup, ray.head_start, ray.worker_start)
        return [text for group in (*for_ray, (self.setup, self.run)) for text in group if text]
