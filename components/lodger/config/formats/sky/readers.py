"""The reader of each cloud's own parts of SkyPilot's files."""

from typing import Protocol

from lodger.config.formats.context import Context
from lodger.config.formats.draft import Section
from lodger.config.formats.sky import azure, gcp


class CloudReader(Protocol):
    def is_machine(self, name: str) -> bool: ...
    def is_region(self, name: str) -> bool: ...
    def read_workspace(self, workspace: Section) -> None: ...
    def read_config(self, section: Section, context: Context) -> None: ...


READERS: dict[str, CloudReader] = {"azure": azure, "gcp": gcp}
