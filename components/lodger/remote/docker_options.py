"""The options of `docker run`: the user's own, and Lodger's defaults beside them."""

import shlex

from lodger.spec.task import Docker

_HOST_NETWORK = "--network=host"
#: Each default, with the options by which a user takes it over. Docker refuses some of them twice.
_DEFAULTS = {
    _HOST_NETWORK: {"--network", "--net"},
    # The 64 MB of shared memory that a container gets otherwise is too little for Ray, NCCL or a data loader.
    "--ipc=host": {"--ipc", "--shm-size"},
}


def split_options(docker: Docker) -> list[str]:
    """Raises a `ValueError` for a quote that is left open."""
    return [word for line in docker.run_options for word in shlex.split(line)]


def given_options(docker: Docker) -> set[str]:
    return {word.partition("=")[0] for word in split_options(docker)}


def default_options(docker: Docker) -> list[str]:
    return [option for option, rivals in _DEFAULTS.items() if not rivals & given_options(docker)]


def sees_the_nodes_cards(docker: Docker) -> bool:
    if docker.image is None or _HOST_NETWORK in default_options(docker):
        return True
    return any(word == "host" or word in ("--net=host", _HOST_NETWORK) for word in split_options(docker))
