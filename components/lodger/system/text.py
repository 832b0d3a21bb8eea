"""Turns the bytes of a user's file into text."""

import json


def decode(raw: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark: JSON's rule, which is also YAML's."""
    return raw.decode(json.detect_encoding(raw), errors)
