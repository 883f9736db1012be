"""The asv suite. It keeps history by class, method and parameter, so do not rename them."""

import tracemalloc
from importlib.util import find_spec
from typing import Any

import numpy as np

import tflite_cy as tfl

from . import real_models
from .frames import camera_frame
from .table import FLOAT, KWS, MOBILENET
from .timing import MODELS, feedback_of, model_path, samples


def _interpreter(name: str, **options: Any) -> tfl.Interpreter:
    if not MODELS.is_dir():
        raise NotImplementedError("no real models: set TFLITE_CY_TEST_DATA")
    net = tfl.Interpreter(model_path(name), **options)
    net.invoke()
    return net


class Call:
    params = ([FLOAT, "hello_world_int8", "vad", "ad01_int8", KWS, "vww_96_int8", MOBILENET],)
    param_names = ("model",)

    def setup(self, name: str) -> None:
        self.net = _interpreter(name)
        self.stored, self.real = samples(name, 1)[0], samples(name, 1, real=True)[0]

    def time_invoke(self, name: str) -> None:
        self.net.invoke()

    def time_run(self, name: str) -> None:
        self.net.run(self.stored)

    def time_predict(self, name: str) -> None:
        self.net.predict(self.real)


class RealModel:
    params = ([name for name, target in real_models.MODELS.values() if target],)
    param_names = ("model",)

    def setup(self, name: str) -> None:
        self.net, self.arrays = _interpreter(name), real_models.noise(name)

    def time_run(self, name: str) -> None:
        self.net.run(*self.arrays)


class Quantize:
    params = ([1 << 10, 1 << 20],)
    param_names = ("values",)

    def setup(self, size: int) -> None:
        self.real = np.linspace(-8, 8, size, dtype=np.float32)
        self.stored = np.arange(size).astype(np.int8)

    def time_quantize(self, size: int) -> None:
        tfl.quantize(self.real, 0.05, -3, np.int8, out=self.stored)

    def time_dequantize(self, size: int) -> None:
        tfl.dequantize(self.stored, 0.05, -3, out=self.real)


class CameraFrame:
    params = (["bilinear", "area"], ["float32", "uint8"])
    param_names = ("filter", "dtype")

    def setup(self, filter: str, dtype: str) -> None:
        self.tensor, self.pixels = tfl.Tensor.zeros((1, 256, 256, 3), dtype), camera_frame("1080p")
        self.std = 255 if dtype == "float32" else None

    def time_1080p_to_256(self, filter: str, dtype: str) -> None:
        self.tensor.quantize(tfl.Frame(self.pixels, order="bgr", filter=filter, std=self.std))


class Batch:
    params = ([FLOAT, "ad01_fp32"],)
    param_names = ("model",)

    def setup(self, name: str) -> None:
        self.net, self.rows = _interpreter(name), samples(name, 4096)

    def time_run_batch(self, name: str) -> None:
        self.net.run_batch(self.rows)

    def time_predict_batch(self, name: str) -> None:
        self.net.predict_batch(self.rows)

    def time_batch_size_64(self, name: str) -> None:
        self.net.run_batch(self.rows, batch_size=64)


class TwoWorkers:
    def setup(self) -> None:
        self.net, self.rows = _interpreter(KWS), samples(KWS, 200)
        self.pool = tfl.Pool(self.net.model, workers=2)

    def teardown(self) -> None:
        self.pool.close()

    def time_run_batch(self) -> None:
        self.net.run_batch(self.rows, workers=2)

    def time_pool_map(self) -> None:
        list(self.pool.map(self.rows))


class Streams:
    params = (["vad", "dtln_model_1"],)
    param_names = ("model",)

    def setup(self, name: str) -> None:
        self.net, self.x = _interpreter(name, feedback=feedback_of(name)), samples(name, 1)[0]
        self.streams = [self.net.stream() for _ in range(200)]

    def time_run_with_no_stream(self, name: str) -> None:
        self.net.run(self.x)

    def time_200_in_turn(self, name: str) -> None:
        for stream in self.streams:
            stream.run(self.x)


class Compat:
    def setup(self) -> None:
        native = _interpreter(FLOAT)
        self.x, self.result = samples(FLOAT, 1)[0], native.outputs[0].index
        self.source, self.arguments = native.inputs[0].index, {native.inputs.names[0]: self.x}
        self.net = tfl.compat.Interpreter(model_path(FLOAT))
        self.net.allocate_tensors()
        self.runner = self.net.get_signature_runner()

    def time_set_invoke_get(self) -> None:
        self.net.set_tensor(self.source, self.x)
        self.net.invoke()
        self.net.get_tensor(self.result)

    def time_signature_call(self) -> None:
        self.runner(**self.arguments)


class PythonNode:
    def setup(self) -> None:
        self.net = _interpreter("custom_sinh", custom_ops={"Sinh": np.sinh})

    def time_invoke(self) -> None:
        self.net.invoke()


class FlexNodes:
    def setup(self) -> None:
        if find_spec("tensorflow") is None:
            raise NotImplementedError("TensorFlow is not installed")
        self.net = _interpreter("multi_add_flex", delegates=[tfl.eager.EagerDelegate()])

    def time_invoke(self) -> None:
        self.net.invoke()


class StartUp:
    def setup(self) -> None:
        _interpreter(MOBILENET)
        self.path = model_path(MOBILENET)

    def time_interpreter_from_path(self) -> None:
        tfl.Interpreter(self.path).allocate_tensors()

    def timeraw_first_result(self) -> tuple[str, str]:
        source = f"import tflite_cy; tflite_cy.Interpreter({model_path(MOBILENET)!r}).invoke()"
        return source, "import numpy"


class BatchMemory:
    params = ([100_000, 1_000_000],)
    param_names = ("rows",)
    unit = "bytes"

    def setup(self, rows: int) -> None:
        self.net, self.many = _interpreter(FLOAT), samples(FLOAT, rows)
        self.net.run_batch(self.many[:1])

    def track_peak_beyond_the_output(self, rows: int) -> int:
        tracemalloc.start()
        nbytes: int = self.net.run_batch(self.many).nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - nbytes
