"""`read_video` gives every frame of a healthy file at its time, and refuses a damaged one."""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from support.videos import numbered_frames, write_video

from tflite_cy.errors import MediaError
from tflite_cy.video import SUFFIXES, is_video, read_video

pytestmark = pytest.mark.video

FRAMES = numbered_frames(20)
B_FRAMES = {"codec": "libx264", "codec_options": {"bf": "2", "b_strategy": "0", "g": "10"}}
FILES = {
    "index_last.mp4": B_FRAMES,
    "index_first.mp4": B_FRAMES | {"options": {"movflags": "faststart"}},
    "fragments.mp4": B_FRAMES | {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "clip.mov": {},
    "clip.3gp": {},
    "clip.mkv": B_FRAMES,
    "live.mkv": {"options": {"live": "1"}},
    "clip.webm": {"codec": "libvpx"},
    "clip.avi": {},
    "b_frames.avi": B_FRAMES,
    "clip.wmv": {"codec": "wmv2"},
    "clip.ogv": {"codec": "libvpx"},
    "clip.flv": {"codec": "flv"},
    "clip.ts": B_FRAMES,
    "clip.m2ts": B_FRAMES,
    "clip.mpg": {"codec": "mpeg2video"},
    "clip.h264": B_FRAMES,
    "clip.h265": {"codec": "libx265", "format": "hevc"},
}
STATE_THEIR_SIZE = [*list(FILES)[:12], "clip.ts", "clip.m2ts"]


@pytest.fixture(autouse=True)
def in_a_scratch_folder_and_silent(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    yield
    assert capfd.readouterr() == ("", "")


def video(name, **options):
    return Path(write_video(name, FRAMES, **FILES.get(name, {}) | options))


def times(path):
    return [each.seconds for each in read_video(path)]


def refusal(path):
    with pytest.raises(MediaError) as caught:
        times(path)
    name, cause = str(caught.value).split(": ", 1)
    assert name == str(path)
    return cause


@pytest.mark.parametrize("name", FILES)
def test_every_frame_comes_in_order_at_its_time(name):
    path = video(name)
    assert path.suffix in SUFFIXES and is_video(path.read_bytes()[:12], path)
    numbers, seconds, done, frames = zip(*read_video(path), strict=True)
    assert numbers == tuple(range(20))
    # An MPEG program stream stamps only some frames, and FFmpeg may guess the rest one off.
    assert seconds == pytest.approx(np.arange(20) / 25, abs=0.041 if name == "clip.mpg" else 1e-6)
    assert list(done) == sorted(done) and 0 < done[0] < done[-1] <= 1
    greys = [frame.to_ndarray(format="rgb24")[:8].mean() for frame in frames]
    np.testing.assert_allclose(greys, 12 * np.arange(20), atol=6)


@pytest.mark.parametrize("name", ["clip.mov", "clip.mkv", "clip.ts"])
def test_a_variable_rate_and_a_late_start(name):
    ticks = [50 + number * number for number in range(20)]
    assert times(video(name, ticks=ticks)) == pytest.approx(np.arange(20) ** 2 / 25)


def test_a_bare_stream_goes_by_its_rate():
    assert times(video("clip.h264", rate=10)) == pytest.approx(np.arange(20) / 10)


def test_an_edit_list_hides_frames():
    assert times(video("index_last.mp4", ticks=range(-13, 7))) == pytest.approx(np.arange(7) / 25)


def test_joined_recordings_keep_counting():
    path = video("clip.mpg")
    path.write_bytes(path.read_bytes() * 2)
    found = times(path)
    assert len(found) == 40 and all(0 <= b - a < 0.1 for a, b in pairwise(found))


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_a_broadcast_that_starts_between_key_frames(codec):
    path = video("clip.ts", codec=codec, codec_options={"g": "10"})
    data = path.read_bytes()
    path.write_bytes(data[: 3 * 188] + data[len(data) // 188 // 4 * 188 :])
    assert 5 < len(times(path)) < 20


@pytest.mark.parametrize("name", ["index_last.mp4", "clip.mkv", "clip.webm", "clip.avi"])
def test_a_longer_sound_and_appended_bytes_are_no_damage(name):
    path = video(name, sound_seconds=2)
    path.write_bytes(path.read_bytes() + b"a camera's own trailer")
    assert len(times(path)) == 20


def test_cover_art_is_not_the_video():
    assert len(times(video("index_last.mp4", cover=True))) == 20
    song = Path(write_video("song.mp4", None, sound_seconds=0.1, cover=True))
    assert refusal(song) == "the file has no video stream"


@pytest.mark.parametrize("name", STATE_THEIR_SIZE)
def test_a_file_that_is_cut_short(name):
    path = video(name)
    data = path.read_bytes()
    for share in 0.3, 0.6, 0.9:
        path.write_bytes(data[: int(share * len(data)) | 1])
        with pytest.raises(MediaError, match="is cut short"):
            next(read_video(path))


def test_a_recording_that_was_never_finished():
    path = video("index_last.mp4")
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(b"moov") - 4])
    assert "index is missing" in refusal(path)


@pytest.mark.parametrize("name", ["clip.mov", "live.mkv", "clip.webm", "clip.avi", "clip.ts"])
def test_damage_in_the_middle(name):
    path = video(name)
    data = bytearray(path.read_bytes())
    start = len(data) * 2 // 3
    data[start : start + 2000] = bytes(2000)
    path.write_bytes(data)
    assert "is damaged" in refusal(path)


def test_damaged_hevc_is_not_skipped():
    path = video("hevc.mp4", codec="libx265")
    data = path.read_bytes()
    end = data.rindex(b"moov") - 4
    path.write_bytes(data[: end - 3000] + b"\xff" * 3000 + data[end:])
    assert "is damaged" in refusal(path)


def test_a_lost_frame_that_the_index_lists():
    path = video("b_frames.avi")
    data = path.read_bytes()
    last_but_one = data.rindex(b"00dc", 0, data.rindex(b"00dc", 0, data.rindex(b"idx1")))
    path.write_bytes(data[:last_but_one] + bytes(4) + data[last_but_one + 4 :])
    assert refusal(path) == f"the video is damaged near byte {last_but_one:,}"


def test_frames_come_before_the_rest_is_decoded():
    path = video("clip.flv")
    path.write_bytes(path.read_bytes()[:-1000])
    frames = read_video(path)
    assert next(frames).number == 0
    with pytest.raises(MediaError, match="cut short near frame 1"):
        list(frames)


def test_tags_that_are_not_utf_8():
    path = video("clip.avi")
    data = path.read_bytes()
    assert b"Lavf" in data
    path.write_bytes(data.replace(b"Lavf", b"L\xe9vf"))
    assert len(times(path)) == len(FRAMES)


def test_no_frames():
    assert refusal(Path(write_video("empty.avi", FRAMES[:0]))) == "the video has no frames"


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile clip.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nclip.ts\n#EXT-X-ENDLIST\n",
        "no video at all",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_list_of_other_files_is_not_followed(name, text):
    video("clip.ts")
    Path(name).write_text(text)
    assert "format that is not read" in refusal(Path(name))


@pytest.mark.skipif(sys.platform == "win32", reason="a name cannot have a colon")
@pytest.mark.parametrize("name", ["12:30.avi", "concat:other.avi", "file:é %d.avi"])
def test_a_name_is_only_a_name(name):
    assert len(times(video(name))) == 20


def test_without_pyav(monkeypatch):
    path = video("clip.avi")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match=r"pip install 'tflite_cy\[video\]'"):
        times(path)


@pytest.mark.parametrize(
    ("head", "name", "expected"),
    [
        (b"\0\0\0\x20ftypisom", "download", True),
        (b"RIFF\0\0\0\0AVI ", "download", True),
        (b"\0\0\0\1gd\0\n", "CAMERA.H264", True),
        (b"\0\0\0\x20ftypavif", "photo.mp4", False),
        (b"\0\0\0\x20ftypheic", "photo", False),
        (b"\0\0\0\x20ftypmif1", "photo", False),
        (b"RIFF\0\0\0\0WEBP", "photo.avi", False),
        (b"RIFF\0\0\0\0WAVE", "sound", False),
        (b"OggS\0\2\0\0", "sound.ogg", False),
    ],
)
def test_is_video(head, name, expected):
    assert is_video(head, Path(name)) is expected
