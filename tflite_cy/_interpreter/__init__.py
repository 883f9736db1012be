"""`Interpreter` and `Signature`, with their single and batch calls."""

from tflite_cy._pickling import moved_names

__getattr__ = moved_names(__name__)
