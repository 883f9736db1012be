"""Puts an error in one line, for a program's user rather than its author."""

from collections.abc import Iterable

from tflite_cy._schema.op_traits import advice_on
from tflite_cy.errors import TFLiteError, UnresolvedOpError

# The runtime can list every tensor of a model in one message.
_LONGEST_MESSAGE = 500
_ADVICE = {
    "Flex": "Flex ops run through TensorFlow, which pip install 'tflite_cy[flex]' adds.",
    "Edge TPU": "The model is compiled for an Edge TPU: use its uncompiled version here.",
    "MediaPipe": "MediaPipe has its own code for {ops}: run the model with the mediapipe package.",
    "custom": "A custom op needs code: in Python, pass custom_ops= to tflite_cy.Interpreter.",
}


def explain_error(error: Exception) -> str:
    """Give one short line. For missing ops, it says what to install or which model to use."""
    if isinstance(error, UnresolvedOpError) and error.ops:
        return explain_missing(error.ops, error._refusals)
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    text = " ".join(str(error).split())
    if not isinstance(error, TFLiteError):
        text = f"{type(error).__name__}: {text}"
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}..."


def explain_missing(ops: Iterable[str], refusals: Iterable[str]) -> str:
    names = sorted(set(ops))
    advice = advice_on(names, _ADVICE)
    return f"nothing supplies {', '.join(names)}. {' '.join([*refusals, *advice])}"
