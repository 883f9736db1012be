from typing_extensions import Self, disjoint_base

from tflite_cy._interpreter.interpreter import Interpreter, Signature

__all__ = ["Lease"]

@disjoint_base
class Lease:
    def __new__(cls, interpreter: Interpreter | Signature) -> Self: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
