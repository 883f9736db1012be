"""Says what a file is when it is not a TFLite model."""

import re

from tflite_cy._schema.fields import FILE_IDENTIFIER
from tflite_cy.errors import ModelError

HEAD_SIZE = 512
ZIP = "a zip archive or a MediaPipe .task bundle"

_CONVERT = "convert it to .tflite first"
_PASS_MODEL = "pass the .tflite file as the model"

# A pattern for the first bytes, what that makes the file, and what to do. The first match wins.
_FORMATS = (
    (rb"\x1f\x8b|.{257}ustar", "a gzip file or a tar archive", "extract the .tflite file from it"),
    (rb"PK\x03\x04.{26}[^/]{0,200}/data\.pkl", "a PyTorch checkpoint", _CONVERT),
    (rb"\x89HDF|PK\x03\x04.{26}metadata\.json.*keras", "a Keras model or an HDF5 file", _CONVERT),
    # MediaPipe aligns each file with up to four zeros, the first one too.
    (rb"\0{0,4}PK\x03\x04", ZIP, "unzip it and load the .tflite file inside"),
    (rb"LITERTLM", "a .litertlm bundle", "run it with LiteRT-LM"),
    # Both protobufs open with a small version number.
    (rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model or a SavedModel", _CONVERT),
    (rb"\x89PNG|\xff\xd8\xff|RIFF|\x93NUMPY", "an image, a sound or an array", _PASS_MODEL),
    (rb"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to fetch the real file"),
    (
        rb"\s*<[!?hH]",
        "an HTML page or XML",
        "the download probably failed, or fetched a page in place of the raw file",
    ),
    (rb"[ -~]+\.tflite\Z", "a file name", "give a path as str or pathlib.Path"),
    (rb"[\t\r\n -~]{8,}\Z", "plain text", _PASS_MODEL),
)


def is_tflite(head: bytes | memoryview) -> bool:
    return head[4:8] == FILE_IDENTIFIER


def is_bundle(head: bytes) -> bool:
    """Whether it begins a zip that may hold models. One with a zip at its end is a model."""
    return not is_tflite(head) and _identify(head)[0] == ZIP


def require_tflite(head: bytes) -> None:
    """Raise ModelError unless `head`, the first `HEAD_SIZE` bytes of a file, begins a model."""
    if is_tflite(head):
        return
    if not head:
        raise ModelError("it is empty (0 bytes), not a TFLite model")
    kind, advice = _identify(head)
    if kind:
        raise ModelError(f"it is {kind}, not a TFLite model; {advice}")
    if len(head) < 8:
        raise ModelError(f"it is truncated: {len(head)} bytes are too few for a TFLite model")
    raise ModelError(
        f"it is not a TFLite model: expected {FILE_IDENTIFIER!r} at byte 4, "
        f"but it starts with {head[:12]!r}"
    )


def _identify(head: bytes) -> tuple[str, str]:
    found = (row[1:] for row in _FORMATS if re.match(row[0], head, re.DOTALL))
    return next(found, ("", ""))
