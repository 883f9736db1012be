from typing import BinaryIO, final

from tflite_cy._library.library import Library

@final
class Handle:
    @property
    def label(self) -> str: ...
    @property
    def allows_dynamic_tensors(self) -> bool: ...

@final
class PackedWeights:
    def __new__(cls, donor: PackedWeights | None) -> PackedWeights: ...
    def finish(self) -> None: ...

def create_xnnpack(
    library: Library,
    num_threads: int,
    fp16: bool,
    latest_operators: bool,
    cache: PackedWeights | BinaryIO | None,
) -> Handle: ...
def create_plugin(path: str, options: dict[str, str]) -> Handle: ...
