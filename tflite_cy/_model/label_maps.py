"""Reads the class names in structured files: JSON, Ultralytics' YAML and TensorFlow's .pbtxt."""

import re

from tflite_cy._schema.exporter_settings import parse_dict

_SETTINGS_KEYS = ("names", "labels", "classes", "id2label")
_QUOTED = r"""'(?:[^'\\\n]|\\.|'')*'|"(?:[^"\\\n]|\\.)*\""""
_PBTXT_START = re.compile(r"^\s*item\s*:?\s*[{<]", re.MULTILINE)
_PBTXT_TOKEN = re.compile(rf"#[^\n]*|(?P<key>\w+)\s*:\s*(?P<value>{_QUOTED}|-?\w+)|\w+|[{{}}<>]")
# The key, what follows it on its line, and the lines below that are indented, items or comments.
_YAML_NAMES = re.compile(r"^names:(.*)((?:\n(?:[ \t#-].*)?$)*)", re.MULTILINE)
_YAML_ITEM = re.compile(rf"(?:([0-9]{{1,9}})\s*:(?:\s+|$))?({_QUOTED}|.*?)(?:\s+#.*)?")


def numbered_names(text: str) -> dict[int, str] | None:
    """Give each name by its number, or None if the text is in none of these forms."""
    text = re.sub("\r\n?", "\n", text)
    # Wrapped, so that a bare list parses too.
    wrapped = parse_dict('{"names": ' + text.rstrip("\0") + "}") or {}
    if isinstance(wrapped.get("names"), list | dict):
        return names_in_settings(wrapped) or names_in_settings(wrapped["names"])
    if is_pbtxt(text):
        return _pbtxt_names(text)
    block = _YAML_NAMES.search(text)
    return (block and _yaml_names(*block.groups())) or None


def is_pbtxt(text: str) -> bool:
    return bool(_PBTXT_START.search(text))


def names_in_settings(settings: object) -> dict[int, str]:
    """Find the names in an exporter's dict, as a list or by number."""
    if not isinstance(settings, dict):
        return {}
    names = next((settings[key] for key in _SETTINGS_KEYS if key in settings), None)
    if isinstance(names, list | tuple):
        names = dict(enumerate(names))
    if not isinstance(names, dict):
        return {}
    if _is_by_name(names):
        names = {index: name for name, index in names.items()}
    # ImageNet's index has an id and a name for each class.
    names = {
        key: name[-1] if isinstance(name, list) and len(name) == 2 else name
        for key, name in names.items()
    }
    if not all(
        re.fullmatch("[0-9]{1,9}", str(index)) and isinstance(name, str | int)
        for index, name in names.items()
    ):
        return {}
    return {int(index): str(name) for index, name in names.items()}


def _is_by_name(names: dict[object, object]) -> bool:
    """Keras' `class_indices` go from each folder's name, which may be digits, to 0, 1, 2..."""
    if not all(type(index) is int for index in names.values()):
        return False
    is_count = set(names.values()) == set(range(len(names)))
    if is_count and all(isinstance(key, str) for key in names):
        return True
    return not all(str(key).isdigit() for key in names)


def _pbtxt_names(text: str) -> dict[int, str]:
    """An item's `name` may be an id, so its `display_name` wins. Its keypoints have ids too."""
    items: list[dict[str, str]] = []
    depth = 0
    for token in _PBTXT_TOKEN.finditer(text):
        if token[0] in ("{", "<"):
            items += [] if depth else [{}]
            depth += 1
        elif token[0] in ("}", ">"):
            depth = max(depth - 1, 0)
        elif token["key"] and depth == 1:
            items[-1][token["key"]] = _unquoted(token["value"])
    if not all(re.fullmatch("[0-9]{1,9}", item.get("id", "")) for item in items):
        return {}
    return {int(item["id"]): item.get("display_name") or item.get("name", "") for item in items}


def _yaml_names(same_line: str, below: str) -> dict[int, str]:
    lines = [line.strip() for line in f"{same_line}{below}".split("\n")]
    items = [line.removeprefix("- ").strip() for line in lines if line and line[0] != "#"]
    if items and items[0].startswith(("[", "{")):
        listing = re.sub(rf"({_QUOTED})|\s#.*", r"\1", "\n".join(items)).rstrip()[1:-1]
        items = re.findall(rf"(?:[0-9]+\s*:\s+)?(?:{_QUOTED})|[^,\s][^,]*", listing)
    names = {}
    for position, item in enumerate(items):
        if match := _YAML_ITEM.fullmatch(" ".join(item.split())):
            names[int(match[1] or position)] = _unquoted(match[2])
    return names


def _unquoted(value: str) -> str:
    if not re.fullmatch(_QUOTED, value):
        return value
    inner = value[1:-1].replace("''", "'") if value[0] == "'" else value[1:-1]
    # Protobuf writes each byte of UTF-8 as an octal escape.
    escaped = re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), inner.encode())
    return re.sub(r"""\\(['"\\])""", r"\1", escaped.decode(errors="replace"))
