"""What a task runs on, how it closes and pickles, and the arguments that it refuses."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.detectors import (
    CORNERS,
    PETS,
    blank,
    colour_classifier,
    colour_segmenter,
    fixed_scores,
    ssd,
    ultralytics,
    v8_head,
    yolo,
)
from support.frame_cases import photo

import tflite_cy as tfl

RAW = {"labels": PETS, "mean": 0, "std": 1}
TASKS = {
    "detect": (tfl.Detector, ssd(), {"labels": PETS, "threshold": 0.5, "classes": ["cat"]}),
    "classify": (tfl.Classifier, colour_classifier(), RAW),
    "segment": (tfl.Segmenter, colour_segmenter(), RAW),
}
every_task = pytest.mark.parametrize("method", TASKS)


def printed(task, method, seed=0):
    return str(getattr(task, method)(photo(seed=seed)))


@every_task
def test_every_target_gives_the_same(method, tmp_path):
    kind, model, options = TASKS[method]
    expected, net = printed(kind(model, **options), method), tfl.Interpreter(model)
    (tmp_path / "model.tflite").write_bytes(model)
    with tfl.Pool(model, workers=1) as pool:
        for target in (
            tmp_path / "model.tflite",
            tfl.Model(model),
            net.signature("serve"),
            net,
            pool,
        ):
            with kind(target, **options) as task:
                assert printed(task, method) == expected
                frame = task.frame(photo())
                assert str(task.decode(net.run(frame), frame)) == expected
        assert str(kind(pool, **options).decode(next(pool.map([frame])), frame)) == expected


@every_task
def test_an_interpreter_that_it_made_is_closed(method):
    kind, model, options = TASKS[method]
    with kind(model, num_threads=1, **options) as task:
        pass
    with pytest.raises(tfl.ClosedError):
        printed(task, method)
    task.close()


@every_task
def test_pickles(method, tmp_path):
    kind, model, options = TASKS[method]
    path = tmp_path / "labels.txt"
    for target in (model, tfl.Interpreter(model)):
        path.write_text("\n".join(PETS))
        task = kind(target, **options | {"labels": path})
        path.unlink()
        assert printed(pickle.loads(pickle.dumps(task)), method) == printed(task, method)
    with tfl.Pool(model, workers=1) as pool, pytest.raises(TypeError, match="Pool"):
        pickle.dumps(kind(pool, **options))


def test_an_unpickled_task_closes_its_own_interpreter():
    with pickle.loads(pickle.dumps(tfl.Detector(ssd()))) as detector:
        pass
    with pytest.raises(tfl.ClosedError):
        detector.detect(blank())


@pytest.mark.parametrize("name", ["treshold", "labels"])
def test_an_attribute_that_would_change_nothing_cannot_be_set(name):
    with pytest.raises(AttributeError, match=name):
        setattr(tfl.Detector(ssd()), name, 0.9)


def test_a_pickle_has_the_settings_of_the_moment():
    detector = tfl.Detector(ssd())
    detector.threshold, detector.iou, detector.classes, detector.max_detections = 0.1, 0.2, 2, 4
    copy = pickle.loads(pickle.dumps(detector))
    assert (copy.threshold, copy.iou, copy.classes, copy.max_detections) == (0.1, 0.2, (2,), 4)
    classifier = tfl.Classifier(fixed_scores([1, 0], [0, 1]), output=1)
    assert pickle.loads(pickle.dumps(classifier)).classify(blank()).classes[0] == 1


@pytest.mark.parametrize("method", ["classify", "segment"])
def test_each_thread_gets_its_own_picture_s_result(method):
    kind, model, options = TASKS[method]
    alone = kind(model, **options)
    expected = [printed(alone, method, seed) for seed in range(60)]
    with tfl.Pool(model, workers=2) as pool, ThreadPoolExecutor(4) as threads:
        for task in (alone, kind(pool, **options)):
            assert list(threads.map(printed, [task] * 60, [method] * 60, range(60))) == expected


def test_a_reload_is_followed():
    with tfl.Pool(ssd(), workers=1) as pool:
        detector = tfl.Detector(pool, classes=2)
        assert detector.detect(blank()).labels == ["class 2"]
        detector.classes = None
        pool.reload(yolo(v8_head(), settings=ultralytics()))
        assert detector.detect(blank()).labels == ["cat", "dog"]
        assert detector.head == "YOLOv8" and detector.model is pool.model
        detector.classes = "dog"
        pool.reload(yolo(v8_head(), settings=ultralytics(["dog", "cat", "bird"])))
        assert detector.detect(blank()).classes.tolist() == [0]
        pool.reload(colour_classifier())
        with pytest.raises(tfl.ModelError, match="as a detector"):
            detector.detect(blank())


def test_no_result_mixes_two_models_during_reloads():
    # The same boxes and labels, from heads that would be misread with each other's settings.
    models = [
        yolo(v8_head(), settings=ultralytics()),
        yolo(v8_head()[:, [0, 1, 2, 3, 6, 5, 4]], settings=ultralytics(PETS[::-1]), dtype="int8"),
    ]
    with tfl.Pool(models[0], workers=2) as pool, ThreadPoolExecutor(3) as threads:
        detector, futures = tfl.Detector(pool), []
        for turn in range(1, 11):
            futures += [threads.submit(detector.detect, blank(10, 10)) for _ in range(30)]
            pool.reload(models[turn % 2])
        for future in futures:
            assert future.result().labels == ["cat", "dog"]
            assert np.allclose(future.result().boxes, CORNERS * 10, atol=0.05)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("threshold", 50, ValueError),
        ("threshold", float("nan"), ValueError),
        ("threshold", "0.5", TypeError),
        ("iou", -0.1, ValueError),
        ("iou", None, TypeError),
        ("max_detections", 0, ValueError),
        ("max_detections", 2.5, TypeError),
        ("classes", ["cow"], tfl.LabelError),
        ("classes", 3, ValueError),
        ("classes", [-1], ValueError),
    ],
)
def test_bad_settings_are_named_and_change_nothing(name, value, error):
    with pytest.raises(error, match=name):
        tfl.Detector(ssd(), labels=PETS, **{name: value})
    detector = tfl.Detector(ssd(), labels=PETS)
    with pytest.raises(error, match=name):
        setattr(detector, name, value)
    assert len(detector.detect(blank())) == 3


@every_task
def test_bad_arguments(method, tmp_path):
    kind, model, options = TASKS[method]
    for target in (model, tfl.Interpreter(model)):
        with pytest.raises(TypeError, match="treshold"):
            kind(target, treshold=0.5)
    with pytest.raises(ValueError, match="std must not be 0"):
        kind(model, std=0)
    task = kind(model, **options)
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8\xff not a picture")
    for picture, error, message in [
        (tmp_path / "missing.jpg", FileNotFoundError, "missing.jpg"),
        (tmp_path / "broken.jpg", tfl.MediaError, "broken.jpg"),
        (None, TypeError, "None"),
        (blank(0, 5), ValueError, "empty|no pixels"),
    ]:
        with pytest.raises(error, match=message):
            getattr(task, method)(picture)
    with pytest.raises(TypeError, match="takes the Frame"):
        task.decode(np.zeros(3), blank())
    for outputs in ([np.zeros(3)] * 2, np.zeros((1, 2))):
        with pytest.raises(tfl.ShapeError):
            task.decode(outputs)


def test_a_batch_of_a_detector_s_outputs_is_refused():
    detector = tfl.Detector(yolo(v8_head()))
    for outputs in (np.repeat(v8_head(), 2, 0), v8_head()[0], v8_head().transpose(0, 2, 1)):
        with pytest.raises(tfl.ShapeError, match="head0"):
            detector.decode(outputs)


@pytest.mark.parametrize(("top", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError)])
def test_a_bad_top(top, error):
    with pytest.raises(error, match="top"):
        tfl.Classifier(fixed_scores([1, 2])).classify(blank(), top=top)
