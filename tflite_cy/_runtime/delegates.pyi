from typing import BinaryIO, final

from tflite_cy._library.library import Library

@final
class Handle:
    @property
    def label(self) -> str: ...
    @property
    def allows_dynamic_tensors(self) -> bool: ...

def create_shared_weights(library: Library) -> Handle: ...
def seal_shared_weights(library: Library, weights: Handle) -> None: ...
def create_xnnpack(
    library: Library,
    num_threads: int,
    fp16: bool,
    latest_operators: bool,
    cache: Handle | BinaryIO | None,
) -> Handle: ...
def create_plugin(path: str, options: dict[str, str]) -> Handle: ...
