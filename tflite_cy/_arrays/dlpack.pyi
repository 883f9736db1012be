from typing import Any

from numpy.typing import NDArray

from .dtypes import ElementType

def export(array: NDArray[Any], element: ElementType, is_versioned: bool, copies: bool) -> Any: ...
def view(exporter: object, what: str, writes: bool) -> NDArray[Any]: ...
