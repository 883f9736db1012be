"""Models of one or two layers, for the rows that no public model stands for."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tflite_cy._graph.nodes import FLOATS, Affine
from tflite_cy._optimize.engine.small_model import SmallModel

_WEIGHTS = Affine("int8", np.float32(0.001), 128)


def _weights(model: SmallModel, shape: tuple[int, int], axis: int) -> int:
    values = np.random.default_rng(0).integers(-127, 128, shape, np.int8)
    return model.constant(values, _WEIGHTS, axis)


def _dense_dynamic(model: SmallModel) -> None:
    """A transformer's feed-forward block."""
    source = model.input(FLOATS, (128, 768))
    for depth, width, add_result in (768, 3072, model.inner), (3072, 768, model.output):
        operands = source, _weights(model, (width, depth), 0), model.constant(np.ones(width, "f"))
        source = add_result(FLOATS, (128, width))
        model.add_node("FULLY_CONNECTED", operands, source, {})


def _matmul_int16(model: SmallModel) -> None:
    words = Affine("int16", np.float32(0.001), 0)
    operands = model.input(words, (128, 256)), _weights(model, (256, 256), 1)
    model.add_node("BATCH_MATMUL", operands, model.output(words, (128, 256)), {})


BUILDERS = {"dense_dynamic": _dense_dynamic, "matmul_int16": _matmul_int16}


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@cache
def built_path(name: str) -> str:
    model, path = SmallModel(), Path(_folder().name, f"{name}.tflite")
    BUILDERS[name](model)
    path.write_bytes(model.finish().buffer)
    return str(path)
