"""`tflite_cy.compat` against the official binding, on the real models."""

from itertools import compress

import numpy as np
import pytest
from support.processes import REAL_MODELS

from tflite_cy import Model, compat

pytestmark = [
    pytest.mark.official,
    pytest.mark.default_runtime,
    pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors"),
]


@pytest.fixture
def both(real_model):
    from ai_edge_litert import interpreter as official

    assert official is not compat

    def load(name, resolver="AUTO", **options):
        return [
            api.Interpreter(
                str(real_model(name)),
                experimental_op_resolver_type=api.OpResolverType[resolver],
                **options,
            )
            for api in (compat, official)
        ]

    return load


def frozen(value):
    """A form that compares types, key order and every bit."""
    if isinstance(value, dict):
        return [(key, frozen(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return type(value), [frozen(item) for item in value]
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            value.tolist() if value.dtype == object else value.tobytes(),
        )
    return type(value), value


def without_runtime_edits(ours, theirs):
    """Undo in `theirs` the three edits that its runtime makes to what the model declares."""
    if "op_name" in theirs:
        # WHILE drops the outputs that nothing reads.
        if theirs["op_name"] == "WHILE" and -1 in theirs["outputs"]:
            kept = theirs["outputs"] >= 0
            assert theirs["result_types"] == list(compress(ours["result_types"], kept))
            theirs["outputs"][~kept] = ours["outputs"][~kept]
            theirs["result_types"] = ours["result_types"]
        return theirs
    # XNNPACK repeats a weight's one scale for each channel.
    parameters = theirs["quantization_parameters"]
    if theirs["quantization"][0] and (parameters["scales"] == theirs["quantization"][0]).all():
        parameters["scales"] = parameters["scales"][:1]
    # Writing strings erases the shape signature.
    if theirs["dtype"] is np.bytes_ and -1 not in theirs["shape_signature"]:
        theirs["shape_signature"][ours["shape_signature"] == -1] = -1
    return theirs


def assert_same_dicts(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        assert frozen(mine) == frozen(without_runtime_edits(mine, other))


def assert_same_details(ours, theirs):
    for method in ("get_signature_list", "_get_full_signature_list", "num_subgraphs"):
        assert frozen(getattr(ours, method)()) == frozen(getattr(theirs, method)()), method
    for method in ("get_input_details", "get_output_details", "_get_ops_details"):
        assert_same_dicts(getattr(ours, method)(), getattr(theirs, method)())
    for subgraph in range(ours.num_subgraphs()):
        declared, listed = ours.get_tensor_details(subgraph), theirs.get_tensor_details(subgraph)
        assert_same_dicts(declared, listed[: len(declared)])
        # The official binding goes on to list the kernels' scratch tensors.
        assert all(details["name"] == "" for details in listed[len(declared) :])


def assert_close(ours, theirs):
    """The two runtimes are different builds, whose kernels may round differently."""
    assert type(ours) is type(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if ours.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(initial=0))
    else:
        np.testing.assert_array_equal(ours, theirs)


def sample(details):
    random, dtype, shape = np.random.default_rng(0), details["dtype"], details["shape"]
    if dtype is np.bytes_:
        return np.full(shape, b"one two", object)
    if np.issubdtype(dtype, np.floating):
        return random.random(shape).astype(dtype)
    if details["quantization"][0]:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return random.integers(0, 2, shape).astype(dtype)


def invoke(*nets):
    for net in nets:
        for details in net.get_input_details():
            net.set_tensor(details["index"], sample(details))
        net.invoke()


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except (RuntimeError, ValueError) as error:
        return RuntimeError if isinstance(error, RuntimeError) else ValueError


def test_both_refuse_a_model_with_bad_quantization(real_model):
    from ai_edge_litert import interpreter as official

    for api in (compat, official):
        with pytest.raises(ValueError, match="quantized_dimension must be in range"):
            api.Interpreter(str(real_model("person_detect")))


@pytest.mark.parametrize("name", [name for name in REAL_MODELS if name != "person_detect"])
def test_details_and_outputs(both, name):
    ours, theirs = both(name)
    assert_same_details(ours, theirs)
    failure = outcome(theirs.allocate_tensors)
    assert outcome(ours.allocate_tensors) is failure
    if failure:
        return
    assert_same_details(ours, theirs)
    # Twice, for the models that have state.
    for _ in range(2):
        invoke(ours, theirs)
        for details in theirs.get_output_details():
            assert_close(ours.get_tensor(details["index"]), theirs.get_tensor(details["index"]))
    for key in theirs.get_signature_list():
        mine, other = ours.get_signature_runner(key), theirs.get_signature_runner(key)
        inputs = {name: sample(details) for name, details in other.get_input_details().items()}
        results, expected = mine(**inputs), other(**inputs)
        assert list(results) == list(expected)
        for output in expected:
            assert_close(results[output], expected[output])
        for method in ("get_input_details", "get_output_details"):
            described, reference = getattr(mine, method)(), getattr(other, method)()
            assert list(described) == list(reference)
            assert_same_dicts(described.values(), reference.values())
    assert_same_details(ours, theirs)


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
@pytest.mark.parametrize(
    "name",
    [
        "resnet8_cifar10_float",
        "kws_ref_model_int8",
        "mnist_lstm_float",
        "face_detection_short_range",
        "yamnet_audio_classifier_with_metadata",
    ],
)
def test_every_preserved_tensor(both, name, resolver):
    ours, theirs = both(name, resolver, experimental_preserve_all_tensors=True)
    if name == "face_detection_short_range":
        # Under XNNPACK the official binding reads its widened float16 weights as zeros.
        builtin = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        _, theirs = both(name, builtin, experimental_preserve_all_tensors=True)
    ours.allocate_tensors()
    theirs.allocate_tensors()
    invoke(ours, theirs)
    for op in theirs._get_ops_details():
        for index in op["outputs"]:
            assert_close(ours.get_tensor(index), theirs.get_tensor(index))


def test_preserving_tensors_of_a_model_with_an_op_of_mediapipe(both):
    ours, theirs = both("selfie_segmentation", experimental_preserve_all_tensors=True)
    ours.allocate_tensors()
    theirs.allocate_tensors()
    invoke(ours, theirs)
    (node,) = [op for op in ours._get_ops_details() if op["op_name"].endswith("TransposeBias")]
    image, weights, _ = node["inputs"]
    for index in (image, *node["outputs"]):
        assert_close(ours.get_tensor(index), theirs.get_tensor(index))
    assert ours.get_tensor(weights).any()


def test_an_embedding_is_read_by_subtracting_from_the_output_index(both):
    ours, theirs = both("resnet8_cifar10_float", "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    ours.allocate_tensors()
    theirs.allocate_tensors()
    invoke(ours, theirs)
    index = theirs.get_output_details()[0]["index"] - 1
    assert_close(ours.get_tensor(index), theirs.get_tensor(index))


@pytest.mark.parametrize(
    "name", ["face_detection_full_range_sparse", "qwen_fc_blockwise_quantized", "pc_conv"]
)
def test_constants(both, real_model, name):
    ours, theirs = both(name)
    tensors = Model(real_model(name))._layout.subgraphs[0].tensors
    constants = [info.index for info in tensors if info.is_constant]
    assert constants
    for index in constants:
        assert frozen(ours.get_tensor(index)) == frozen(theirs.get_tensor(index))


@pytest.mark.parametrize(
    "option", ["compress_quantization_zero_points", "default_delegate_latest_features"]
)
def test_experimental_options(both, option):
    ours, theirs = both("kws_ref_model_int8", **{f"experimental_{option}": True})
    ours.allocate_tensors()
    theirs.allocate_tensors()
    assert_same_details(ours, theirs)
