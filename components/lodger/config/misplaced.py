"""Finds Lodger's settings in the parts of Pulumi's files that never reach Lodger."""

from collections.abc import Iterator

from lodger.config.stack_config import CLUSTER, KEYS
from lodger.config.yaml_reader import Document
from lodger.errors import Problem, closest
from lodger.spec.layers import KeyPath, value_at
from lodger.spec.setting_types import is_setting

_STACK_FILE_KEYS = ("config", "encryptedkey", "encryptionsalt", "environment", "secretsprovider")
#: What Pulumi.yaml may say of a config key.
_DECLARATION = ("default", "description", "items", "secret", "type", "value")
_INDENT = f"Indent it under {CLUSTER}."


def in_stack_file(document: Document) -> Iterator[Problem]:
    for key in document.data:
        # A key of the user's own may be there to hold an anchor.
        if key not in _STACK_FILE_KEYS and key not in document.aliased:
            meant = closest(key, _STACK_FILE_KEYS)
            fix = f"Did you mean '{meant}'?" if meant and not is_setting((key,)) else _fix(key)
            yield _at(document, (key,), f"has no effect, because Pulumi reads no such key at the top level. {fix}")
    yield from _later_documents(document)


def in_project_file(document: Document) -> Iterator[Problem]:
    for key in document.data:
        if key != "name" and (key in KEYS or is_setting((key,))):
            yield _at(document, (key,), f"has no effect at the top level. Put it in a stack file's {CLUSTER}.")
    for key, value in document.data["config"].items():
        for inner in value if key in KEYS and isinstance(value, dict) else ():
            if inner not in _DECLARATION:
                yield _at(document, ("config", key, inner), f"must be under `value:` in this file's {key}.")
    yield from _later_documents(document)


def beside_cluster(document: Document, project: str) -> Iterator[Problem]:
    """Keys under `config` that look like Lodger's, and that Pulumi gives to the program or to a provider."""
    for key in document.data["config"]:
        namespace, _, name = key.rpartition(":")
        if (namespace or project) == "lodger" or key == "gcp:project":
            continue
        path = tuple(name.split(".")) if namespace in ("", project) else (namespace, *name.split("."))
        if (meant := f"lodger:{name}") in KEYS and (namespace in ("", project) or closest(namespace, ["lodger"])):
            yield _at(document, ("config", key), f"has no effect on the cluster. Did you mean '{meant}'?")
        elif is_setting(path):
            yield _at(document, ("config", key), f"has no effect on the cluster. Set {'.'.join(path)} under {CLUSTER}.")


def hidden(document: Document, under: KeyPath, own: object) -> Iterator[Problem]:
    """The settings in Pulumi.yaml that a stack with a lodger:cluster of its own does without."""
    shared = value_at(document.data, under)
    for key in shared if isinstance(shared, dict) and isinstance(own, dict) else ():
        if value_at(own, (key,)) is None:
            message = f"has no effect, because the stack file's {CLUSTER} replaces this one whole. Repeat it there."
            yield _at(document, (*under, key), message)


def _fix(key: str) -> str:
    return "Indent it under config." if ":" in key else _INDENT


def _later_documents(document: Document) -> Iterator[Problem]:
    if document.unread_from:
        yield Problem(
            f"{document.source}:{document.unread_from}",
            "what follows has no effect, because Pulumi reads only the first YAML document. Move it above this line.",
        )


def _at(document: Document, path: KeyPath, message: str) -> Problem:
    return Problem(f"{path[-1]} ({document.place(path)})", message)
