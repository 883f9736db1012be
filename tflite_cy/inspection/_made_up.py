"""Prepares and feeds a graph whose real inputs are not known.

A file gives each free axis a length of 1 to stand in, which a convolution, for one, may refuse.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy._interpreter.interpreter import Interpreter, Signature
from tflite_cy.errors import AllocationError, ShapeError, UnresolvedOpError
from tflite_cy.tuning import made_up_values

from ._entry_points import EntryPoint, Port, entry_point

# Usual sides of a picture, then lengths of a sound.
_LIKELY_LENGTHS = (64, 224, 256, 512, 1024, 16000)
_MOST_ELEMENTS = 1 << 22


def made_up_inputs(interpreter: Interpreter, signature: str | None = None) -> list[NDArray[Any]]:
    """Give an array for each argument of `run`: noise, or zeros for plain integers.

    The shapes are the declared ones. If the graph refuses those, it is resized to the first of a
    few usual lengths that its free axes take. The inputs are overwritten.
    """
    runner = interpreter if signature is None else interpreter.signature(signature)
    entry = entry_point(interpreter.model, signature)
    prepare_at_any_size(runner, entry)
    noise = np.random.default_rng(0)
    return [made_up_values(runner.inputs[entry.inputs.index(p)], noise) for p in entry.arguments]


def prepare_at_any_size(runner: Interpreter | Signature, entry: EntryPoint) -> None:
    """If no likely length serves, raise the error that the declared shapes gave."""
    try:
        runner.allocate_tensors()
    except UnresolvedOpError:
        raise
    except (AllocationError, ShapeError):
        free = [port for port in entry.arguments if -1 in port.shape_signature]
        for length in _LIKELY_LENGTHS if free else ():
            shapes = {
                entry.inputs.index(port): _likely_shape(port, length, entry.has_free_size)
                for port in free
            }
            if max(map(math.prod, shapes.values())) > _MOST_ELEMENTS:
                break
            with suppress(AllocationError, ShapeError):
                runner.resize_inputs(shapes)
                runner.allocate_tensors()
                return
        raise


def _likely_shape(port: Port, length: int, has_batch: bool) -> tuple[int, ...]:
    shape = tuple(length if axis == -1 else axis for axis in port.shape_signature)
    is_batch = has_batch and len(shape) > 1 and port.shape_signature[0] == -1
    return (1, *shape[1:]) if is_batch else shape
