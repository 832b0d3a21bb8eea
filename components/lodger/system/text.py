"""Turns the bytes of a file into text, and a number into words."""

import json


def decode(raw: bytes, errors: str = "strict") -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark, by the rule of JSON and YAML."""
    return raw.decode(json.detect_encoding(raw), errors)


def counted(number: int, noun: str) -> str:
    """Returns "1 node" or "2 nodes"."""
    return f"1 {noun}" if number == 1 else f"{number} {noun}{'es' if noun.endswith('s') else 's'}"
