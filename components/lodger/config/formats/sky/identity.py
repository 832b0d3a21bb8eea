"""The `remote_identity` of a SkyPilot config."""

from fnmatch import fnmatchcase

from lodger.config.formats.context import Context
from lodger.config.formats.draft import Section
from lodger.spec.layers import value_at

_IDENTITY_MODES = ("local_credentials", "service_account", "no_upload")


def read_identity(section: Section, cluster: object, context: Context) -> None:
    identity = _identity_for(section, cluster)
    if identity and identity.lower() in _IDENTITY_MODES:
        _no_identity(section, context)
    elif identity:
        section.put("remote_identity", ("identity", "existing"), identity)


def _identity_for(section: Section, cluster: object) -> str | None:
    """A list maps patterns of cluster names to identities, and the first match counts."""
    if not isinstance(section.get("remote_identity"), list | dict):
        return (section.text("remote_identity") or "").strip()
    rules = [(pattern, each.text(pattern)) for each in section.sections("remote_identity") for pattern in each.data]
    name = str(cluster or "")
    identity = next((identity for pattern, identity in rules if fnmatchcase(name, pattern)), None)
    if not name:
        section.note("remote_identity", "only '*' can match a cluster with no name of its own. Pass --set name=NAME")
    elif identity is None:
        section.skip("remote_identity", f"no pattern matches the cluster's name, {name}.")
    return identity


def _no_identity(section: Section, context: Context) -> None:
    section.note("remote_identity", "nodes get no credentials, and no identity unless the `identity` setting asks.")
    if value_at(context.earlier, ("identity",)) == {"existing": value_at(context.earlier, ("identity", "existing"))}:
        section.draft.put(("identity",), None, section.at("remote_identity"))
