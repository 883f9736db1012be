from typing import final

from tflite_cy._library.library import Library

@final
class Handle:
    @property
    def label(self) -> str: ...
    @property
    def allows_dynamic_tensors(self) -> bool: ...

def create_xnnpack(
    library: Library, num_threads: int, fp16: bool, latest_operators: bool, cache_file: str | None
) -> Handle: ...
def create_plugin(path: str, options: dict[str, str]) -> Handle: ...
