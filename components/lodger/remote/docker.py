"""The scripts that start a task's container, and the command that enters it."""

import shlex
from collections.abc import Sequence

from lodger.remote.copies import Copy, shell_path
from lodger.remote.session import shell_file
from lodger.spec.task import Docker

#: Uses sudo only where the user is not in the docker group, and then with the user's own registry logins.
_RUN_DOCKER = (
    "run_docker() { if docker version >/dev/null 2>&1 </dev/null; "
    'then docker "$@"; else sudo -n docker --config "$HOME/.docker" "$@"; fi; }'
)
#: Each default, with the options by which a user takes it over. Docker refuses some of them twice.
_DEFAULTS = {
    "--network=host": {"--network", "--net"},
    # The 64 MB of shared memory that a container gets otherwise is too little for Ray, NCCL or a data loader.
    "--ipc=host": {"--ipc", "--shm-size"},
}
_INFINIBAND = "[[ ! -e /dev/infiniband ]] || options+=(--device=/dev/infiniband --cap-add=IPC_LOCK --ulimit=memlock=-1)"


def split_options(docker: Docker) -> list[str]:
    """Raises a `ValueError` for a quote that is left open."""
    return [word for line in docker.run_options for word in shlex.split(line)]


def start_script(docker: Docker, copies: Sequence[Copy], *, has_gpus: bool) -> str:
    own = split_options(docker)
    given = {word.partition("=")[0] for word in own}
    defaults = [option for option, rivals in _DEFAULTS.items() if not rivals & given]
    lines = [
        shell_file("prepare.sh"),
        _RUN_DOCKER,
        f"image={shlex.quote(str(docker.image))}",
        f"options=({shlex.join(['--init', '--entrypoint=sleep', *defaults])})",
        _INFINIBAND,
        "need_docker",
    ]
    if has_gpus:
        nvidia = "need_nvidia_toolkit" + ("" if "--gpus" in given else "; options+=(--gpus=all)")
        lines.append(f"if [[ -e /dev/kfd ]]; then options+=(--device=/dev/kfd --device=/dev/dri); else {nvidia}; fi")
    pull = 'run_docker pull "$image"'
    lines.append(pull if docker.pull else f'run_docker image inspect "$image" >/dev/null 2>&1 || {pull}')
    if any(copy.target.startswith("~") for copy in copies):
        lines.append('image_home=$(run_docker run --rm --entrypoint=printenv "$image" HOME)')
    for target in dict.fromkeys(copy.target for copy in copies):
        # Docker reads the option as CSV.
        field = target.replace('"', '""')
        lines.append(
            f"options+=(--mount 'type=bind,\"source='{shell_path(field)}'\",\"target='"
            f"{shell_path(field, 'image_home')}'\"')"
        )
    lines.append(f'need_container {shlex.quote(docker.container_name)} "$image" "${{options[@]}}" {shlex.join(own)}')
    return "\n".join(lines)


def enter_command(docker: Docker) -> list[str]:
    """Runs its further arguments in the container, with stdin attached. Empty when the task has no container."""
    if docker.image is None:
        return []
    return ["sh", "-c", f'{_RUN_DOCKER}; run_docker "$@"', "sh", "exec", "--interactive", docker.container_name]
