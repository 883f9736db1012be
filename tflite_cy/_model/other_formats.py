"""Says what a file is when it is not a TFLite model."""

import re

from tflite_cy._schema.fields import FILE_IDENTIFIER
from tflite_cy.errors import ModelError

HEAD_SIZE = 512

_DECOMPRESS = "decompress it first"
_CONVERT = "convert it to .tflite first"
_DOWNLOAD = "the download probably failed, or fetched a page in place of the raw file"

# A pattern for the first bytes, what that makes the file, and what to do. The first match wins.
_FORMATS = (
    (rb"\x1f\x8b", "a gzip file", _DECOMPRESS),
    (rb"BZh[1-9]", "a bzip2 file", _DECOMPRESS),
    (rb"\xfd7zXZ\0", "an xz file", _DECOMPRESS),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard file", _DECOMPRESS),
    (rb".{257}ustar", "a tar archive", "extract the .tflite file from it"),
    (rb"PK\x03\x04.{26}[^/]{0,200}/data\.pkl", "a PyTorch checkpoint (a zip archive)", _CONVERT),
    (
        rb"PK\x03\x04.{26}metadata\.json.*keras_version",
        "a Keras model (a zip archive)",
        _CONVERT,
    ),
    (
        rb"\0{0,4}PK(\x03\x04|\x05\x06)",
        "a zip archive or a MediaPipe .task bundle",
        "unzip it and load the .tflite file inside",
    ),
    (rb"LITERTLM", "a .litertlm bundle", "run it with LiteRT-LM"),
    (rb"\x89HDF\r\n", "an HDF5 file, such as a Keras .h5 model", _CONVERT),
    (rb"GGUF", "a GGUF model", _CONVERT),
    (rb".{4}ORTM", "an ONNX Runtime (.ort) model", _CONVERT),
    (rb".{4}ET[0-9]{2}", "an ExecuTorch (.pte) model", _CONVERT),
    (rb".{4}M001", "a model's metadata on its own", "load the .tflite file that it describes"),
    (rb'.{4}\0{4}\{"', "a safetensors file", _CONVERT),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as an old PyTorch checkpoint", _CONVERT),
    # Both protobufs open with a small version number. SavedModel's first graph then opens with
    # a nested message, where ONNX has the name of its producer.
    (rb"\x08\x01\x12[\x80-\xff]{1,4}.\x0a", "a TensorFlow SavedModel", _CONVERT),
    (rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model", _CONVERT),
    (rb"\x0a.{1,5}\x0a.{1,200}\x12.(Placeholder|Const)", "a TensorFlow GraphDef", _CONVERT),
    (rb"\x93NUMPY", "a NumPy array file", "pass the .tflite file as the model"),
    (rb"\x89PNG|\xff\xd8\xff", "an image", "pass the .tflite file as the model"),
    (rb"RIFF.{4}WAVE", "a WAV file", "pass the .tflite file as the model"),
    (rb"\x7fELF", "a program or a shared library", "pass the .tflite file as the model"),
    (
        rb"version https://(git-lfs|hawser)\.github\.com/spec/",
        "a Git LFS pointer",
        "run `git lfs pull` to fetch the real file",
    ),
    (rb"(?i)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype html|html|head|body)\b", "an HTML page", _DOWNLOAD),
    (rb"(\xef\xbb\xbf)?\s*<\?xml", "an XML document", _DOWNLOAD),
    (rb'(\xef\xbb\xbf)?\s*\{\s*"', "a JSON document", "pass the binary .tflite file"),
    (rb"[ -~]+\.tflite\Z", "a file name", "give a path as str or pathlib.Path"),
    (rb"[\t\r\n -~]{8,}\Z", "plain text", "pass the binary .tflite file"),
)


def require_tflite(head: bytes) -> None:
    """Raise ModelError unless `head`, the first `HEAD_SIZE` bytes of a file, begins a model."""
    if head[4:8] == FILE_IDENTIFIER:
        return
    if not head:
        raise ModelError("it is empty (0 bytes), not a TFLite model")
    for pattern, kind, advice in _FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"it is {kind}, not a TFLite model; {advice}")
    if len(head) < 8:
        raise ModelError(f"it is truncated: {len(head)} bytes are too few for a TFLite model")
    raise ModelError(
        f"it is not a TFLite model: expected {FILE_IDENTIFIER!r} at byte 4, "
        f"but it starts with {head[:12]!r}"
    )
