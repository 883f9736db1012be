"""The comparisons and their targets."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple

import tflite_cy as tfl
from tflite_cy._system import cpu

from . import detectors, frames, ours, peers
from .timing import Timer, model_path, statement

FLOAT, KWS, MOBILENET = "hello_world_float", "kws_ref_model_int8", "mobilenet_v2_1.0_224_quant"
OFFICIAL, WITH_NUMPY, ROW_LOOP = "official", "official + NumPy", "official loop"
SIZES = {"1 Ki": 1 << 10, "1 Mi": 1 << 20}
_FIRST_INVOKE = "net.allocate_tensors(); net.invoke()"


class Row(NamedTuple):
    """One comparison. Its ratio is the peer's time over ours, and `target` is the least ratio.

    If `is_cost`, the ratio is our time over the peer's, and `target` is the most.
    """

    work: str
    ours: Callable[[], Timer]
    peer_name: str
    peer: Callable[[], Timer]
    target: float | None = None
    is_cost: bool = False


def _load(name: str) -> str:
    return f"Interpreter({model_path(name)!r})"


def _first_result(module: str, name: str) -> Timer:
    return ours.fresh_process(
        f"from {module} import Interpreter; net = {_load(name)}; {_FIRST_INVOKE}"
    )


def _second_interpreter(module: str, name: str) -> Timer:
    """The first one has run, and is still alive."""
    setup = f"from {module} import Interpreter; net = {_load(name)}; {_FIRST_INVOKE}"
    return ours.fresh_process(f"second = {_load(name)}; second.allocate_tensors()", setup)


def _another_interpreter(module: str, name: str) -> Timer:
    """Each is dropped before the next is made."""
    kind = import_module(module).Interpreter
    return statement(f"{_load(name)}.allocate_tensors()", Interpreter=kind)


def _start_up(
    work: str, timer: Callable[[str, str], Timer], name: str, target: float | None = None
) -> Row:
    sides = [partial(timer, module, name) for module in ("tflite_cy", "ai_edge_litert.interpreter")]
    return Row(f"{work}, {name}", sides[0], OFFICIAL, sides[1], target, is_cost=True)


_run = partial(ours.call, "run", FLOAT)
_rows = partial(ours.batch, "run_batch", FLOAT, 100_000)
_official_rows = partial(peers.row_loop, FLOAT, 100_000)
_workers = partial(ours.batch, "run_batch", KWS, 1000, workers=2)
# These have no optimizer, so their rows turn ours off, to show what sharing the work costs.
_two_c_loops = partial(peers.two_c_loops, KWS, 1000)

CALLS = [
    Row(f"`run`, {FLOAT}", _run, OFFICIAL, partial(peers.cycle, FLOAT), 3),
    Row(
        f"`invoke` with live views, {FLOAT}",
        partial(ours.invoke_with_views, FLOAT),
        "C loop",
        partial(peers.c_loop, FLOAT),
        1.6,
        is_cost=True,
    ),
    *(
        Row(
            f"`predict`, {name}",
            partial(ours.call, "predict", name),
            WITH_NUMPY,
            partial(peers.cycle, name, real=True),
            target,
        )
        for name, target in (("hello_world_int8", 15), ("vad", 7), ("ad01_int8", 3))
    ),
    *(
        Row(
            f"`predict` with {label} `mean` and `std`, hello_world_int8",
            partial(ours.normalized, "hello_world_int8", mean, std),
            "itself, without",
            partial(ours.call, "predict", "hello_world_int8"),
            2,
            is_cost=True,
        )
        for label, mean, std in (("a scalar", 0.5, 2.0), ("a per-channel", [0.5], [2.0]))
    ),
    *(
        Row(
            f"`{mine.__name__}(out=)`, int8, {label}",
            partial(mine, size),
            "NumPy",
            partial(theirs, size),
            target,
        )
        for mine, theirs, targets in (
            (ours.dequantize, peers.numpy_dequantize, (10, 3)),
            (ours.quantize, peers.numpy_quantize, (20, 5)),
        )
        for (label, size), target in zip(SIZES.items(), targets, strict=True)
    ),
    *(
        Row(
            f"`run`, {name}, {label}",
            partial(ours.call, "run", name, num_threads=threads),
            OFFICIAL,
            partial(peers.cycle, name, num_threads=threads),
            0.97,
        )
        for name in (KWS, "vww_96_int8", MOBILENET)
        for threads, label in ((1, "1 thread"), (2, "2 threads"))
    ),
]

START_UP = [
    Row(
        "`import`, after NumPy",
        partial(ours.fresh_process, "import tflite_cy"),
        OFFICIAL,
        partial(ours.fresh_process, "import ai_edge_litert.interpreter"),
        2,
        is_cost=True,
    ),
    _start_up("import, load and first invoke", _first_result, MOBILENET, 3),
    _start_up("a second interpreter from a path", _second_interpreter, MOBILENET, 2),
    _start_up("interpreters one after another", _another_interpreter, MOBILENET),
    _start_up("import, load and first invoke", _first_result, FLOAT),
]

THROUGHPUT = [
    Row(f"`run_batch`, {FLOAT}", _rows, ROW_LOOP, _official_rows, 7),
    Row(f"`run_batch`, {FLOAT}", _rows, "C loop", partial(peers.c_loop, FLOAT), 1.25, is_cost=True),
    Row(
        f"`run_batch(batch_size=512)`, {FLOAT}",
        partial(_rows, batch_size=512),
        ROW_LOOP,
        _official_rows,
        40,
    ),
    Row(
        "`run_batch(batch_size=64)`, ad01_fp32",
        partial(ours.batch, "run_batch", "ad01_fp32", 4096, batch_size=64),
        ROW_LOOP,
        partial(peers.row_loop, "ad01_fp32", 4096),
        3,
    ),
    Row(
        "`predict_batch`, vad",
        partial(ours.batch, "predict_batch", "vad", 5000),
        f"{ROW_LOOP} + NumPy",
        partial(peers.row_loop, "vad", 5000, real=True),
        10,
    ),
    Row(
        f"`run_batch(workers=2)`, {KWS}, no optimizer",
        partial(_workers, optimize=False),
        "two C loops",
        _two_c_loops,
        0.95,
    ),
    Row(
        f"`Pool.map`, {KWS}, no optimizer",
        partial(ours.pool_map, KWS, 1000, optimize=False),
        "two C loops",
        _two_c_loops,
        0.8,
    ),
    Row(
        "`run` after `tune`, micro_speech_quantized",
        partial(ours.tuned, "micro_speech_quantized"),
        OFFICIAL,
        partial(peers.cycle, "micro_speech_quantized"),
        1.6,
    ),
    Row(
        f"`run_batch`, {FLOAT}, 10^6 rows",
        partial(ours.batch, "run_batch", FLOAT, 1_000_000),
        "itself, 10^5 rows",
        _rows,
        is_cost=True,
    ),
]

STREAMS = [
    *(
        Row(f"200 streams in turn, {name}", partial(ours.in_turn, name, 200), *peer)
        for name, target in (("vad", 1.5), ("dtln_model_1", 1.15))
        for peer in (
            ("itself, with no stream", partial(ours.in_turn, name, 0), target, True),
            ("200 official interpreters", partial(peers.in_turn, name, 200)),
        )
    ),
    Row(
        "`reset` and `run`, vad",
        partial(ours.reset_and_call, "vad"),
        "itself, rebuilding",
        partial(ours.reset_and_call, "vad", rebuilds=True),
        10,
    ),
]


def _frame_row(peer: str, target: float, size: str, side: int, dtype: str, *filter: str) -> Row:
    theirs = frames.pillow if peer == "Pillow" else frames.opencv
    sides = [partial(timer, size, side, dtype, *filter) for timer in (frames.ours, theirs)]
    work = ", ".join((f"`Frame`, {size} to {side}", dtype, *filter))
    return Row(work, sides[0], peer, sides[1], target)


FRAMES = [
    *(
        _frame_row(peer, target, size, side, dtype)
        for peer, target, dtype in (
            ("OpenCV + NumPy", 1.5, "float32"),
            ("Pillow", 10, "float32"),
            ("OpenCV", 1, "uint8"),
            ("OpenCV + NumPy", 1, "int8"),
        )
        for size, side in (("720p", 128), ("1080p", 256))
    ),
    _frame_row("OpenCV", 1, "1080p", 256, "uint8", "area"),
    *(
        Row(
            f"`Frame`, 1080p {order.upper()} to 320, {dtype}",
            partial(frames.our_yuv, "1080p", 320, dtype, order),
            "OpenCV" if dtype == "uint8" else "OpenCV + NumPy",
            partial(frames.opencv_yuv, "1080p", 320, dtype, order),
            None if order == "yuyv" else 4,
        )
        for dtype, orders in (("uint8", ("nv12", "i420", "yuyv")), ("float32", ("nv12", "i420")))
        for order in orders
    ),
    Row(
        "`Frame`, a turned crop to 224, uint8",
        partial(frames.our_turned, "720p", 224, "uint8"),
        "OpenCV",
        partial(frames.opencv_turned, "720p", 224, "uint8"),
    ),
    *(
        Row(
            f"`Frame`, 720p to outputs, {name}",
            partial(frames.our_loop, name),
            "official + OpenCV",
            partial(frames.official_loop, name),
            1,
        )
        for name in ("face_detection_short_range", "selfie_segmentation")
    ),
]

COMPAT = [
    Row(
        f"`compat` set, invoke and get, {FLOAT}",
        lambda: peers.cycle(FLOAT, binding=tfl.compat),
        OFFICIAL,
        partial(peers.cycle, FLOAT),
        2,
    ),
    Row(
        f"`compat` signature call, {FLOAT}",
        lambda: peers.signature_call(FLOAT, tfl.compat),
        "official signature runner",
        partial(peers.signature_call, FLOAT),
        3,
    ),
]

INFORMATION = [
    Row(
        f"`run_batch(batch_size=512)`, {FLOAT}",
        partial(_rows, batch_size=512),
        "official, resized to 512",
        partial(peers.resized_batches, FLOAT, 100_000, 512),
    ),
    Row(
        f"`run_batch(workers=2)`, {KWS}",
        _workers,
        "official on two threads",
        partial(peers.two_row_loops, KWS, 1000),
    ),
    Row(
        "`Pool.map`, ad01_int8",
        partial(ours.pool_map, "ad01_int8", 1000),
        "itself, with `submit`",
        partial(ours.pool_futures, "ad01_int8", 1000),
    ),
    Row(f"`run`, {FLOAT}", _run, "official signature runner", partial(peers.signature_call, FLOAT)),
    Row(f"`run`, {FLOAT}", _run, "official `CompiledModel`", partial(peers.compiled_model, FLOAT)),
    Row(
        f"`run`, {FLOAT}, no XNNPACK",
        partial(_run, xnnpack=False),
        "`edgefirst-tflite`",
        partial(peers.edgefirst, FLOAT),
    ),
    Row(
        "`predict`, ad01_int8",
        partial(ours.call, "predict", "ad01_int8"),
        "C loop",
        partial(peers.c_loop, "ad01_int8"),
        is_cost=True,
    ),
    Row(
        "`predict_batch`, vad",
        partial(ours.batch, "predict_batch", "vad", 5000),
        "C loop",
        partial(peers.c_loop, "vad"),
        is_cost=True,
    ),
]

PYTHON_NODES = [
    Row("`invoke`, one Python node", ours.python_node, "`np.sinh`", peers.bare_sinh, is_cost=True),
    Row(
        "`invoke`, three Flex nodes",
        ours.flex_nodes,
        "three TensorFlow additions",
        peers.bare_tensorflow_adds,
        is_cost=True,
    ),
]

DETECTORS = [
    *(
        Row(
            f"`Detector`, decoding and suppressing `[1, 84, 8400]`, {dtype}",
            partial(detectors.our_decoding, name),
            "NumPy + OpenCV",
            partial(detectors.numpy_decoding, name),
            5,
        )
        for name, dtype in (("yolov8n_int8", "int8"), ("yolov8n_float", "float32"))
    ),
    Row(
        "`Detector`, 720p to boxes, yolov8n_int8",
        partial(detectors.our_loop, "yolov8n_int8"),
        "official + OpenCV + NumPy",
        partial(detectors.official_loop, "yolov8n_int8"),
        1.5 if any("VNNI" in name for name in cpu.features()) else 2,
    ),
]

SECTIONS = {
    "Single calls": CALLS,
    "Start-up": START_UP,
    "Throughput": THROUGHPUT,
    "State and streams": STREAMS,
    "Camera frames": FRAMES,
    "Detectors": DETECTORS,
    "The drop-in": COMPAT,
    "For information": INFORMATION,
    "Python nodes": PYTHON_NODES,
}
