"""Both sides of the rows on camera frames. Each takes a BGR frame, as OpenCV's cameras give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import tflite_cy as tfl

from . import peers
from .timing import Timer, model_path, statement

SIZES = {"720p": (720, 1280), "1080p": (1080, 1920)}
# From RGB levels in `rgb` to the tensor's view in `view`, in the fewest passes that NumPy has.
_STORES = {
    "float32": "np.copyto(view, rgb); view *= 1 / 127.5; view -= 1",
    "uint8": "",
    "int8": "np.bitwise_xor(rgb, 128, out=view.view(np.uint8))",
}


def camera_frame(size: str) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, (*SIZES[size], 3), np.uint8)


def ours(size: str, side: int, dtype: str, filter: str = "bilinear") -> Timer:
    is_float = dtype == "float32"
    tensor = tfl.Tensor.zeros((1, side, side, 3), dtype, None if is_float else (1 / 128, 0))
    scaling = ", mean=127.5, std=127.5" * is_float
    source = f"store(Frame(pixels, order='bgr', filter={filter!r}{scaling}))"
    return statement(source, store=tensor.quantize, Frame=tfl.Frame, pixels=camera_frame(size))


def _opencv_glue(view: NDArray[Any], filter: str) -> tuple[str, dict[str, Any]]:
    """Every array is made once, and a uint8 input is written by OpenCV itself."""
    import cv2

    cv2.setNumThreads(1)
    height, width, _ = view.shape
    small = np.empty(view.shape, np.uint8)
    mode = cv2.INTER_AREA if filter == "area" else cv2.INTER_LINEAR
    source = (
        f"resize(pixels, {width, height}, small, interpolation={mode}); "
        f"convert(small, {cv2.COLOR_BGR2RGB}, rgb); {_STORES[view.dtype.name]}"
    )
    rgb = view if view.dtype == np.uint8 else small.copy()
    names = {"resize": cv2.resize, "convert": cv2.cvtColor, "small": small, "rgb": rgb}
    return source, {**names, "view": view}


def opencv(size: str, side: int, dtype: str, filter: str = "bilinear") -> Timer:
    source, names = _opencv_glue(np.empty((side, side, 3), dtype), filter)
    return statement(source, pixels=camera_frame(size), **names)


def pillow(size: str, side: int, dtype: str) -> Timer:
    """Its bilinear filter widens as it shrinks, so it reads every pixel."""
    from PIL import Image

    source = (
        f"image = Image.frombuffer('RGB', {SIZES[size][::-1]}, pixels, 'raw', 'BGR', 0, 1); "
        f"rgb = np.asarray(image.resize({side, side}, Image.BILINEAR)); {_STORES[dtype]}"
    )
    view = np.empty((side, side, 3), dtype)
    return statement(source, Image=Image, pixels=camera_frame(size), view=view)


def our_loop(name: str) -> Timer:
    source = "predict(Frame(pixels, order='bgr', mean=127.5, std=127.5))"
    predict = tfl.Interpreter(model_path(name)).predict
    return statement(source, predict=predict, Frame=tfl.Frame, pixels=camera_frame("720p"))


def official_loop(name: str) -> Timer:
    """The glue writes straight into the input, through a view that it drops before `invoke`."""
    net = peers.interpreter(name)
    details = net.get_input_details()[0]
    glue, names = _opencv_glue(np.empty(details["shape"][1:], np.float32), "bilinear")
    results = ", ".join(f"get_tensor({output['index']})" for output in net.get_output_details())
    return statement(
        f"view = tensor()[0]; {glue}; del view; invoke(); y = {results}",
        pixels=camera_frame("720p"),
        tensor=net.tensor(details["index"]),
        invoke=net.invoke,
        get_tensor=net.get_tensor,
        **names,
    )
