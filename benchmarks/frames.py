"""Both sides of the rows on camera frames. Most take a BGR frame, as OpenCV's cameras give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import tflite_cy as tfl

from . import peers
from .timing import Timer, model_path, statement

SIZES = {"720p": (720, 1280), "1080p": (1080, 1920)}
_ROI, _ANGLE = (400, 150, 800, 550), 30
# From RGB levels in `rgb` to the tensor's view in `view`, in the fewest passes that NumPy has.
_STORES = {
    "float32": "np.copyto(view, rgb); view *= 1 / 127.5; view -= 1",
    "uint8": "",
    "int8": "np.bitwise_xor(rgb, 128, out=view.view(np.uint8))",
}


def camera_frame(size: str) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, (*SIZES[size], 3), np.uint8)


def _yuv_frame(size: str, order: str) -> NDArray[np.uint8]:
    height, width = SIZES[size]
    shape = (height, width, 2) if order == "yuyv" else (height * 3 // 2, width)
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def _storing(pixels: NDArray[np.uint8], side: int, dtype: str, keywords: str) -> Timer:
    is_float = dtype == "float32"
    tensor = tfl.Tensor.zeros((1, side, side, 3), dtype, None if is_float else (1 / 128, 0))
    source = f"store(Frame(pixels, {keywords}{', mean=127.5, std=127.5' * is_float}))"
    return statement(source, store=tensor.quantize, Frame=tfl.Frame, pixels=pixels)


def ours(size: str, side: int, dtype: str, filter: str = "bilinear") -> Timer:
    return _storing(camera_frame(size), side, dtype, f"order='bgr', filter={filter!r}")


def our_yuv(size: str, side: int, dtype: str, order: str) -> Timer:
    return _storing(_yuv_frame(size, order), side, dtype, f"order={order!r}")


def our_turned(size: str, side: int, dtype: str) -> Timer:
    return _storing(camera_frame(size), side, dtype, f"order='bgr', roi={_ROI}, angle={_ANGLE}")


def _opencv_names(view: NDArray[Any]) -> dict[str, Any]:
    """Every array is made once, and a uint8 input is written by OpenCV itself."""
    import cv2

    cv2.setNumThreads(1)
    small = np.empty(view.shape, np.uint8)
    rgb = view if view.dtype == np.uint8 else small.copy()
    return {"resize": cv2.resize, "convert": cv2.cvtColor, "small": small, "rgb": rgb, "view": view}


def _opencv_glue(view: NDArray[Any], filter: str) -> tuple[str, dict[str, Any]]:
    import cv2

    height, width, _ = view.shape
    mode = cv2.INTER_AREA if filter == "area" else cv2.INTER_LINEAR
    source = (
        f"resize(pixels, {width, height}, small, interpolation={mode}); "
        f"convert(small, {cv2.COLOR_BGR2RGB}, rgb); {_STORES[view.dtype.name]}"
    )
    return source, _opencv_names(view)


def opencv(size: str, side: int, dtype: str, filter: str = "bilinear") -> Timer:
    source, names = _opencv_glue(np.empty((side, side, 3), dtype), filter)
    return statement(source, pixels=camera_frame(size), **names)


def opencv_yuv(size: str, side: int, dtype: str, order: str) -> Timer:
    import cv2

    code = getattr(cv2, f"COLOR_YUV2RGB_{order.upper()}")
    source = f"convert(pixels, {code}, whole); resize(whole, {side, side}, rgb); {_STORES[dtype]}"
    names = _opencv_names(np.empty((side, side, 3), dtype))
    return statement(source, pixels=_yuv_frame(size, order), whole=camera_frame(size), **names)


def opencv_turned(size: str, side: int, dtype: str) -> Timer:
    """Its matrix is made once, though a pipeline would make one for each crop."""
    import cv2

    left, top, right, bottom = _ROI
    centre = np.array([left + right - 1, top + bottom - 1]) / 2
    matrix = cv2.getRotationMatrix2D(tuple(centre), _ANGLE, side / (right - left))
    matrix[:, 2] += (side - 1) / 2 - centre
    source = (
        f"warp(pixels, matrix, {side, side}, small); "
        f"convert(small, {cv2.COLOR_BGR2RGB}, rgb); {_STORES[dtype]}"
    )
    names = _opencv_names(np.empty((side, side, 3), dtype))
    return statement(source, warp=cv2.warpAffine, pixels=camera_frame(size), matrix=matrix, **names)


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
