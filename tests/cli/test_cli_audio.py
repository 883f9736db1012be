import json
import os
import struct
import sys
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

SOUND = np.array([0, 0.5, -0.5, -1, 0.25, 0.75, -0.125, 0.875])
MONO = {"audio": (16000, 1)}


@pytest.fixture(params=["audio extra", "plain install"])
def absent(request, monkeypatch):
    """The modules that cannot be imported."""
    names = ["soundfile", "soxr"] if request.param == "plain install" else []
    for name in names:
        monkeypatch.setitem(sys.modules, name, None)
    return names


def wav(frames=SOUND, bits=16, *, is_float=False, rate=16000, extensible=False, size=None):
    frames = np.reshape(frames, (len(frames), -1))
    channels, width, encoding = frames.shape[1], bits // 8, 3 if is_float else 1
    if is_float:
        data = frames.astype(f"<f{width}").tobytes()
    else:
        steps = np.rint(frames.ravel() * 2 ** (bits - 1)) + (128 if bits == 8 else 0)
        data = steps.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width].tobytes()
    fields = channels, rate, rate * channels * width, channels * width, bits
    header = struct.pack("<HHIIHH", 0xFFFE if extensible else encoding, *fields)
    if extensible:
        header += struct.pack("<HHIH14x", 22, bits, 0, encoding)
    body = b"WAVEfmt " + struct.pack("<I", len(header)) + header + b"LIST\3\0\0\0odd\0"
    body += b"data" + struct.pack("<I", len(data) if size is None else size) + data
    return write("sound.WAV", b"RIFF" + struct.pack("<I", len(body)) + body)


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(
    ("bits", "is_float"),
    [(8, False), (16, False), (24, False), (32, False), (32, True), (64, True)],
)
def test_every_encoding_gives_the_same_sound(cli, absent, bits, is_float, extensible):
    name = wav(bits=bits, is_float=is_float, extensible=extensible)
    assert_array_equal(cli.saved(echo([8], metadata=MONO), name), SOUND)


@pytest.mark.parametrize(
    "size", [0, 0x7FFF0000, 0x7FFFF000, 2**31 - 37, 2**31, 2**32 - 101, 2**32 - 1, 2**30, 2 * 10**9]
)
def test_a_recording_of_unknown_length(cli, size):
    words = echo([8], metadata=MONO), wav(size=size)
    assert_array_equal(cli.saved(*words), SOUND)
    assert ("header claims" in cli.ok("run", *words).err) == (size in (2**30, 2 * 10**9))


def test_sound_that_the_header_leaves_out_is_pointed_out(cli):
    model = echo([-1], metadata=MONO)
    assert "leaving out the last 12 bytes" in cli.ok("run", model, wav(size=4)).err
    for tail in (b"LIST\4\0\0\0INFO", b"id3 \2\0\0\0ab", b"TAG" + b"a" * 125):
        name = write("tagged.wav", Path(wav()).read_bytes() + tail)
        assert cli.ok("run", model, name).err == ""
        assert_array_equal(cli.saved(model, name), SOUND)


def test_rf64_ends_where_it_says(cli):
    soundfile.write("long.wav", SOUND, 16000, "FLOAT", format="RF64")
    write("long.wav", Path("long.wav").read_bytes() + b"LIST\4\0\0\0INFO")
    assert_array_equal(cli.saved(echo([-1], metadata=MONO), "long.wav"), SOUND)


@pytest.mark.parametrize("subtype", ["ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM", "GSM610"])
def test_compressed_sound_needs_the_extra(cli, absent, subtype):
    soundfile.write("packed.wav", np.sin(np.arange(150_000) / 9) / 2, 16000, subtype)
    words = echo([-1], metadata=MONO), "packed.wav"
    if absent:
        assert "tflite_cy[audio]" in cli.fails("run", *words)
    else:
        assert_array_equal(cli.saved(*words), soundfile.read("packed.wav", 10**6, dtype="f")[0])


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
    (result,) = cli.json("run", write("where.tflite", model.build()), wav())["results"]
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
    assert read_table()[1:] == [["sound.WAV", "b", 1, 0.5]]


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
    words = write("sum.tflite", toy.accumulator()), wav(rate=2)
    sums = [each["outputs"][0]["values"] for each in timeline(cli, *words, "--hop", 1)]
    assert sums == SOUND.reshape(4, 2).cumsum(axis=0).tolist()
    for hop in (0.5, 2):
        assert "its --hop is 1." in cli.fails("run", *words, "--hop", hop)
    assert_array_equal(cli.saved(*words, "--hop", 0.5, "--independent")[:, 0], SOUND[:-1])


def test_what_has_no_timeline(cli):
    model = echo([8], metadata=MONO)
    assert "need a WAV" in cli.fails("run", model, write("x.npy", SOUND), "--timeline")
    assert "less than one sample" in cli.fails("run", model, wav(), "--hop", 1e-6)
    assert "above 0" in cli.fails("run", model, wav(), "--hop", 0, status=2)


@pytest.mark.memory
@pytest.mark.parametrize("rate", [16000, 8000])
def test_an_hour_takes_no_more_memory_than_a_minute(cli, absent, rate):
    script = """
    import sys
    sys.modules.update(dict.fromkeys(sys.argv[1:]))
    from tflite_cy.cli import _bench, main
    assert main(["run", "echo.tflite", "sound.WAV", "--json"]) == 0
    print(_bench._peak_memory(), file=sys.stderr)
    """
    echo([1, 16000], metadata=MONO)
    peaks = []
    for seconds in (60, 3600):
        name = wav(rate=rate, size=2 * rate * seconds)
        os.truncate(name, os.path.getsize(name) + 2 * (rate * seconds - len(SOUND)))
        done = run_script(script, *absent)
        assert json.loads(done.stdout)["results"][0]["outputs"][0]["shape"] == [seconds, 16000]
        peaks.append(int(done.stderr.split()[-1]))
    assert peaks[1] - peaks[0] < 5e6


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_another_rate_is_named_and_resampled(cli, absent, rate):
    time = np.arange(3 * rate) / rate
    too_high = 0.3 * np.sin(2 * np.pi * 11000 * time) * (rate > 22000)
    name = wav(0.5 * np.sin(2 * np.pi * 440 * time) + too_high, rate=rate)
    result = cli.ok("run", echo([-1], metadata=MONO), name, "-o", "out.npy")
    assert f"{rate} Hz to the model's 16000 Hz" in result.err
    expected = 0.5 * np.sin(2 * np.pi * 440 * np.arange(48000) / 16000)
    assert_allclose(np.load("out.npy")[200:-200], expected[200:-200], atol=2e-3)


def test_an_unknown_rate_is_pointed_out(cli):
    assert "at 8000 Hz" in cli.ok("run", echo([8]), wav(rate=8000)).err


def test_refusals(cli):
    model = echo([8], metadata=MONO)
    assert "cut short" in cli.fails("run", model, wav(size=100))
    assert "cannot resample" in cli.fails("run", model, wav(rate=1))
    assert "PCM or float" in cli.fails("run", model, wav(bits=16, is_float=True))
    assert "damaged" in cli.fails("run", model, write("a.wav", b"RIFF\4\0\0\0WAVE"))
    with wave.open("empty.wav", "wb") as empty:
        empty.setparams((1, 2, 16000, 0, "NONE", ""))
    assert "no sound" in cli.fails("run", model, "empty.wav")
    assert "spectrogram" in cli.fails("run", echo((1, 49, 10, 1)), wav())


@pytest.mark.parametrize(("name", "label"), [("speech", "Speech"), ("silence_1000ms", "Silence")])
def test_yamnet(cli, shared, real_model, name, label):
    model = real_model("yamnet_audio_classifier_with_metadata")
    result = cli.ok("run", model, shared / f"inputs/{name}.wav")
    assert result.out.splitlines()[1].split()[0] == label
    assert result.err == ""
