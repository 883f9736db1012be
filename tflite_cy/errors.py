"""The package's exceptions. Each inherits `TFLiteError` and the nearest builtin."""

from collections.abc import Iterable


class TFLiteError(Exception):
    """Base class of the package's errors."""


class LibraryError(TFLiteError, OSError):
    """The TFLite library is missing, cannot be loaded or lacks a needed function."""


class ModelError(TFLiteError, ValueError):
    """The data is not a model that the runtime can load."""


class LabelError(ModelError):
    """The labels cannot be read, or are not one for each of the model's classes."""


class MediaError(TFLiteError, OSError, ValueError):
    """A picture's, a video's or a sound's file is damaged, or of a kind that is not read."""


class DelegateError(TFLiteError, ValueError):
    """A delegate or an acceleration option cannot be loaded or applied."""


class ShapeError(TFLiteError, ValueError):
    """A shape or a size does not fit."""

    # For `compat`, whose advice differs: the message without ours, and what would help.
    _fact: str | None = None
    _is_xnnpack_limit = False

    def _stating(self, fact: str, *, is_xnnpack_limit: bool = False) -> "ShapeError":
        self._fact, self._is_xnnpack_limit = fact, is_xnnpack_limit
        return self


class DTypeError(TFLiteError, TypeError):
    """An element type does not fit, or a value does not fit its type."""


class RangeError(DTypeError, ValueError):
    """`predict` got NaN for a quantized input, or values mostly far outside what it can hold."""

    # Which of the rows that were judged together it is about.
    _row = 0


class ClosedError(TFLiteError, ValueError):
    """The object was closed."""


class StaleTensorError(TFLiteError, RuntimeError):
    """The handle was taken before a call that re-planned tensor memory."""


class TensorInUseError(TFLiteError, BufferError):
    """The call might move memory under a live view, so nothing was changed."""


class AllocationError(TFLiteError, RuntimeError):
    """The runtime could not prepare the graph, or has not placed a tensor's data."""


class UnresolvedOpError(AllocationError):
    """The model uses ops that nothing supplies. `ops` names every one."""

    # Why a built-in op did not take a node, in sentences.
    _refusals: tuple[str, ...] = ()

    def __init__(self, message: str, ops: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.ops = tuple(ops)


class InvokeError(TFLiteError, RuntimeError):
    """Running the graph failed."""


class InvokeCancelled(InvokeError):
    """`cancel()` stopped the call."""


class ResizeError(ShapeError, AllocationError):
    """The shape is legal, but the graph cannot be prepared for it."""


# Released pickles name it so.
_ResizeError = ResizeError
