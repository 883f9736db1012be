"""Run TensorFlow Lite (LiteRT) models at close to C speed, with safe zero-copy tensors."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from . import _pickling
from .errors import (
    AllocationError,
    ClosedError,
    DelegateError,
    DTypeError,
    InvokeCancelled,
    InvokeError,
    LabelError,
    LibraryError,
    MediaError,
    ModelError,
    RangeError,
    ResizeError,
    ShapeError,
    StaleTensorError,
    TensorInUseError,
    TFLiteError,
    UnresolvedOpError,
)

if TYPE_CHECKING:
    from ._arrays.quantization import Quantization
    from ._custom_ops.base import CustomOp, Delegate, Node, Partition, TensorSpec
    from ._custom_ops.plugin import Plugin, load_delegate
    from ._frames.frame import Frame
    from ._frames.placement import Placement
    from ._interpreter.interpreter import Interpreter, Signature
    from ._interpreter.reports import OpTime, Optimization, PlanStep
    from ._interpreter.state import State
    from ._interpreter.stream import Stream
    from ._library.library import Library
    from ._model.io_names import Outputs
    from ._model.model import Model
    from ._quantize.functions import dequantize, quantize
    from ._tensor.tensor import Tensor
    from .pool import Pool, PoolFull
    from .tasks import (
        Classes,
        Classifier,
        Detections,
        Detector,
        Segmenter,
        Segments,
        SoundClasses,
        SoundClassifier,
    )
    from .tuning import tune

__version__ = "0.1.0"

__all__ = [
    "AllocationError",
    "Classes",
    "Classifier",
    "ClosedError",
    "CustomOp",
    "DTypeError",
    "Delegate",
    "DelegateError",
    "Detections",
    "Detector",
    "Frame",
    "Interpreter",
    "InvokeCancelled",
    "InvokeError",
    "LabelError",
    "Library",
    "LibraryError",
    "MediaError",
    "Model",
    "ModelError",
    "Node",
    "OpTime",
    "Optimization",
    "Outputs",
    "Partition",
    "Placement",
    "PlanStep",
    "Plugin",
    "Pool",
    "PoolFull",
    "Quantization",
    "RangeError",
    "ResizeError",
    "Segmenter",
    "Segments",
    "ShapeError",
    "Signature",
    "SoundClasses",
    "SoundClassifier",
    "StaleTensorError",
    "State",
    "Stream",
    "TFLiteError",
    "Tensor",
    "TensorInUseError",
    "TensorSpec",
    "UnresolvedOpError",
    "dequantize",
    "load_delegate",
    "quantize",
    "tune",
]

# Each part loads on first use, so that a program pays only for what it runs.
_HOMES = {
    "_arrays.quantization": "Quantization",
    "_frames.frame": "Frame",
    "_frames.placement": "Placement",
    "_interpreter.interpreter": "Interpreter Signature",
    "_interpreter.reports": "OpTime Optimization PlanStep",
    "_interpreter.state": "State",
    "_interpreter.stream": "Stream",
    "_library.library": "Library",
    "_model.io_names": "Outputs",
    "_model.model": "Model",
    "_custom_ops.base": "CustomOp Delegate Node Partition TensorSpec",
    "_custom_ops.plugin": "Plugin load_delegate",
    "_quantize.functions": "dequantize quantize",
    "_tensor.tensor": "Tensor",
    "pool": "Pool PoolFull",
    "tasks": "Classes Classifier Detections Detector Segmenter Segments "
    "SoundClasses SoundClassifier",
    "tuning": "tune",
}
_SUBMODULES = (
    *("api", "compat", "eager", "inspection", "pool"),
    *("samples", "tables", "tasks", "tuning", "video"),
)

_pickling.register_removed_modules()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _import_module(f".{name}", __name__)
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = value = getattr(_import_module(f".{home}", __name__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
