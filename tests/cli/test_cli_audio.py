import json
import os
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from support import model_builder as mb
from support import toy_models as toy
from support.command_line import echo, read_table, write
from support.processes import run_script
from support.sounds import wav_bytes

SOUND = np.array([0, 0.5, -0.5, -1, 0.25, 0.75, -0.125, 0.875])
MONO = {"audio": (16000, 1)}


def wav(frames=SOUND, bits=16, **header):
    return write("sound.WAV", wav_bytes(frames, bits, **header))


def test_a_folder_gives_its_sounds_in_any_letter_case_and_reports_the_bad_ones(cli):
    os.mkdir("night")
    names = ["a.WAV", "b.Flac", "c.ogg", "d.MP3"]
    for name in names:
        soundfile.write(f"night/{name}", np.sin(np.arange(40_000) / 9) / 2, 16000, format=name[2:])
    write("night/bad.flac", Path("night/b.Flac").read_bytes()[:-2000])
    write("night/text.mp3", b"not a sound")
    result = cli(
        "run", echo([1, 8000], metadata=MONO), "night", "--timeline", "--top", 1, "-o", "out.csv"
    )
    assert result.status == 1
    assert [row[0] for row in read_table()[1:]] == [f"night/{n}" for n in names for _ in range(5)]
    assert "error: night/bad.flac: the sound is damaged or cut short" in result.err
    assert "error: night/text.mp3: it is not WAV, FLAC, OGG, MP3 or AIFF" in result.err


def test_a_picture_model_leaves_the_sounds_among_its_pictures(cli):
    write("mixed/x.npy", np.zeros((1, 4, 4, 3), np.float32))
    write("mixed/y.wav", wav_bytes(SOUND))
    assert "skipped 1 file" in cli.ok("run", echo([1, 4, 4, 3]), "mixed").err


def test_a_streamed_recording(cli):
    words = echo([8], metadata=MONO), wav(size=2**30)
    assert_array_equal(cli.saved(*words), SOUND)
    assert "header claims" in cli.ok("run", *words).err


def test_channels_are_mixed_unless_the_model_takes_them(cli):
    stereo = np.column_stack([SOUND, SOUND[::-1]])
    assert_array_equal(cli.saved(echo([8], metadata=MONO), wav(stereo)), stereo.mean(axis=1))
    for shape, expected in [((1, 16), stereo), ((1, 8, 2), stereo), ((1, 2, 8), stereo.T)]:
        seen = cli.saved(echo(shape, metadata={"audio": (16000, 2)}), wav(stereo))
        assert_array_equal(seen, expected.reshape(shape))


@pytest.mark.parametrize("shape", [(-1,), (1, -1), (-1, -1), (-1, 8), (-1, 1), (1, 8, 1)])
def test_shapes_of_a_waveform(cli, shape):
    assert_array_equal(cli.saved(echo(shape, metadata=MONO), wav()).squeeze(), SOUND)


def test_a_model_of_16_bit_samples(cli):
    assert_array_equal(cli.saved(echo([8], "int16", metadata=MONO), wav()), SOUND * 32768)


def test_a_short_sound_is_padded(cli):
    model = echo([10], metadata=MONO)
    assert_array_equal(cli.saved(model, wav()), [*SOUND, 0, 0])
    assert "padding" in cli.ok("run", model, wav()).err


def test_a_long_sound_is_scored_over_all_its_windows(cli):
    model = echo([3], metadata=MONO, labels="abc")
    windows = np.append(SOUND, 0).reshape(3, 3)
    assert_array_equal(cli.saved(model, wav()), windows)
    (result,) = cli.json("run", model, wav())["results"]
    best = [
        (entry["label"], entry["score"], entry["time"]) for entry in result["outputs"][0]["top"]
    ]
    assert best == [("b", 0.875, 6 / 16000), ("c", 0.75, 3 / 16000), ("a", 0, 0)]
    (result,) = cli.json("run", model, wav(), "--summary", "mean")["results"]
    scores = {entry["label"]: entry["score"] for entry in result["outputs"][0]["top"]}
    assert_allclose([scores[label] for label in "abc"], [3, 3, 2] @ windows / 8, atol=1e-6)


@pytest.mark.parametrize("window", [999, 50_000, 100_001, 150_000])
def test_windows_run_across_blocks(cli, window):
    stereo = np.random.default_rng(0).integers(-(2**15), 2**15, (150_000, 2)) / 2**15
    words = echo([1, window], metadata=MONO), wav(stereo, 24)
    expected = np.pad(stereo.mean(axis=1), (0, -len(stereo) % window)).reshape(-1, window)
    assert_array_equal(cli.saved(*words), expected)
    (output,) = cli.json("run", *words)["results"][0]["outputs"]
    assert output["shape"] == list(expected.shape)
    summary = [output[key] for key in ("min", "max", "mean")]
    assert_allclose(summary, [expected.min(), expected.max(), expected.mean()], rtol=1e-6)


def test_windows_whose_outputs_vary_in_shape(cli):
    model = mb.ModelBuilder()
    g = model.main
    g.op("WHERE", [g.input(shape=[4])], [g.output("at", "int64", [-1, 1])])
    (result,) = cli.json("run", write("where.tflite", model.build()), wav(), "--rate", 16000)[
        "results"
    ]
    (output,) = result["outputs"]
    assert (output["shape"], output["values"]) == ([7], [1, 2, 3, 0, 1, 2, 3])
    assert (output["min"], output["max"]) == (0, 3)


def timeline(cli, *words):
    return cli.json("run", *words, "--timeline")["results"][0]["timeline"]


def test_a_timeline_has_each_window_s_classes(cli):
    words = echo([3], metadata={"audio": (2, 1)}, labels="abc"), wav(rate=2)
    assert [
        (each["start"], each["end"], each["outputs"][0]["top"][0]["label"])
        for each in timeline(cli, *words)
    ] == [(0, 1.5, "b"), (1.5, 3, "c"), (3, 4, "b")]
    lines = cli.ok("run", *words, "--timeline", "--top", 1).out.splitlines()
    assert lines[2] == "  0:01.500 to 0:03.000  c  0.750" and lines[5] == "sound.WAV  overall"
    cli.ok("run", *words, "--timeline", "-o", "out.csv")
    assert read_table()[::2] == [
        ["file", "start", "end", "label", "index", "score"],
        ["sound.WAV", 1.5, 3, "c", 2, 0.75],
    ]
    cli.ok("run", *words, "-o", "out.csv")
    assert read_table() == [
        ["file", "label", "index", "score", "time"],
        ["sound.WAV", "b", 1, 0.875, 3],
    ]
    assert cli.ok("run", *words).out.splitlines()[1].endswith("at 0:03.000")
    cli.ok("run", *words, "--summary", "mean", "-o", "out.csv")
    assert read_table()[1:] == [["sound.WAV", "b", 1, 0.5]]


def test_a_threshold_lists_what_was_heard_and_when(cli):
    model = echo([3], metadata={"audio": (2, 1)}, labels=["a", "=b", "c"])
    os.rename(wav(SOUND * 0, rate=2), "quiet.wav")
    words = model, "quiet.wav", wav([0.25, 0.5, 0, 0, 0.125, 0, 0, 0, 0.75], rate=2), "--timeline"
    printed = cli.ok("run", *words, "--threshold", 0.25, "-o", "out.csv").out
    header = ["file", "start", "end", "label", "index", "score"]
    assert read_table() == [
        header,
        ["sound.WAV", 0, 1.5, "'=b", 1, 0.5],
        ["sound.WAV", 0, 1.5, "a", 0, 0.25],
        ["sound.WAV", 3, 4.5, "c", 2, 0.75],
    ]
    assert printed.count(" to ") == 2
    cli.ok("run", *words, "--threshold", 0.25, "--top", 1, "-o", "out.csv")
    assert len(read_table()) == 3
    cli.ok("run", *words, "--threshold", 0.9, "-o", "out.csv")
    assert read_table() == [header]
    cli.ok("run", *words[:-1], "--threshold", 0.5, "-o", "out.csv")
    assert read_table() == [
        ["file", "label", "index", "score", "time"],
        ["quiet.wav", "", "", "", ""],
        ["sound.WAV", "c", 2, 0.75, 3],
        ["sound.WAV", "'=b", 1, 0.5, 0],
    ]


def test_an_activation_makes_scores_of_logits(cli):
    words = echo([8], metadata=MONO), wav()
    assert "give --activation" in cli.ok("run", *words, "--top", 8).err
    report = cli.json("run", *words, "--activation", "sigmoid")
    assert report["results"][0]["outputs"][0]["top"][0]["score"] == pytest.approx(
        1 / (1 + np.exp(-0.875))
    )
    assert report["notes"] == []
    assert_array_equal(cli.saved(*words, "--activation", "sigmoid"), SOUND)


def test_a_window_of_nan_is_counted_and_never_first(cli):
    words = echo([2], metadata=MONO, labels="ab"), wav([np.nan, 0.9, 0.25, 0.5], 32, is_float=True)
    result = cli.ok("run", *words, "--timeline")
    assert "left out 1 window that gave NaN" in result.err
    assert result.out.splitlines()[1].endswith("none")
    top = cli.json("run", *words)["results"][0]["outputs"][0]["top"]
    assert [(entry["label"], entry["score"]) for entry in top] == [("b", 0.5), ("a", 0.25)]


def test_workers_give_the_same_rows(cli):
    rows = np.random.default_rng(0).integers(-(2**15), 2**15, (300, 8)) / 2**15
    model = echo([1, 8], metadata=MONO)
    for name in wav(rows.ravel()), write("rows.npy", rows):
        assert_array_equal(cli.saved(model, name, "--workers", 2), rows)
        assert cli.ok("run", model, name, "--workers", 2).err == ""
    words = write("sum.tflite", toy.accumulator()), wav(rate=2), "--rate", 2, "--workers", 2
    assert_array_equal(cli.saved(*words), SOUND.reshape(4, 2).cumsum(axis=0))
    assert "only if no state" in cli.ok("run", *words).err


def test_a_sound_among_several_inputs(cli):
    model, ones = write("add.tflite", toy.add(shape=(1, 2))), write("ones.npy", np.ones(2))
    words = model, ones, wav(rate=2), "--rate", 2
    assert_array_equal(cli.saved(*words), SOUND.reshape(4, 2) + 1)
    assert [each["start"] for each in timeline(cli, *words)] == [0, 1, 2, 3]
    assert_array_equal(cli.saved(model, "sound.WAV", *words[2:]), SOUND.reshape(4, 2) * 2)


def test_labels_from_a_pipe_serve_a_sound(cli):
    source, sink = os.pipe()
    os.write(sink, b"a\nb\n")
    os.close(sink)
    with open(source):
        result = cli.ok("run", echo([2], metadata=MONO), wav(), "--labels", f"/dev/fd/{source}")
    assert result.out.splitlines()[1].split()[:2] == ["b", "0.875"]


def test_bench_times_the_first_window(cli):
    report = cli.json("bench", echo([1, 2]), wav(), "--rate", 16000, "--seconds", 0.01)
    assert report["input_shapes"] == [[1, 2]] and "only the first" in report["notes"][0]


def test_each_sound_has_its_own_timeline(cli):
    os.rename(wav(SOUND[:4]), "short.wav")
    report = cli.json("run", echo([2], metadata=MONO), wav(), "short.wav", "--timeline")
    assert [len(result["timeline"]) for result in report["results"]] == [4, 2]


@pytest.mark.parametrize(
    ("window", "hop", "count"),
    [(1000, 300, 498), (70_000, 9999, 10), (500, 40_000, 4), (9, 10**9, 1), (200_000, 5, 1)],
)
def test_a_hop_across_blocks(cli, window, hop, count):
    sound = np.random.default_rng(0).integers(-(2**15), 2**15, 150_000) / 2**15
    padded = np.pad(sound, (0, window))
    seen = cli.saved(echo([1, window], metadata=MONO), wav(sound), "--hop", hop / 16000)
    assert_array_equal(seen, [padded[at * hop :][:window] for at in range(count)])


def test_an_input_of_free_length_gets_a_hop_at_a_time(cli):
    words = echo([-1], metadata={"audio": (2, 1)}), wav(rate=2)
    assert "needs --hop" in cli.fails("run", *words, "--timeline")
    seen = [each["outputs"][0]["values"] for each in timeline(cli, *words, "--hop", 2)]
    assert seen == SOUND.reshape(2, 4).tolist()
    assert (
        "0:02.000 to 0:04.000  x 0.25 0.75" in cli.ok("run", *words, "--timeline", "--hop", 2).out
    )


def test_a_stateful_model_hears_each_moment_once(cli):
    words = write("sum.tflite", toy.accumulator()), wav(rate=2), "--rate", 2
    sums = [each["outputs"][0]["values"] for each in timeline(cli, *words, "--hop", 1)]
    assert sums == SOUND.reshape(4, 2).cumsum(axis=0).tolist()
    for hop in (0.5, 2):
        assert "its --hop is 1." in cli.fails("run", *words, "--hop", hop)
    assert_array_equal(cli.saved(*words, "--hop", 0.5, "--independent")[:, 0], SOUND[:-1])


def test_what_has_no_timeline(cli):
    model = echo([8], metadata=MONO)
    assert "need a sound" in cli.fails("run", model, write("x.npy", SOUND), "--timeline")
    assert "less than one sample" in cli.fails("run", model, wav(), "--hop", 1e-6)
    assert "above 0" in cli.fails("run", model, wav(), "--hop", 0, status=2)


@pytest.mark.memory
@pytest.mark.parametrize("rate", [16000, 8000])
def test_an_hour_takes_no_more_memory_than_a_minute(cli, rate):
    script = """
    import sys
    from tflite_cy.cli import _bench, main
    assert main(["run", "echo.tflite", "sound.WAV", "--json"]) == 0
    print(_bench._peak_memory(), file=sys.stderr)
    """
    echo([1, 16000], metadata=MONO)
    peaks = []
    for seconds in (60, 3600):
        name = wav(rate=rate, size=2 * rate * seconds)
        os.truncate(name, os.path.getsize(name) + 2 * (rate * seconds - len(SOUND)))
        done = run_script(script)
        assert json.loads(done.stdout)["results"][0]["outputs"][0]["shape"] == [seconds, 16000]
        peaks.append(int(done.stderr.split()[-1]))
    assert peaks[1] - peaks[0] < 5e6


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_another_rate_is_named_and_resampled(cli, rate):
    time = np.arange(3 * rate) / rate
    too_high = 0.3 * np.sin(2 * np.pi * 11000 * time) * (rate > 22000)
    name = wav(0.5 * np.sin(2 * np.pi * 440 * time) + too_high, rate=rate)
    result = cli.ok("run", echo([-1], metadata=MONO), name, "-o", "out.npy")
    assert f"{rate} Hz to the model's 16000 Hz" in result.err
    expected = 0.5 * np.sin(2 * np.pi * 440 * np.arange(48000) / 16000)
    assert_allclose(np.load("out.npy")[200:-200], expected[200:-200], atol=2e-3)


def test_a_rate_is_never_guessed(cli):
    assert cli.fails("run", echo([8]), wav(), wav()).endswith("in Hz, as --rate.")
    assert (
        "8000 Hz to the model's 16000"
        in cli.ok("run", echo([8]), wav(rate=8000), "--rate", 16000).err
    )
    assert "takes 16000 Hz, not 8000" in cli.fails(
        "run", echo([8], metadata=MONO), wav(), "--rate", 8000
    )
    assert "such as 48000" in cli.fails("run", echo([8]), wav(), "--rate", "48k", status=2)


def test_refusals(cli):
    model = echo([8], metadata=MONO)
    assert "cut short" in cli.fails("run", model, wav(size=100))
    assert "cannot resample" in cli.fails("run", model, wav(rate=1))
    assert "M4A" in cli.fails("run", model, write("a.m4a", b"\0\0\0\x20ftypisom" + bytes(20)))
    assert "damaged" in cli.fails("run", model, write("a.wav", b"RIFF\4\0\0\0WAVE"))
    with wave.open("empty.wav", "wb") as empty:
        empty.setparams((1, 2, 16000, 0, "NONE", ""))
    assert "no sound" in cli.fails("run", model, "empty.wav")
    assert "nothing to act on" in cli.fails(
        "run", echo([8], "int16", metadata=MONO), wav(), "--std", 2
    )
    assert "spectrogram" in cli.fails("run", echo((1, 49, 10, 1)), wav())


@pytest.mark.parametrize(("name", "label"), [("speech", "Speech"), ("silence_1000ms", "Silence")])
def test_yamnet(cli, shared, real_model, name, label):
    model = real_model("yamnet_audio_classifier_with_metadata")
    result = cli.ok("run", model, shared / f"inputs/{name}.wav")
    assert result.out.splitlines()[1].split()[0] == label
    assert result.err == ""
