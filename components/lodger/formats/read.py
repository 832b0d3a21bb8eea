"""Recognises each input file by its content and turns it into a layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lodger.errors import InputError
from lodger.formats.yaml_reader import read_file
from lodger.spec.layers import Layer


@dataclass(frozen=True)
class InputFile:
    path: Path
    #: Its name in messages: the path as the user wrote it.
    source: str
    from_command_line: bool = False


def read_layers(files: Sequence[InputFile], overrides: Sequence[Layer]) -> list[Layer]:
    """The files' layers, in order. `overrides` will be merged over them, and may decide the cloud."""
    layers = []
    for file in files:
        documents = read_file(file.path, file.source)
        if len(documents) != 1 or not isinstance(documents[0].data, dict):
            raise InputError.at(file.source, "must hold one map of settings.")
        places = documents[0].places_under()
        layers.append(Layer(file.source, documents[0].data, places, from_command_line=file.from_command_line))
    return layers
