"""MediaPipe's real models through each way of running one, and against MediaPipe itself."""

import pickle
from importlib.metadata import distribution

import numpy as np
import pytest
from PIL import Image
from support import mediapipe_ops as ops
from support import model_builder as mb
from support.comparing import outputs_of
from support.processes import PACKAGED_MODELS, TESTS, compile_shared, python, run_script

import tflite_cy as tfl
from tflite_cy import compat

ATTENTION = "mediapipe/modules/face_landmark/face_landmark_with_attention.tflite"
packaged = pytest.mark.packaged_models


@pytest.fixture(scope="module")
def faces(shared):
    """One face, upright and tilted both ways, as uint8."""
    photo = Image.fromarray(np.load(shared / "inputs/grace_hopper_224.npy")[0])
    turned = [photo.rotate(angle, Image.BILINEAR, center=(112, 82)) for angle in (0, 20, -30)]
    return np.stack([image.resize((192, 192), box=(50, 20, 175, 145)) for image in turned])


def scaled(image):
    return image[None] / np.float32(255)


def mediapipes_results(model, count, images, folder):
    np.save(folder / "images.npy", images)
    files = folder / "images.npy", folder / "results.npz"
    done = python("-m", "support.mediapipe_reference", model, count, *files)
    assert done.returncode == 0, done.stderr
    with np.load(files[1]) as results:
        return list(results.values())


@pytest.mark.clients
def test_the_landmarks_of_a_face_are_mediapipes(faces, tmp_path):
    path = distribution("mediapipe").locate_file(ATTENTION)
    expected = mediapipes_results(path, 7, faces, tmp_path)
    assert (expected[-1] > 5).all(), "the logit that says that there is a face"
    for options in ({}, {"optimize": False}, {"xnnpack": False}):
        net = tfl.Interpreter(path, **options)
        for at, face in enumerate(faces):
            for ours, theirs in zip(net.run(scaled(face)), expected, strict=True):
                # In pixels, of 192.
                np.testing.assert_allclose(ours.ravel(), theirs[at], rtol=0, atol=2e-3)


@pytest.mark.clients
def test_the_numpy_references_are_mediapipes(tmp_path):
    """So the tests against NumPy check the ops, and not our reading of them."""
    model, expected = mb.ModelBuilder(), []
    model.main.input(shape=[1, 4, 4, 3])
    families = [*ops.FAMILIES[:3], lambda *both: ops.convolution(*both, True), *ops.FAMILIES[4:]]
    for family in families:
        for rng in map(np.random.default_rng, range(25)):
            case = family(rng, 1)
            if case.op == ops.REGION:
                case = case._replace(options=ops.with_typed_subset(case.options))
            case._replace(constants=len(case.inputs)).add_to(model.main)
            expected += case.expected
    (path := tmp_path / "all.tflite").write_bytes(model.build())
    image = np.zeros((1, 4, 4, 3), np.uint8)
    theirs = mediapipes_results(path, len(expected), image, tmp_path)
    ours = tfl.Interpreter(path).run(scaled(image[0]))
    for reference, *results in zip(expected, ours, theirs, strict=True):
        for result in results:
            np.testing.assert_allclose(result.ravel(), reference.ravel(), rtol=1e-5, atol=5e-5)


@packaged
def test_the_irises_lie_in_the_eyes(faces):
    net = tfl.Interpreter(PACKAGED_MODELS / ATTENTION)
    assert net._missing_ops() == [] and net.is_static
    assert {step.runner for step in net.execution_plan} >= {"XNNPACK", "custom"}
    # The model itself places the eyes of the most tilted face badly.
    for face in faces[:2]:
        mesh, _, _, _, *irises, _ = net.run(scaled(face))
        for iris, corners in zip(irises, ([33, 133], [362, 263]), strict=True):
            left, right = mesh.reshape(-1, 3)[corners, :2]
            off_centre = np.linalg.norm(iris.ravel()[:2] - (left + right) / 2)
            assert off_centre < np.linalg.norm(right - left) / 3


@packaged
def test_every_way_to_run_gives_the_same_landmarks(faces):
    path, x = PACKAGED_MODELS / ATTENTION, scaled(faces[1])
    net = tfl.Interpreter(path)
    expected = net.run(x)
    classic = compat.Interpreter(str(path))
    classic.allocate_tensors()
    classic.set_tensor(classic.get_input_details()[0]["index"], x)
    classic.invoke()
    with tfl.Pool(path, workers=2) as pool:
        ways = [
            pool.submit(x).result(),
            net.clone().run(x),
            net.stream().run(x),
            pickle.loads(pickle.dumps(net)).run(x),
            tfl.Interpreter(path, num_threads=2, optimize=False, profile=True).run(x),
            tfl.Interpreter(path, xnnpack=False).run(x),
            [classic.get_tensor(detail["index"]) for detail in classic.get_output_details()],
        ]
    for results in ways:
        for result, other in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, other, rtol=0, atol=2e-3)


def test_selfie_segmentation_stays_with_xnnpack_and_runs_without_it(real_model, shared):
    photo = Image.fromarray(np.load(shared / "inputs/grace_hopper_224.npy")[0])
    x = scaled(np.asarray(photo.resize((256, 256))))
    usual = tfl.Interpreter(real_model("selfie_segmentation"), optimize=False)
    plain = tfl.Interpreter(usual.model, xnnpack=False)
    assert {step.runner for step in usual.execution_plan} == {"XNNPACK"}
    assert (ops.CONVOLUTION, "custom") in [step[1:3] for step in plain.execution_plan]
    mask = usual.run(x)
    assert 0.2 < mask.mean() < 0.8
    for net in (plain, tfl.Interpreter(usual.model)):
        np.testing.assert_allclose(net.run(x), mask, rtol=0, atol=1e-3)


def test_beside_a_plugin_that_prepares_the_graph_at_once(tmp_path):
    path = compile_shared(TESTS / "native/plugin.c", tmp_path / "libtest.so")
    case, model = ops.landmarks(np.random.default_rng(0), 1), mb.ModelBuilder()
    results = case.add_to(g := model.main)
    g.op("ADD", results * 2, [g.output(shape=case.expected[0].shape)])
    plugin = tfl.load_delegate(path, {"mode": "static", "offset": 100})
    total = outputs_of(tfl.Interpreter(model.build(), delegates=[plugin]).run(*case.fed))[-1]
    np.testing.assert_allclose(total, 2 * case.expected[0] + 100, rtol=1e-5)


def test_another_model_imports_nothing_for_these_ops():
    run_script("""
        import sys
        import tflite_cy as tfl
        from tflite_cy.samples import digits_model

        net = tfl.Interpreter(digits_model())
        net.resize_input(0, (2, 8, 8))
        net.invoke()
        assert not [name for name in sys.modules if "mediapipe" in name]
    """)
