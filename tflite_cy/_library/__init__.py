"""Finding and opening the TFLite C library, and what else the operating system supplies."""

from tflite_cy._pickling import moved_names

__getattr__ = moved_names(__name__)
