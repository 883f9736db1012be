"""Find where quantizing hurts: python layer_errors.py FLOAT.tflite QUANTIZED.tflite INPUT.npy

The array holds real values for the float model's one input. Each layer that has the same name and
shape in both models gets a line: the size of its error, as a share of the size of its values.
"""

import sys

import numpy as np
from numpy.typing import NDArray

import tflite_cy as tfl

Reals = NDArray[np.float32]


def layers_of(model: str, sample: Reals) -> dict[str, Reals]:
    """Give the real values of each layer, in running order."""
    with tfl.Interpreter(model, keep=True) as net:
        net.predict(sample)
        return {
            tensor.name: tensor.dequantize()
            for tensor in net.activations
            if tensor.quantization or tensor.dtype.kind == "f"
        }


def main(float_model: str, quantized_model: str, array: str) -> None:
    sample = np.load(array)
    exact, rounded = layers_of(float_model, sample), layers_of(quantized_model, sample)
    both = [name for name in exact if name in rounded and exact[name].shape == rounded[name].shape]
    if not both:
        sys.exit("the models have no layer of the same name and shape")
    for name in both:
        error = np.linalg.norm(rounded[name] - exact[name]) / (np.linalg.norm(exact[name]) or 1)
        print(f"{error:7.2%}  {name}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
