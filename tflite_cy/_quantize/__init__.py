"""Conversion between real values and quantized integers, in SIMD loops."""

from tflite_cy._pickling import moved_names

__getattr__ = moved_names(__name__)
