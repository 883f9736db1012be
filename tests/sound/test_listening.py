"""A sound gives the same windows from a file, from memory and in chunks, with its own state."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr
from numpy.testing import assert_allclose, assert_array_equal
from support import stateful_models as stateful
from support import toy_models as toy
from support.processes import LONG
from support.sounds import echo_model, wav_bytes

import tflite_cy as tfl

RATE = 8000
SOUND = np.arange(1, 9) / 8
SUMS = SOUND.reshape(4, 2).cumsum(axis=0)


def plain(windows):
    return [(window.start, window.end, window.scores.tolist()) for window in windows]


def fed(listener, chunks):
    return [window for chunk in chunks for window in listener.feed(chunk)] + listener.flush()


def expected_windows(samples, rate, size, hop):
    """From the whole sound at once."""
    mono = np.float32(samples / (32768 if samples.dtype == np.int16 else 1))
    mono = mono if mono.ndim == 1 else mono.mean(axis=1)
    if rate != RATE and len(mono):
        mono = soxr.resample(mono, rate, RATE)
        mono = mono if len(mono) else np.zeros(1)
    for start in range(0, len(mono), hop):
        part = mono[start : start + size]
        yield start / RATE, (start + len(part)) / RATE, np.pad(part, (0, size - len(part)))
        if start + size >= len(mono):
            break


@pytest.mark.parametrize("seed", range(3000 if LONG else 150))
def test_chunks_give_the_windows_of_the_timeline(seed):
    random = np.random.default_rng(seed)
    size = int(random.choice([2, 7, 160, 1000]))
    hop = int(random.choice([size, size, 1 + size // 3, 1 + size * 2]))
    rate = int(random.choice([RATE, RATE, 4000, 11025, 44100, 48000]))
    windows = random.choice([0, 0.001, 1, 3, 40 * random.random()])
    length = int(np.ceil(windows * size * rate / RATE))
    shape = [(length,), (length, 1), (length, 2), (length, 5)][random.integers(4)]
    samples = random.uniform(-1, 1, shape)
    samples = [samples, np.float32(samples), np.int16(samples * 32767)][random.integers(3)]
    cuts = np.sort(random.integers(0, length + 1, random.choice([0, 1, 10, 300])))
    classifier = tfl.SoundClassifier(echo_model([1, size]), rate=RATE, hop=hop / RATE)

    timeline = classifier.timeline((samples, rate))
    whole = list(timeline)

    assert plain(fed(classifier.listen(rate), np.split(samples, cuts))) == plain(whole)
    expected = list(expected_windows(samples, rate, size, hop))
    assert timeline.total == len(expected)
    for window, (start, end, values) in zip(whole, expected, strict=True):
        assert (window.start, window.end) == (start, end)
        assert_allclose(window.scores, values, atol=2e-6)


@pytest.mark.parametrize("rate", [RATE, 1000, 44100])
def test_a_long_file_gives_the_windows_of_its_chunks(rate):
    pcm = np.random.default_rng(0).integers(-(2**15), 2**15, (300_001, 2), np.int16)
    classifier = tfl.SoundClassifier(echo_model([30_000]), rate=RATE, hop=2.9)
    from_file = list(classifier.timeline(io.BytesIO(wav_bytes(pcm / 2**15, rate=rate))))
    from_chunks = fed(classifier.listen(rate), np.array_split(pcm, 77))
    assert len(from_file) > 1
    assert_array_equal([w.scores for w in from_file], [w.scores for w in from_chunks])


def test_a_window_comes_with_the_chunk_that_completes_it():
    microphone, buffer = tfl.SoundClassifier(echo_model([3]), rate=2).listen(2), np.empty(2)
    results = []
    for chunk in SOUND.reshape(4, 2):
        buffer[:] = chunk
        results.append(microphone.feed(buffer))
    assert list(map(len, results)) == [0, 1, 1, 0]
    assert plain(results[2] + microphone.flush()) == [
        (1.5, 3, [0.5, 0.625, 0.75]),
        (3, 4, [0.875, 1, 0]),
    ]
    assert microphone.flush() == []
    with pytest.raises(tfl.ClosedError, match="flushed"):
        microphone.feed(buffer)


@pytest.mark.parametrize(
    ("chunk", "error", "message"),
    [
        (b"\0\0", tfl.DTypeError, "np.frombuffer"),
        (np.int32([1, 2]), tfl.DTypeError, "scale of int32"),
        (np.zeros((2, 500)), tfl.ShapeError, "transpose"),
        (np.zeros((1, 32)), tfl.ShapeError, "transpose"),
        (np.zeros((2, 2, 2)), tfl.ShapeError, r"\[n, channels\]"),
        (np.float32([900, -1200]), tfl.RangeError, "divide it by 32768"),
    ],
)
def test_a_refused_chunk_changes_nothing(chunk, error, message):
    classifier = tfl.SoundClassifier(toy.accumulator(), rate=2)
    microphone = classifier.listen(2)
    before = microphone.feed(SOUND[:3])
    with pytest.raises(error, match=message):
        microphone.feed(chunk)
    assert_array_equal([w.scores for w in before + fed(microphone, [SOUND[3:]])], SUMS)
    with pytest.raises(error, match=message):
        classifier.classify((chunk, 2))


def hooked(hook):
    """Its Python op makes a state that no stream can capture."""
    options = stateful.hook_options(hook)
    return tfl.Interpreter(stateful.hooked_sum(), feedback=stateful.FED, **options)


@pytest.mark.parametrize(
    ("target", "factor"),
    [
        (toy.accumulator, 1),
        (toy.variable_tensor, 1),
        (lambda: tfl.Interpreter(toy.explicit_state(), feedback=stateful.FED), 2),
        (lambda: tfl.Pool(toy.accumulator(), 2, streams=True), 1),
        (lambda: hooked(lambda _: None), 2),
    ],
)
def test_each_sound_has_a_state_of_its_own(target, factor):
    classifier = tfl.SoundClassifier(target(), rate=2)
    kitchen, hall, timeline = (
        classifier.listen(2),
        classifier.listen(2),
        classifier.timeline((SOUND, 2)),
    )
    for chunk, sums in zip(SOUND.reshape(4, 2), SUMS * factor, strict=True):
        assert_array_equal(kitchen.feed(chunk)[0].scores, sums)
        assert_array_equal(hall.feed(chunk / 2)[0].scores, sums / 2)
        assert_array_equal(next(timeline).scores, sums)
        assert classifier.classify((SOUND, 2)).scores[0] == SUMS.max() * factor


def test_the_owner_s_state_stays_and_its_trained_weights_serve():
    net = tfl.Interpreter(toy.accumulator())
    net.run(np.float32([[5, 5]]))
    assert tfl.SoundClassifier(net, rate=2).classify((SOUND, 2)).scores[0] == SUMS.max()
    assert net.run(np.float32([[0, 0]])).tolist() == [[5, 5]]

    net = tfl.Interpreter(stateful.trainable())
    net.signature("train").run(np.float32([[2]]))
    classifier = tfl.SoundClassifier(net.signature("infer"), rate=2, hop=1)
    assert classifier.classify((SOUND, 2)).scores.tolist() == [3]


def test_a_stateful_model_hears_each_moment_once():
    with pytest.raises(ValueError, match=r"its hop is 1\."):
        tfl.SoundClassifier(toy.accumulator(), rate=2, hop=0.5)
    apart = tfl.SoundClassifier(toy.accumulator(), rate=2, hop=0.5, workers=2, independent=True)
    assert [window.scores[0] for window in apart.timeline((SOUND, 2))] == SOUND[:-1].tolist()


def test_nan_does_not_stay_in_the_state():
    sound = np.where(np.arange(8) == 2, np.nan, SOUND)
    windows = list(tfl.SoundClassifier(toy.accumulator(), rate=2).timeline((sound, 2)))
    assert np.isnan(windows[1].scores).all()
    assert_array_equal(windows[3].scores, SUMS[3] - [SOUND[2], 0])


def test_a_failed_window_ends_the_listener():
    microphone = tfl.SoundClassifier(hooked(lambda _: 1 / 0), rate=2).listen(2)
    with pytest.raises((tfl.InvokeError, ZeroDivisionError)):
        microphone.feed(SOUND)
    with pytest.raises(tfl.ClosedError, match="ended by an error"):
        microphone.feed(SOUND)


def test_an_ended_sound_lets_a_pool_reload():
    with tfl.Pool(toy.accumulator(), 1, streams=True) as pool:
        classifier = tfl.SoundClassifier(pool, rate=2)
        microphone, timeline = classifier.listen(2), classifier.timeline((SOUND, 2))
        next(timeline)
        for end in (microphone.flush, timeline.close):
            with pytest.raises(tfl.InvokeError, match="stream"):
                pool.reload(toy.variable_tensor())
            end()
        pool.reload(toy.variable_tensor())


def test_many_listeners_on_many_threads():
    classifier = tfl.SoundClassifier(toy.accumulator(), rate=RATE)
    sounds = np.random.default_rng(0).uniform(-1, 1, (8, 2000))
    expected = [plain(classifier.timeline((sound, 44100))) for sound in sounds]
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda x: fed(classifier.listen(44100), np.split(x, 100)), sounds)
    assert list(map(plain, results)) == expected
