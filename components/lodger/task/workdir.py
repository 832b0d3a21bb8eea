"""Tells a Git workdir from a local one."""

import re

from lodger.spec.task import Task

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|[\w.-]+@[\w.-]+:")
_ONLY_GIT = re.compile(r"(ssh|git)://.+|[\w.-]+@[\w.-]+:.+|(https?|file)://.+(\.git/?|/_git/.+)")
_MAYBE_GIT = re.compile(r"(https?|file)://.+")
_LOGIN = re.compile(r"https?://[^/]*@")


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def git_url(task: Task) -> str | None:
    """None for a local folder. Raises a `ValueError` for a URL that cannot be cloned."""
    url = task.workdir or ""
    if not is_url(url):
        return None
    if _LOGIN.match(url):
        raise ValueError("holds a login, which would be stored. Take it out, and list GIT_TOKEN under task.secrets.")
    if _ONLY_GIT.fullmatch(url) or (task.workdir_ref and _MAYBE_GIT.fullmatch(url)):
        return url
    raise ValueError(
        "is a URL, but not one of a Git repository. For a repository, end it with .git or set task.workdir_ref. "
        "For a bucket, use task.mounts with mode: copy."
    )
