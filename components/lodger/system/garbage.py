"""Tunes Python's garbage collector for a process of Lodger's own. A library call leaves it alone."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def collect_rarely() -> None:
    """Imports and the SDKs make objects that all live to the end, so a search for cycles is wasted, also at exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
