"""Finding and opening the TFLite C library, and what is known of its structs and its abilities."""

from tflite_cy._pickling import moved_names

__getattr__ = moved_names(__name__)
