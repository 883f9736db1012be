"""Each kind of sound file gives all its samples, or an error that names the cause."""

import io
import os
import struct
import sys

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from support.processes import run_script
from support.sounds import Hooked, echo_model, heard, wav_bytes

import tflite_cy as tfl
from tflite_cy._sound.samples import BLOCK_SAMPLES

SOUND = np.array([0, 0.5, -0.5, -1, 0.25, 0.75, -0.125, 0.875])
FORMATS = ["WAV", "FLAC", "OGG", "MP3"]
ID3 = b"ID3\3\0\0\0\0\1\0" + bytes(128)


def song(seconds, rate=16000):
    """Loud noise at first and then a tone, so that an encoder's first frames are its largest."""
    time = np.arange(int(seconds * rate)) / rate
    noise = np.random.default_rng(0).uniform(-0.4, 0.4, len(time))
    return np.sin(2 * np.pi * 440 * time) / 4 + noise * (time < 0.5)


def encoded(samples, kind, rate=16000, subtype=None):
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", rate, np.ndim(samples), subtype, format=kind) as sound:
        for start in range(0, len(samples), rate):
            sound.write(samples[start : start + rate])
    return file.getvalue()


@pytest.fixture(params=["path", "open file"])
def source(request, tmp_path):
    """The decoder reads a path by itself, and calls back to read an open file."""

    def with_content(content):
        (tmp_path / "sound").write_bytes(content)
        return tmp_path / "sound" if request.param == "path" else io.BytesIO(content)

    return with_content


@pytest.fixture
def read(source):
    return lambda content, rate=16000: heard(source(content), rate)


def decoded(content):
    """In a single call, which soundfile gets right."""
    with soundfile.SoundFile(io.BytesIO(content)) as sound:
        return sound.read(sound.frames, "float32")


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(
    ("bits", "is_float"),
    [(8, False), (16, False), (24, False), (32, False), (32, True), (64, True)],
)
def test_every_encoding_of_a_wav(read, bits, is_float, extensible):
    assert_array_equal(
        read(wav_bytes(SOUND, bits, is_float=is_float, extensible=extensible)), SOUND
    )


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *[(kind, None) for kind in (*FORMATS, "RF64", "AIFF")],
        *[("WAV", subtype) for subtype in ("ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM", "GSM610")],
        ("OGG", "OPUS"),
    ],
)
def test_blocks_join_without_a_seam(read, kind, subtype):
    content = encoded(song(1.1 * BLOCK_SAMPLES / 16000), kind, subtype=subtype)
    assert_allclose(read(content), decoded(content), atol=1e-6)


@pytest.mark.parametrize("block_align", [0, 1, 2, 8, 1000])
def test_a_wrong_block_alignment(read, block_align):
    stereo = np.column_stack([SOUND, SOUND[::-1]])
    assert_array_equal(read(wav_bytes(stereo, block_align=block_align)), stereo.mean(axis=1))


@pytest.mark.parametrize("riff_size", [None, 0, 36, 2**32 - 1])
@pytest.mark.parametrize("size", [0, 4, 72, 0x7FFF0000, 2**31, 2**32 - 101, 2**32 - 1, 2**30])
def test_a_streamed_wav_is_read_to_its_end(source, size, riff_size):
    content = wav_bytes(SOUND, size=size, **({} if riff_size is None else {"riff_size": riff_size}))
    timeline = tfl.SoundClassifier(echo_model([8]), rate=16000).timeline(source(content))
    assert_array_equal([window.scores for window in timeline], [SOUND])
    assert bool(timeline.notes) == (size in (4, 72, 2**30))


def test_a_streamed_wav_past_four_gibibytes_has_its_whole_length(tmp_path):
    path = tmp_path / "night.wav"
    path.write_bytes(wav_bytes(SOUND, size=2**32 - 1))
    os.truncate(path, path.stat().st_size - 16 + 2**33)
    assert tfl.SoundClassifier(echo_model([1024]), rate=16000).timeline(path).total == 2**22


def test_a_streamed_rf64_and_flac(read):
    content = bytearray(encoded(SOUND, "RF64", subtype="FLOAT"))
    struct.pack_into("<3Q", content, content.index(b"ds64") + 8, 0, 0, 0)
    assert_array_equal(read(content), SOUND)
    content = bytearray(encoded(song(20), "FLAC"))
    expected = decoded(content)
    content[22:26] = bytes(4)  # The count of samples.
    assert_array_equal(read(content), expected)


@pytest.mark.parametrize("kind", ["WAV", "RF64"])
@pytest.mark.parametrize("tail", [b"LIST\4\0\0\0INFO", b"id3 \2\0\0\0ab", b"TAG" + b"a" * 125, ID3])
def test_tags_after_a_wav_are_no_sound(read, kind, tail):
    assert_array_equal(read(encoded(SOUND, kind, subtype="FLOAT") + tail), SOUND)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_tag_before_the_sound(read, kind):
    content = encoded(song(1), kind)
    assert_array_equal(read(ID3 + content), read(content))


def test_an_mp3_with_padding_and_tags_around_it(read):
    content = encoded(song(2), "MP3")
    assert_array_equal(read(ID3 + bytes(500) + content + b"TAG" + bytes(125)), read(content))
    assert_array_equal(read(content + bytes(5000)), read(content))


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (22050, 2), (44100, 1), (48000, 2)])
def test_an_mp3_that_does_not_count_its_frames(read, rate, channels, capfd):
    samples = np.repeat(song(10, rate)[:, None], channels, axis=1).squeeze()
    content = encoded(samples, "MP3", rate)
    bare = content[content.index(content[:2], content.index(b"Xing")) :]
    assert len(decoded(bare)) < 8 * rate
    assert 10 <= len(read(bare, rate)) / rate < 10.3
    assert 9.8 <= len(read(bare[:-30], rate)) / rate < 10.3
    assert_array_equal(read(bare + b"\xff" * 5000, rate), read(bare, rate))
    assert capfd.readouterr().err == ""


def test_an_mp3_that_starts_within_a_frame(tmp_path):
    content = encoded(song(5), "MP3")
    (tmp_path / "radio.mp3").write_bytes(b"ab\xff\xfb\x90" + content[1001:])
    assert 4.5 < len(heard(tmp_path / "radio.mp3")) / 16000 < 5.2


def test_the_other_formats_of_libsndfile_are_refused(read):
    with pytest.raises(tfl.MediaError, match="it is not WAV"):
        read(encoded(SOUND, "MAT5"))


def test_damage_never_drops_the_rest_of_an_mp3_with_no_count(read):
    generator = np.random.default_rng(0)
    content = encoded(generator.uniform(-0.3, 0.3, 5 * 44100), "MP3", 44100)
    bare = content[content.index(content[:2], content.index(b"Xing")) :]
    for at in generator.integers(0, len(bare) // 2, 40):
        for damaged in (
            bare[:at] + generator.bytes(512) + bare[at + 512 :],
            bare[:at] + bare[at + 999 :],
        ):
            assert len(read(damaged, 44100)) > 4.8 * 44100


def test_another_format_that_is_named_mp3(tmp_path):
    content = b"\0\0\0\x20ftypM4A " + np.random.default_rng(0).bytes(1_000_000)
    (tmp_path / "memo.mp3").write_bytes(content)
    with pytest.raises(tfl.MediaError, match="it is not WAV"):
        heard(tmp_path / "memo.mp3")


def test_joined_mp3s_of_two_formats_are_refused(read):
    with pytest.raises(tfl.MediaError, match=r"change at 3\.1 s"):
        read(encoded(song(3), "MP3") + encoded(song(3), "MP3", 44100))


def test_each_page_of_an_ogg_is_checked(read):
    content = encoded(np.random.default_rng(0).uniform(-0.3, 0.3, 80_000), "OGG")
    with pytest.raises(tfl.MediaError, match="joined"):
        read(content + content)
    for at in range(100, len(content) - 9000, 1000):
        with pytest.raises(tfl.MediaError, match="damaged"):
            read(content[:at] + b"damage" + content[at + 6 :])


@pytest.mark.parametrize("pad", [b"", b"\0"])
@pytest.mark.parametrize("chunk", [b"guan\4\0\0\0text", b"bc  \2\0\0\0ab", b"guan\xff\0\0\0cut"])
def test_chunks_after_sound_of_an_odd_size(read, pad, chunk):
    content = wav_bytes(SOUND[:7], 24)[8:] + pad + chunk
    assert_array_equal(read(b"RIFF" + struct.pack("<I", len(content)) + content), SOUND[:7])


def test_floats_may_be_loud_but_not_unscaled(read):
    assert_array_equal(read(wav_bytes(SOUND * 200, 32, is_float=True)), SOUND * 200)
    with pytest.raises(tfl.MediaError, match="divide them by 32768"):
        read(wav_bytes(SOUND * 32768, 32, is_float=True))


@pytest.mark.parametrize("between", [b"", ID3, b"TAG" + bytes(125), b"APETAGEX" + bytes(3000)])
def test_joined_mp3s_are_read_whole(read, between):
    content = encoded(song(3), "MP3")
    assert 6 <= len(read(content + between + content)) / 16000 < 6.5


@pytest.mark.parametrize("kind", ["WAV", "OGG", "FLAC"])
def test_other_joined_files_are_refused(read, kind):
    with pytest.raises(tfl.MediaError, match="joined"):
        read(encoded(song(3), kind) + encoded(song(2), kind))


def test_an_ogg_file_states_no_length_so_one_that_stops_early_gives_what_it_has(read):
    content = encoded(song(60), "OGG")
    part = read(content[: len(content) * 2 // 3])
    assert len(part) > 16000 * 10
    assert_array_equal(part, read(content)[: len(part)])


@pytest.mark.parametrize("kind", ["WAV", "RF64", "FLAC", "MP3"])
def test_a_file_that_is_cut_short(kind, tmp_path):
    content = encoded(song(20), kind)
    (tmp_path / "cut").write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(tfl.MediaError, match=r"cut: .*cut short"):
        heard(tmp_path / "cut")


@pytest.mark.parametrize("kind", ["FLAC", "OGG", "MP3"])
def test_a_lost_stretch_does_not_shift_later_times(read, kind):
    content = bytearray(encoded(np.random.default_rng(0).uniform(-0.5, 0.5, 320_000), kind))
    middle = len(content) // 2
    content[middle : middle + 5000] = bytes(5000)
    with pytest.raises(tfl.MediaError, match="damaged"):
        read(content)


@pytest.mark.parametrize("kind", FORMATS)
def test_any_damage_gives_samples_or_a_media_error(source, kind):
    content, generator, refused = encoded(song(1), kind), np.random.default_rng(0), 0
    classifier = tfl.SoundClassifier(echo_model([4000]), rate=16000)
    for trial in range(150):
        damaged = bytearray(content[: trial + 1] if trial < 60 else content)
        for at in generator.integers(0, 100, 2 * (trial >= 60)):
            damaged[at] = generator.integers(256)
        try:
            assert len(classifier.classify(source(damaged))) in (0, 5)
        except tfl.MediaError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (encoded(np.zeros(0), "WAV"), "holds no sound"),
        (encoded(np.zeros(0), "WAV") + b"LIST\4\0\0\0INFO", "holds no sound"),
        (b"RIFF\4\0\0\0WAVE", "damaged"),
        (b"\0\0\0\x20ftypM4A " + bytes(100), "not WAV, FLAC, OGG, MP3 or AIFF"),
        (b"a list of birds\n" * 100, "not WAV, FLAC, OGG, MP3 or AIFF"),
        (wav_bytes(SOUND, rate=1), "cannot resample from 1 Hz"),
    ],
)
def test_files_that_are_refused(content, message, tmp_path):
    (tmp_path / "x.mp3").write_bytes(content)
    with pytest.raises(tfl.MediaError, match=message):
        heard(tmp_path / "x.mp3")


def test_an_open_file_is_read_from_its_position_and_stays_open(tmp_path):
    file = io.BytesIO(b"before" + wav_bytes(SOUND))
    file.seek(6)
    assert_array_equal(heard(file), SOUND)
    assert not file.closed
    (tmp_path / "x.raw").write_bytes(wav_bytes(SOUND))
    assert_array_equal(heard(tmp_path / "x.raw"), SOUND)
    with open(tmp_path / "x.raw") as text, pytest.raises(TypeError, match="'rb'"):
        heard(text)


def test_a_pipe():
    source, sink = os.pipe()
    os.write(sink, wav_bytes(SOUND, size=2**32 - 1))
    os.close(sink)
    with open(source, "rb") as pipe:
        assert_array_equal(heard(pipe), SOUND)


def test_a_failed_read_is_not_the_end_of_the_sound():
    def fail():
        raise OSError("the card was pulled out")

    with pytest.raises(OSError, match="pulled out"):
        heard(Hooked(wav_bytes(song(5), size=0), fail))


def test_ctrl_c_while_decoding_is_not_lost():
    script = """
    import signal, threading, pytest
    from support.sounds import Hooked, heard, wav_bytes
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    press = lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        heard(Hooked(wav_bytes([0.5] * 80_000, size=0), press))
    """
    assert run_script(script).stderr == ""


def test_each_library_is_needed_only_for_its_own_job(read, monkeypatch):
    script = """
    import sys, numpy as np
    from support.sounds import heard
    heard((np.zeros(9), 16000))
    assert not {"soundfile", "soxr"} & set(sys.modules)
    """
    run_script(script)
    monkeypatch.setitem(sys.modules, "soxr", None)
    assert_array_equal(read(wav_bytes(SOUND)), SOUND)
    with pytest.raises(ImportError, match="pip install soxr"):
        read(wav_bytes(SOUND, rate=8000))
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(ImportError, match="need soundfile"):
        read(wav_bytes(SOUND))


@pytest.mark.parametrize("workers", [None, 2])
def test_a_timeline_that_ends_early_leaves_no_file_or_thread(tmp_path, workers):
    content = encoded(song(60), "FLAC")
    (tmp_path / "whole").write_bytes(content)
    (tmp_path / "cut").write_bytes(content[:-5000])
    script = f"""
    import os, threading, pytest, tflite_cy as tfl
    from support.sounds import echo_model
    classifier = tfl.SoundClassifier(echo_model([4000]), rate=16000, workers={workers})
    classifier.classify("whole")
    before = len(os.listdir("/dev/fd")), threading.active_count()
    classifier.timeline("whole")
    next(classifier.timeline("whole"))
    with pytest.raises(tfl.MediaError, match="cut short"):
        classifier.classify("cut")
    assert (len(os.listdir("/dev/fd")), threading.active_count()) == before
    next(left_open_at_exit := classifier.timeline("whole"))
    """
    assert run_script(script, cwd=tmp_path).stderr == ""
