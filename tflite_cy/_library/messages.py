"""The runtime's text. Where it is the only signal, it is classified here and nowhere else."""

_LOG_PREFIXES = (b"VERBOSE: ", b"INFO: ", b"WARNING: ", b"ERROR: ")
# The first names the node that failed. The others come before it, in case the log is cut short.
_XNNPACK_FAILURES = ("(TfLiteXNNPackDelegate) failed", "XNNPack delegate failed", "XNNPACK runtime")


def blames_xnnpack(text: str) -> bool:
    """Whether a failure was XNNPACK's. The status code does not say which node failed."""
    return any(phrase in text for phrase in _XNNPACK_FAILURES)


def is_runtime_line(line: bytes) -> bool:
    return line.startswith(_LOG_PREFIXES)


def log(message: str) -> None:
    """Keep a message that belongs to no exception."""
    import logging

    logging.getLogger("tflite_cy").info("%s", message)
