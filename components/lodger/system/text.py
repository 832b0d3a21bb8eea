"""Turns the bytes of a user's file into text."""

import json


def decode(raw: bytes, errors: str = "strict") -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark, by the rule of JSON and YAML."""
    return raw.decode(json.detect_encoding(raw), errors)
