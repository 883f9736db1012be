"""The other side of each comparison, each used as well as it can be."""

import ctypes
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tflite_cy as tfl

from .timing import Timer, feedback_of, model_path, samples, statement

_CYCLE = "set_tensor(i, {x}); invoke(); {y} = get_tensor(o)"
_QUANTIZED = "np.clip(np.rint(x / in_scale) + in_zero, -128, 127).astype(np.int8)"
_REAL_CYCLE = (
    _CYCLE.format(x=_QUANTIZED, y="q") + "; {y} = (q.astype(np.float32) - out_zero) * out_scale"
)


def interpreter(name: str, binding: Any = None, **options: Any) -> Any:
    if binding is None:
        from ai_edge_litert import interpreter as binding
    net = binding.Interpreter(model_path(name), **options)
    net.allocate_tensors()
    return net


def _locals(net: Any) -> dict[str, Any]:
    source, result = net.get_input_details()[0], net.get_output_details()[0]
    (in_scale, in_zero), (out_scale, out_zero) = source["quantization"], result["quantization"]
    return {
        "set_tensor": net.set_tensor,
        "invoke": net.invoke,
        "get_tensor": net.get_tensor,
        "i": source["index"],
        "o": result["index"],
        "in_scale": in_scale,
        "in_zero": in_zero,
        "out_scale": out_scale,
        "out_zero": out_zero,
    }


def cycle(name: str, real: bool = False, binding: Any = None, **options: Any) -> Timer:
    """`set_tensor`, `invoke` and `get_tensor`, on the official binding or on `binding`."""
    source = _REAL_CYCLE.format(y="y") if real else _CYCLE.format(x="x", y="y")
    net = interpreter(name, binding, **options)
    return statement(source, x=samples(name, 1, real)[0], **_locals(net))


def in_turn(name: str, count: int) -> Timer:
    """An official interpreter for each stream. Fed state is copied between its tensors."""
    calls = []
    for _ in range(count):
        net = interpreter(name)
        calls.append((net.set_tensor, net.invoke, net.get_tensor))
    inputs, outputs = net.get_input_details(), net.get_output_details()
    body = _CYCLE.format(x="x", y="y")
    for source, target in (feedback_of(name) or {}).items():
        body += f"; set_tensor({inputs[target]['index']}, get_tensor({outputs[source]['index']}))"
    return statement(
        f"for set_tensor, invoke, get_tensor in calls: {body}",
        per=count,
        calls=calls,
        x=samples(name, 1)[0],
        i=inputs[0]["index"],
        o=outputs[0]["index"],
    )


def signature_call(name: str, binding: Any = None) -> Timer:
    net = interpreter(name, binding)
    runner = net.get_signature_runner()
    (key,) = runner.get_input_details()
    return statement(f"runner({key}=x)", runner=runner, x=samples(name, 1)[0], net=net)


def _results(net: Any, rows: int, real: bool = False) -> NDArray[Any]:
    result = net.get_output_details()[0]
    return np.empty((rows, *result["shape"]), np.float32 if real else result["dtype"])


def row_loop(name: str, rows: int, real: bool = False) -> Timer:
    net = interpreter(name)
    body = _REAL_CYCLE.format(y="out[row]") if real else _CYCLE.format(x="x", y="out[row]")
    many, out = samples(name, rows, real), _results(net, rows, real)
    source = f"for row, x in enumerate(many): {body}"
    return statement(source, per=rows, many=many, out=out, **_locals(net))


def resized_batches(name: str, rows: int, size: int) -> Timer:
    net = interpreter(name)
    source = net.get_input_details()[0]
    net.resize_tensor_input(source["index"], [size, *source["shape"][1:]])
    net.allocate_tensors()
    groups = rows // size
    many = samples(name, groups * size).reshape(groups, size, *source["shape"][1:])
    loop = f"for row, x in enumerate(many): {_CYCLE.format(x='x', y='out[row]')}"
    return statement(loop, per=groups * size, many=many, out=_results(net, groups), **_locals(net))


def _on_two_threads(timers: list[Timer], per: int) -> Timer:
    threads = ThreadPoolExecutor(2)

    def both(repeats: int) -> float:
        began = time.perf_counter()
        list(threads.map(lambda timer: timer(repeats), timers))
        return (time.perf_counter() - began) / (2 * repeats * per)

    return both


def two_row_loops(name: str, rows: int) -> Timer:
    return _on_two_threads([row_loop(name, rows // 2) for _ in range(2)], rows // 2)


@cache
def _c_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "c_loop.so"), Path(__file__).with_name("c_loop.c")
        compiler = os.environ.get("CC", "cc")
        flags = ["-O2", "-shared", "-fPIC", "-o", str(built), "-ldl"]
        subprocess.run([compiler, str(source), *flags], check=True)
        library = ctypes.CDLL(str(built))
    library.loop_open.restype = ctypes.c_void_p
    library.loop_run.argtypes = [ctypes.c_void_p, ctypes.c_long]
    return library


def c_loop(name: str, rows: int = 1) -> Timer:
    paths = tfl.Library.default().path, model_path(name)
    loop = _c_library().loop_open(*map(os.fsencode, paths))
    if not loop:
        raise RuntimeError(f"the C loop cannot load {name}")

    def run(repeats: int) -> float:
        began = time.perf_counter()
        if _c_library().loop_run(loop, repeats * rows):
            raise RuntimeError(f"the C loop failed on {name}")
        return (time.perf_counter() - began) / (repeats * rows)

    return run


def two_c_loops(name: str, rows: int) -> Timer:
    return _on_two_threads([c_loop(name, rows // 2) for _ in range(2)], rows // 2)


def numpy_dequantize(size: int) -> Timer:
    q = np.arange(size).astype(np.int8)
    return statement("(q.astype(np.float32) - -3) * 0.05", q=q)


def numpy_quantize(size: int) -> Timer:
    x = np.linspace(-8, 8, size, dtype=np.float32)
    return statement(_QUANTIZED, x=x, in_scale=0.05, in_zero=-3)


def compiled_model(name: str) -> Timer:
    from ai_edge_litert.compiled_model import CompiledModel

    model = CompiledModel.from_file(model_path(name))
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    return statement(
        "write(x); run(0, inputs, outputs); y = read(1, np.float32)",
        x=samples(name, 1)[0],
        write=inputs[0].write,
        run=model.run_by_index,
        read=outputs[0].read,
        inputs=inputs,
        outputs=outputs,
    )


def edgefirst(name: str) -> Timer:
    import edgefirst_tflite

    # Its xnnpack_delegate() crashes on this library, so both sides of its row go without.
    net = edgefirst_tflite.Interpreter(model_path(name), library_path=tfl.Library.default().path)
    return statement(
        "set_tensor(0, x); invoke(); y = get_tensor(0)",
        x=samples(name, 1)[0],
        set_tensor=net.set_tensor,
        invoke=net.invoke,
        get_tensor=net.get_output_tensor,
    )


def bare_sinh() -> Timer:
    return statement("sinh(x)", sinh=np.sinh, x=np.zeros(1, np.float32))


def bare_tensorflow_adds() -> Timer:
    import tensorflow as tf

    return statement("x + x; x + x; x + x", x=tf.zeros(1))
