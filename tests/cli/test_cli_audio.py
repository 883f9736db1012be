import struct
import wave

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.command_line import echo, write

SOUND = np.array([0, 0.5, -0.5, -1, 0.25, 0.75, -0.125, 0.875])
MONO = {"audio": (16000, 1)}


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
def test_every_encoding_gives_the_same_sound(cli, bits, is_float, extensible):
    name = wav(bits=bits, is_float=is_float, extensible=extensible)
    assert_array_equal(cli.saved(echo([8], metadata=MONO), name), SOUND)


def test_a_recording_of_unknown_length(cli):
    assert_array_equal(cli.saved(echo([8], metadata=MONO), wav(size=0xFFFFFFFF)), SOUND)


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


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_another_rate_is_named_and_resampled(cli, rate):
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
