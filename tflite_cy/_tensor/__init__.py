"""`Tensor`: handles, views and standalone tensors."""

from tflite_cy._pickling import moved_names

__getattr__ = moved_names(__name__)
