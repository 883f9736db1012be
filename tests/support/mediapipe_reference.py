"""Runs a model with MediaPipe's own inference and its own custom ops, in a process of its own.

python -m support.mediapipe_reference MODEL OUTPUT_COUNT IMAGES.npy RESULTS.npz
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

import numpy as np

GRAPH = """
input_stream: "image"
node {
  calculator: "TensorConverterCalculator" input_stream: "IMAGE:image" output_stream: "TENSORS:x"
  options { [mediapipe.TensorConverterCalculatorOptions.ext] { zero_center: false } }
}
node { calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:ops" }
node {
  calculator: "InferenceCalculator" input_stream: "TENSORS:x" output_stream: "TENSORS:y"
  input_side_packet: "OP_RESOLVER:ops"
  options { [mediapipe.InferenceCalculatorOptions.ext] { model_path: "%s" delegate { tflite {} } } }
}
"""
SPLIT = """
node {
  calculator: "SplitTensorVectorCalculator" input_stream: "y" %s
  options { [mediapipe.SplitVectorCalculatorOptions.ext] { %s } }
}
"""
READ = """
node {
  calculator: "TensorsToFloatsCalculator"
  input_stream: "TENSORS:y%d" output_stream: "FLOATS:floats%d"
}
"""


def graph_of(model, count):
    streams = " ".join(f'output_stream: "y{at}"' for at in range(count))
    ranges = " ".join(f"ranges {{ begin: {at} end: {at + 1} }}" for at in range(count))
    reads = "".join(READ % (at, at) for at in range(count))
    return GRAPH % model + SPLIT % (streams, ranges) + reads


def run(model, count, images):
    """For each output, a row of its values for each uint8 image, which is scaled by 1 / 255."""
    # The packages' own start-up would need OpenCV, Matplotlib and an old protobuf.
    for name in ("mediapipe", "mediapipe.python"):
        sys.modules[name] = module_from_spec(find_spec(name))
    mp = import_module("mediapipe.python._framework_bindings")
    graph = mp.calculator_graph.CalculatorGraph(graph_config=graph_of(model, count))
    results = {f"floats{at}": [] for at in range(count)}
    for name in results:
        graph.observe_output_stream(
            name,
            lambda name, packet: results[name].append(mp._packet_getter.get_float_list(packet)),
        )
    graph.start_run()
    for at, image in enumerate(images):
        kind = mp.image_frame.ImageFormat.SRGB
        packet = mp._packet_creator._create_image_frame_from_pixel_data(kind, image, True)
        graph.add_packet_to_input_stream("image", packet.at(at))
    graph.close()
    return [np.array(rows, np.float32) for rows in results.values()]


if __name__ == "__main__":
    model, count, images, target = sys.argv[1:]
    np.savez(target, *run(model, int(count), np.load(images)))
