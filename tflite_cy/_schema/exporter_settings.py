"""Parses the settings that exporters pack as JSON or as the `repr` of a dict."""

import ast
import json
import re
from typing import Any

MAX_JSON_SIZE = 1 << 20
# A syntax tree takes hundreds of times the memory of its text.
_MAX_LITERAL_SIZE = 1 << 18

_ESCAPE = r"""\\[\\'"nrtxuU]"""
_ATOM = (
    rf"""'(?:[^'\\\n]|{_ESCAPE})*'|"(?:[^"\\\n]|{_ESCAPE})*"|True|False|None"""
    r"|-?[0-9]{1,40}(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?"
)
# Opening brackets, at most one value, closing brackets, then a separator.
_ITEM = re.compile(rf"[\s\[({{]*(?:{_ATOM}|[\])}}])[\s\])}}]*(?:[,:]|\Z)")


def parse_dict(text: str) -> dict[Any, Any] | None:
    """The dict that `text` spells, or None if it is anything else."""
    text = text.rstrip("\0").strip()
    if not text.startswith("{") or len(text) > MAX_JSON_SIZE:
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = _parse_literal(text)
    return value if isinstance(value, dict) else None


def _parse_literal(text: str) -> object:
    if len(text) > _MAX_LITERAL_SIZE or not _has_only_literals(text):
        return None
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _has_only_literals(text: str) -> bool:
    """Keep from the compiler what makes it warn (bad escapes) or overflow its stack (1+1+...)."""
    position = 0
    while position < len(text):
        match = _ITEM.match(text, position)
        if match is None:
            return False
        position = match.end()
    return True
