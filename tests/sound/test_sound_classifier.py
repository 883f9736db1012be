"""What a `SoundClassifier` takes, how it ranks, and what it refuses."""

import io
import pickle

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from support import model_builder as mb
from support import toy_models as toy
from support.sounds import echo_model, wav_bytes

import tflite_cy as tfl
from tflite_cy.tasks import Summary

# Three windows of three classes, at 3 Hz. The first class is steady, and the second calls once.
SOUND = np.array([0.5, 0, 0.125, 0.5, 0.75, 0, 0.5, 0, 0.25]), 3
ABC = echo_model([1, 3], labels="abc", about={"audio": (3, 1)})


def columns(result):
    return result.labels, result.scores.tolist(), result.times.tolist(), result.skipped


def one_op(op, shape, out_shape=None, *more):
    model = mb.ModelBuilder()
    g = model.main
    g.op(
        op,
        [g.input("x", shape=shape), *map(g.constant, more)],
        [g.output("y", shape=out_shape or shape)],
    )
    return model.build()


def two_heads():
    """`same` and `negated` have as many scores, and `chances` comes from a softmax."""
    model = mb.ModelBuilder()
    g = model.main
    x = g.input("x", shape=[1, 3])
    for op, name in (("ABS", "same"), ("NEG", "negated"), ("SOFTMAX", "chances")):
        g.op(op, [x], [g.output(name, shape=[1, 3])])
    return model.build()


def test_each_class_counts_by_its_highest_window():
    best = tfl.SoundClassifier(ABC).classify(SOUND)
    assert columns(best) == (["b", "a", "c"], [0.75, 0.5, 0.25], [1, 0, 2], 0)
    assert columns(best[1:2]) == (["a"], [0.5], [0], 0)
    assert str(best).splitlines()[1] == "  b  0.750  at 1.000 s"


def test_the_mean_weighs_a_window_by_its_sound():
    classifier = tfl.SoundClassifier(ABC)
    assert columns(classifier.classify(SOUND, 2, summary="mean")) == (
        ["a", "b"],
        [0.5, 0.25],
        [0, 1],
        0,
    )
    short = classifier.classify((SOUND[0][3:7], 3), summary="mean")
    assert_allclose(short.scores, [0.75 * 3 / 4, 0.5, 0])


def test_a_window_gives_what_classify_gives():
    classifier = tfl.SoundClassifier(ABC)
    first, second, _ = classifier.timeline(SOUND)
    assert (second.start, second.end, second.scores.tolist()) == (1, 2, [0.5, 0.75, 0])
    assert columns(second.top(2)) == (["b", "a"], [0.75, 0.5], [1, 1], 0)
    assert columns(first.top()) == columns(classifier.classify((SOUND[0][:3], 3)))
    assert repr(second) == "<Window from 1.000 to 2.000 s: 'b' 0.750>"


@pytest.mark.parametrize("summary", ["max", "mean"])
def test_a_window_of_nan_is_left_out_and_counted(summary):
    roots = tfl.SoundClassifier(one_op("SQRT", [1, 2]), rate=2, xnnpack=False)
    sound = np.array([-1, 1, 0.25, 0.0625, 0.25, np.inf, 0.25, 0.0625]), 2
    assert columns(roots.classify(sound, summary=summary))[1:] == ([0.5, 0.25], [1, 1], 2)
    assert [len(window.top()) for window in roots.timeline(sound)] == [0, 2, 0, 2]
    assert columns(roots.classify((-np.ones(4), 2), summary=summary)) == ([], [], [], 2)


def test_nan_in_a_sound_is_skipped_by_a_quantized_model_too():
    classifier = tfl.SoundClassifier(echo_model([2], "int8", scale=1 / 128, zero_point=0), rate=2)
    best = classifier.classify((np.array([np.nan, 0.9, 0.5, 0.25]), 2))
    assert columns(best)[1:] == ([0.5, 0.25], [1, 1], 1)


def test_activations_come_before_the_summary():
    logits = SOUND[0].reshape(3, 3)
    for activation, expected in {
        "sigmoid": 1 / (1 + np.exp(-logits)),
        "softmax": np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True),
    }.items():
        classifier = tfl.SoundClassifier(ABC, activation=activation)
        assert_allclose([w.scores for w in classifier.timeline(SOUND)], expected, rtol=1e-6)
        mean = classifier.classify(SOUND, summary="mean")
        assert_allclose(mean.scores, expected.mean(axis=0)[mean.classes], rtol=1e-6)
        assert classifier.notes == ()
    twice = tfl.SoundClassifier(one_op("LOGISTIC", [1, 3]), rate=3, activation="sigmoid")
    assert "activation of its own" in twice.notes[0]


def test_a_wake_word_s_one_score():
    model = one_op("REDUCE_MAX", [1, 3], [1], [1])
    assert columns(tfl.SoundClassifier(model, rate=3, labels=["hey"]).classify(SOUND)) == (
        ["hey"],
        [0.75],
        [1],
        0,
    )
    both = tfl.SoundClassifier(model, rate=3, labels=["other", "hey"], activation="sigmoid")
    assert_allclose(next(both.timeline(SOUND)).scores, [0.3775407, 0.6224593], rtol=1e-6)
    with pytest.raises(ValueError, match="always 1"):
        tfl.SoundClassifier(model, rate=3, activation="softmax")


def test_the_frames_of_a_window_count_as_windows_do():
    classifier = tfl.SoundClassifier(one_op("RESHAPE", [-1], [-1, 3], [-1, 3]), rate=3)
    assert classifier.window is None
    assert classifier.classify(SOUND).scores.tolist() == [0.75, 0.5, 0.25]
    assert classifier.classify(SOUND, summary="mean").scores.tolist() == [0.5, 0.25, 0.125]
    with pytest.raises(ValueError, match="needs a hop"):
        classifier.listen(3)


def test_several_outputs():
    assert tfl.SoundClassifier(two_heads(), rate=3).classify(SOUND).scores[0] < 0.5
    assert tfl.SoundClassifier(two_heads(), rate=3, output="same").classify(SOUND).scores[0] == 0.75
    with pytest.raises(tfl.ModelError, match="output="):
        tfl.SoundClassifier(two_heads(), rate=3, labels=list("abc"))
    for rank, expected in {"known": [False, False, True], "all": [True] * 3}.items():
        window = next(tfl.SoundClassifier(two_heads(), rate=3, rank=rank).timeline(SOUND))
        assert [each is not None for each in window.tops()] == expected
        assert_array_equal(window.outputs[1], [-SOUND[0][:3]])


def test_the_rate_is_never_guessed():
    with pytest.raises(tfl.ModelError, match="rate= or --rate"):
        tfl.SoundClassifier(echo_model([3]))
    with pytest.raises(ValueError, match="takes 3 Hz, not 44100"):
        tfl.SoundClassifier(ABC, rate=44100)
    classifier = tfl.SoundClassifier(ABC, rate=3.0)
    assert (classifier.rate, classifier.window) == (3, 1)
    with pytest.raises(TypeError, match=r"\(samples, rate\), got ndarray"):
        classifier.classify(SOUND[0])
    with pytest.raises(TypeError, match=r"looks like \(rate, samples\)"):
        classifier.classify(SOUND[::-1])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rate": 44.1}, ValueError, "whole number of Hz"),
        ({"rate": "3"}, TypeError, "samples a second"),
        ({"hop": 0}, ValueError, "above 0"),
        ({"hop": np.nan}, ValueError, "above 0"),
        ({"hop": 0.01}, ValueError, "less than one sample"),
        ({"activation": "relu"}, ValueError, "'sigmoid' or 'softmax'"),
        ({"labels": ["a", "b"]}, tfl.LabelError, "2 labels"),
        ({"workers": 0}, ValueError, "workers"),
    ],
)
def test_wrong_arguments(options, error, message):
    with pytest.raises(error, match=message):
        tfl.SoundClassifier(ABC, **options)


def test_an_empty_sound_has_no_windows_and_no_ranking():
    classifier = tfl.SoundClassifier(ABC)
    assert list(classifier.timeline((np.zeros(0), 3))) == classifier.listen(3).flush() == []
    with pytest.raises(ValueError, match="no samples"):
        classifier.classify((np.zeros(0), 3))
    with pytest.raises(ValueError, match="'max' or 'mean'"):
        classifier.classify(SOUND, summary="median")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (echo_model([1, 49, 10, 1]), "not the shape of a waveform"),
        (echo_model([1, 3, 40]), "not the shape of a waveform"),
        (echo_model([1, 640], about={"name": "log_mel"}), "metadata calls it"),
        (echo_model([1, 640], about={"description": "40 MFCCs"}), "metadata calls it"),
        (echo_model([1, 640], "int8", scale=0.1, zero_point=-128), "no negative values"),
        (echo_model([1, 640], "int32"), "cannot hold a sound"),
        (toy.explicit_state(), "feedback="),
    ],
)
def test_a_model_that_takes_no_waveform_is_refused_before_its_rate_is_asked(model, message):
    with pytest.raises(tfl.ModelError, match=message):
        tfl.SoundClassifier(model)


def test_metadata_may_tell_what_the_model_makes_of_a_waveform():
    about = {"name": "audio", "description": "A waveform, to make a spectrogram of"}
    assert (
        tfl.SoundClassifier(echo_model([3], about=about), rate=3).classify(SOUND).scores[0] == 0.75
    )


def test_mean_and_std_scale_the_samples():
    assert tfl.SoundClassifier(ABC, std=1 / 32768).classify(SOUND).scores[0] == 24576


def test_workers_give_the_same_windows_in_order():
    sound = np.random.default_rng(0).uniform(-1, 1, 3000), 3
    with tfl.SoundClassifier(ABC, workers=2) as classifier:
        windows = list(classifier.timeline(sound))
    assert_array_equal([w.scores for w in windows], np.float32(sound[0]).reshape(-1, 3))
    assert [window.start for window in windows] == list(range(1000))
    with pytest.raises(tfl.ClosedError):
        classifier.classify(sound)


def test_a_reload_serves_the_next_sound_and_never_mixes_two_models():
    with tfl.Pool(ABC, 1) as pool:
        classifier = tfl.SoundClassifier(pool)
        timeline = classifier.timeline(SOUND)
        next(timeline)
        pool.reload(echo_model([1, 3], labels="xyz", about={"audio": (3, 1)}))
        with pytest.raises(tfl.InvokeError, match="reloaded"):
            next(timeline)
        assert classifier.classify(SOUND).labels[0] == "y"


def test_a_timeline_reads_only_as_far_as_it_must():
    file = io.BytesIO(wav_bytes(np.zeros(3_000_000), rate=8000))
    timeline = tfl.SoundClassifier(echo_model([16000]), rate=16000).timeline(file)
    next(timeline)
    assert file.tell() < 1_000_000 and 0 < timeline.done < 0.2
    assert (timeline.total, timeline.notes) == (
        375,
        ("resampling from 8000 Hz to the model's 16000 Hz",),
    )


def test_the_windows_before_some_damage_come_first(tmp_path):
    soundfile.write(tmp_path / "a.flac", np.random.default_rng(0).uniform(-1, 1, 700_000), 16000)
    damaged = io.BytesIO((tmp_path / "a.flac").read_bytes()[:-5000])
    windows = []
    with pytest.raises(tfl.MediaError, match="cut short"):
        windows.extend(tfl.SoundClassifier(echo_model([16000]), rate=16000).timeline(damaged))
    assert 32 <= len(windows) < 44  # An older libsndfile gives part of the last block too.


def test_running_the_model_yourself():
    net = tfl.Interpreter(toy.add(shape=(1, 3)))
    classifier, summary = tfl.SoundClassifier(net, rate=3, input=1), Summary()
    for clip in classifier.cut(SOUND):
        summary.add(classifier.decode(net.predict([[0.0, 0, 1]], clip.values), clip))
    assert columns(summary.top())[1:3] == ([1.25, 0.75, 0.5], [2, 1, 0])


def test_pickles():
    classifier = tfl.SoundClassifier(
        echo_model([3]), rate=3, labels=list("abc"), hop=2, activation="sigmoid"
    )
    best, window = classifier.classify(SOUND), next(classifier.timeline(SOUND))
    twins = pickle.loads(pickle.dumps([classifier, best, window]))
    assert columns(twins[0].classify(SOUND)) == columns(twins[1]) == columns(best)
    assert columns(twins[2].top()) == columns(window.top())
    assert b"tflite_cy.tasks._" not in pickle.dumps([classifier, best, window])
