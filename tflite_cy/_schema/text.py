"""Turns a file of labels or settings into text."""

import json

from tflite_cy.errors import ModelError


def decode_text(data: bytes, name: str) -> str:
    """Read UTF-8, UTF-16 or UTF-32. `name` is what an error calls the file."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"{name} is not {error.encoding.upper()} text: see line {line}"
        raise ModelError(f"{problem}. Save it as UTF-8.") from None
