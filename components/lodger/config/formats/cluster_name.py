"""Names from other tools' files, in the characters that Lodger's names take."""

import re
import unicodedata

from lodger.config.formats.draft import Section

_LONGEST = 40


def plain_name(written: str) -> str:
    unaccented = "".join(each for each in unicodedata.normalize("NFKD", written) if not unicodedata.combining(each))
    return re.sub(r"[^A-Za-z0-9_-]+", "-", unaccented).strip("-_")


def read_cluster_name(section: Section, key: str) -> None:
    if (written := section.text(key)) is None:
        return
    name = plain_name(plain_name(written)[:_LONGEST])
    if not name:
        section.skip(key, "it has no letter or digit that a cloud takes in a name.")
    elif name != written.strip():
        section.note(key, f"the cluster is called {name}.")
    section.put(key, ("name",), name)
