"""Reads `--role`: a built-in role or a role file, and the scope at which it is held."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lodger.config.yaml_reader import read_file
from lodger.errors import InputError, near_miss
from lodger.model import clouds
from lodger.model.permissions import Assignment, Role
from lodger.settings.models import Cloud


def parse_assignments(written: Sequence[str], cloud: Cloud, folder: Path) -> tuple[Assignment, ...]:
    """Reads each text as `ROLE[@SCOPE]`. A role file's path is relative to `folder`."""
    assignments = []
    for text in written:
        # Both a path and a service account's scope may hold an @.
        cuts = [len(text), *(found.start() for found in re.finditer("@", text))]
        cut = next((cut for cut in cuts if _is_file(folder, text[:cut])), min(cuts))
        role, scope = text[:cut], text[cut + 1 :]
        if cut < len(text) and not scope:
            raise InputError.at(f"role '{text}'", "has nothing after the @. Add a scope, or drop the @.")
        roles = _file_roles(folder / role, role) if _is_file(folder, role) else [_built_in(role, cloud)]
        assignments += [Assignment(each, clouds.access(cloud).parse_scope(scope) if scope else None) for each in roles]
    return tuple(assignments)


def _is_file(folder: Path, written: str) -> bool:
    return os.path.isfile(folder / written)  # noqa: PTH113 (Path.is_file raises on a name that is too long)


def _built_in(name: str, cloud: Cloud) -> Role:
    roles = {role.name.removeprefix("roles/"): role for role in clouds.access(cloud).BUILT_IN}
    for known, role in roles.items():
        if name.removeprefix("roles/").lower() == known.lower():
            return role
    raise InputError.at(
        f"role '{name}'",
        f"is neither a file nor a built-in role that Lodger knows.{near_miss(name.removeprefix('roles/'), roles)} "
        f"Give a file as az or gcloud prints it, or one of: {', '.join(roles)}.",
    )


def _file_roles(path: Path, source: str) -> list[Role]:
    try:
        contents = [json.loads(path.read_bytes())]  # YAML would refuse the tabs that JSON allows.
    except (ValueError, OSError, RecursionError):
        contents = [document.data for document in read_file(path, source)]
    roles = [role for content in contents for role in _roles_in(content, path.stem, source)]
    if not roles:
        raise InputError.at(
            source,
            "holds no role. Give the output of `az role definition list`, `gcloud iam roles describe` "
            "or `lodger permissions --role-file`.",
        )
    return roles


def _roles_in(content: Any, name: str, source: str) -> Iterator[Role]:
    if isinstance(content, list):
        for item in content:
            yield from _roles_in(item, name, source)
    if not isinstance(content, dict):
        return
    fields = {key.lower(): value for key, value in content.items()}
    name = str(fields.get("rolename") or fields.get("title") or fields.get("name") or name)
    if "actions" in fields or "includedpermissions" in fields:
        allowed, excepted = fields.get("actions") or fields.get("includedpermissions"), fields.get("notactions")
        yield Role(name, _texts(allowed, source), _texts(excepted, source))
    for inner in ("properties", "permissions"):
        yield from _roles_in(fields.get(inner), name, source)


def _texts(value: Any, source: str) -> tuple[str, ...]:
    if value is not None and not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise InputError.at(source, "must give its permissions as a list of text.")
    return tuple(item.strip() for item in value or ())
