"""What the reader of one file may know of the other sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lodger.config.formats.draft import Draft
from lodger.config.formats.location import Location
from lodger.config.yaml_reader import Document


@dataclass(frozen=True)
class Context:
    location: Location
    #: The merged settings of the sources before this file, of those after it, and of all, as far as they are read.
    earlier: Mapping[str, Any]
    later: Mapping[str, Any]
    merged: Mapping[str, Any]
    #: All files of this file's format, in order.
    same_format: Sequence[Document]

    def stated(self, key: str) -> Any:
        """The last value that a file of this format gives a top-level key, so that one may amend another."""
        values = (Draft(document).root.raw(key) for document in reversed(self.same_format))
        return next((value for value in values if value is not None), None)
