"""Describes an output in a few numbers."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_VALUES = 16
_NUMBERS_AT_ONCE = 64


def number(value: Any) -> Any:
    """A scalar as JSON can hold it. A float32 keeps its own few digits."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.complexfloating):
        return [number(value.real), number(value.imag)]
    return float(str(value)) if isinstance(value, np.floating) else value.item()


def numbers(values: NDArray[Any]) -> Iterator[Any]:
    """As `number` for each value of a vector, but quicker. It converts a few at a time."""
    if values.dtype.kind not in "biuf":
        return map(number, values)
    parts = (values[at : at + _NUMBERS_AT_ONCE] for at in range(0, len(values), _NUMBERS_AT_ONCE))
    if values.dtype.kind != "f":
        return chain.from_iterable(part.tolist() for part in parts)
    return map(float, chain.from_iterable(part.astype(bytes).tolist() for part in parts))


def stacked(samples: Sequence[NDArray[Any]], drops_unit_axis: bool) -> NDArray[Any] | None:
    """One row for each sample, or None if their shapes differ."""
    if len({sample.shape for sample in samples}) > 1:
        return None
    is_row = drops_unit_axis and samples[0].shape[:1] == (1,)
    return np.concatenate(samples) if is_row else np.stack(samples)


def summarize(name: str, values: NDArray[Any]) -> dict[str, Any]:
    has_range = values.dtype.kind in "biuf" and values.size > 0
    return {
        "name": name,
        "dtype": "string" if values.dtype == object else values.dtype.name,
        "shape": list(values.shape),
        "min": number(values.min()) if has_range else None,
        "max": number(values.max()) if has_range else None,
        "mean": float(values.mean(dtype=np.float64)) if has_range else None,
        "values": list(map(number, values.flat)) if values.size <= MOST_VALUES else None,
    }


def summary_row(summary: dict[str, Any]) -> list[str]:
    if summary["values"] is not None:
        content = " ".join(map(_text, summary["values"]))
    else:
        known = [key for key in ("min", "max", "mean") if summary[key] is not None]
        content = "  ".join(f"{key} {_text(summary[key])}" for key in known)
    return [summary["name"], f"{summary['dtype']} {summary['shape']}", content]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"{complex(*value):.5g}"
    return f"{value:.5g}" if isinstance(value, float) else repr(value)
