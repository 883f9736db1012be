"""What a model holds and takes, where its time goes, and what is installed to run it."""

from tflite_cy._frames.layout import ImageLayout

from ._entry_points import EntryPoint, Port, Ports, entry_point
from ._installation import inspect_installation
from ._made_up import made_up_inputs
from ._problems import explain_error
from ._report import inspect_model
from ._timing import profile_ops, time_calls

__all__ = [
    "EntryPoint",
    "ImageLayout",
    "Port",
    "Ports",
    "entry_point",
    "explain_error",
    "inspect_installation",
    "inspect_model",
    "made_up_inputs",
    "profile_ops",
    "time_calls",
]
