"""Train the sample classifier, and write it and its held-out images to tflite_cy/samples.

Run `python -m scripts.train_digits` from the project's root, with the `train` dependency group.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from tests.model_builder import Graph, ModelBuilder

SAMPLES = Path(__file__).resolve().parents[1] / "tflite_cy" / "samples"
SEED = 0
FULL_INK = 16
HIDDEN_UNITS = 128
LEAST_ACCURACY = 0.95

Array = NDArray[Any]
Range = dict[str, Any]


def int8_range(values: Array) -> Range:
    """The scale and zero point that spread `values`, and zero, over int8."""
    low, high = min(float(values.min()), 0.0), max(float(values.max()), 0.0)
    scale = (high - low) / 255
    return {"scale": scale, "zero_point": round(-128 - low / scale)}


def dense_constants(graph: Graph, name: str, weights: Array, bias: Array, x: Range) -> list[int]:
    """Add a layer's symmetric int8 weights and its int32 bias."""
    scale = float(np.abs(weights).max()) / 127
    bias_scale = scale * x["scale"]
    return [
        graph.constant(np.rint(weights.T / scale), "int8", f"{name}/weights", scale=scale),
        graph.constant(np.rint(bias / bias_scale), "int32", f"{name}/bias", scale=bias_scale),
    ]


def convert(network: MLPClassifier, pixels: Array) -> bytes:
    """Quantize the network, with ranges that `pixels` calibrate."""
    (weights_1, weights_2), (bias_1, bias_2) = network.coefs_, network.intercepts_
    activations = np.maximum(pixels @ weights_1 + bias_1, 0)
    pixel_range, hidden_range = int8_range(pixels), int8_range(activations)
    logit_range = int8_range(activations @ weights_2 + bias_2)

    model = ModelBuilder("Classifies 8x8 images of handwritten digits")
    graph = model.main
    image = graph.input("image", "int8", [-1, 8, 8], **pixel_range)
    flat = graph.tensor("flat", "int8", [-1, 64], **pixel_range)
    hidden = graph.tensor("hidden", "int8", [-1, HIDDEN_UNITS], **hidden_range)
    logits = graph.tensor("logits", "int8", [-1, 10], **logit_range)
    # The int8 SOFTMAX accepts no other output range.
    scores = graph.output("scores", "int8", [-1, 10], scale=1 / 256, zero_point=-128)

    graph.op("RESHAPE", [image, graph.constant([-1, 64], name="flat/shape")], [flat])
    constants = dense_constants(graph, "hidden", weights_1, bias_1, pixel_range)
    graph.op("FULLY_CONNECTED", [flat, *constants], [hidden], version=4, activation=1)  # ReLU
    constants = dense_constants(graph, "logits", weights_2, bias_2, hidden_range)
    graph.op("FULLY_CONNECTED", [hidden, *constants], [logits], version=4)
    graph.op("SOFTMAX", [logits], [scores], version=2)
    model.signature("serving_default", graph)
    return model.build()


def official_accuracy(model: bytes, pixels: Array, labels: Array) -> float:
    """Score the model in the official binding, so that the check does not rest on this package."""
    runner = Interpreter(model_content=model).get_signature_runner()
    scale, zero_point = runner.get_input_details()["image"]["quantization"]
    images = (np.rint(pixels / scale) + zero_point).astype(np.int8).reshape(-1, 8, 8)
    return float(np.mean(runner(image=images)["scores"].argmax(axis=1) == labels))


def main() -> None:
    ink, labels = load_digits(return_X_y=True)
    train_ink, test_ink, train_labels, test_labels = train_test_split(
        ink, labels, test_size=0.2, stratify=labels, random_state=SEED
    )
    train_pixels, test_pixels = train_ink / FULL_INK, test_ink / FULL_INK
    network = MLPClassifier([HIDDEN_UNITS], alpha=0.01, max_iter=1000, random_state=SEED)
    network.fit(train_pixels, train_labels)
    model = convert(network, train_pixels)

    accuracy = official_accuracy(model, test_pixels, test_labels)
    print(f"float: {network.score(test_pixels, test_labels):.2%}; int8: {accuracy:.2%}")
    if accuracy < LEAST_ACCURACY:
        sys.exit(f"the accuracy is under {LEAST_ACCURACY:.0%}, so nothing was written")
    (SAMPLES / "digits_int8.tflite").write_bytes(model)
    np.savez_compressed(
        SAMPLES / "digits.npz",
        ink=test_ink.astype(np.uint8).reshape(-1, 8, 8),
        labels=test_labels.astype(np.uint8),
    )
    print(f"wrote a model of {len(model):,} bytes and {len(test_labels)} images")


if __name__ == "__main__":
    main()
