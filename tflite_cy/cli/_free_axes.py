"""Prepares a graph before its inputs are known.

A file gives each free axis a length of 1 to stand in, which a convolution, for one, may refuse.
"""

import math

from tflite_cy._describe import EntryPoint, Port
from tflite_cy.errors import AllocationError, ShapeError, UnresolvedOpError

from ._loading import Runner

# Usual sides of a picture, then lengths of a sound.
_LIKELY_LENGTHS = (64, 224, 256, 512, 1024, 16000)
_MOST_ELEMENTS = 1 << 22


def has_free_size(entry: EntryPoint) -> bool:
    """Whether an input has a free axis that is not a batch's."""
    return any(_likely_shape(port, 0) != _likely_shape(port, 1) for port in entry.arguments)


def try_to_prepare(runner: Runner, entry: EntryPoint) -> Exception | None:
    """Prepare the graph at its declared shapes. Give an error that other lengths may mend."""
    try:
        runner.allocate_tensors()
    except (AllocationError, ShapeError) as error:
        is_fixed = not any(-1 in port.shape_signature for port in entry.arguments)
        if is_fixed or isinstance(error, UnresolvedOpError):
            raise
        return error
    return None


def prepare_at_any_size(runner: Runner, entry: EntryPoint) -> Exception | None:
    """As `try_to_prepare`, but go on to some likely lengths."""
    error = try_to_prepare(runner, entry)
    for length in _LIKELY_LENGTHS if error else ():
        shapes = [_likely_shape(port, length, has_free_size(entry)) for port in entry.arguments]
        if max(map(math.prod, shapes)) > _MOST_ELEMENTS:
            break
        try:
            runner.resize_inputs(dict(enumerate(shapes)))
            runner.allocate_tensors()
        except (AllocationError, ShapeError):
            continue
        return None
    return error


def _likely_shape(port: Port, length: int, has_batch: bool = True) -> tuple[int, ...]:
    shape = tuple(length if axis == -1 else axis for axis in port.shape_signature)
    is_batch = has_batch and len(shape) > 1 and port.shape_signature[0] == -1
    return (1, *shape[1:]) if is_batch else shape
