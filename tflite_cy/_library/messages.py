"""The runtime's text. Where it is the only signal, it is classified here and nowhere else."""

import re

_LOG_PREFIXES = (b"VERBOSE: ", b"INFO: ", b"WARNING: ", b"ERROR: ")
# The first names the node that failed. The others come before it, in case the log is cut short.
_XNNPACK_FAILURES = ("(TfLiteXNNPackDelegate) failed", "XNNPack delegate failed", "XNNPACK runtime")


def blames_xnnpack(text: str) -> bool:
    """Whether a failure was XNNPACK's. The status code does not say which node failed."""
    return any(phrase in text for phrase in _XNNPACK_FAILURES)


def blames_engine(text: str) -> bool:
    """Whether one of the engine's regions refused its shapes."""
    return "(tflite_cy engine) failed to prepare" in text


def nodes_that_xnnpack_dropped(text: str) -> set[tuple[str, int]]:
    """Give the op and the number of each node that it chose, and then could not build."""
    found = re.findall(r"failed to delegate (\w+) node #(\d+)", text)
    return {(op, int(number)) for op, number in found}


def step_that_xnnpack_refused(text: str) -> int | None:
    """Give the number of a partition that cannot take shapes which builtin kernels might."""
    found = re.search(r"Node number (\d+) \(TfLiteXNNPackDelegate\) failed to prepare", text)
    # The guard's own refusals hold for every kernel, unless they name XNNPACK.
    is_final = " cannot take " in text and not re.search("under XNNPACK,|XNNPACK cannot take", text)
    return int(found[1]) if found and not is_final else None


def failed_step(text: str) -> int | None:
    """Give the step at which an invoke stopped. A callee's own comes earlier in the log."""
    found = re.search(r"Node number (\d+) \([^()]*\) failed to \w+\.\s*\Z", text)
    return int(found[1]) if found else None


def blames_unassigned_variable(text: str) -> bool:
    return "variable != nullptr" in text


def is_runtime_line(line: bytes) -> bool:
    return line.startswith(_LOG_PREFIXES)


def log(message: str) -> None:
    """Keep a message that belongs to no exception."""
    import logging

    logging.getLogger("tflite_cy").info("%s", message)
