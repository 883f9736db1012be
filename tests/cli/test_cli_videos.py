"""`run` on video files."""

import struct
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import detectors as built
from support import model_builder as mb
from support.command_line import echo, read_table, write
from support.videos import numbered_frames, write_video

pytestmark = pytest.mark.video


def brightness_detector():
    """Finds one cat, whose score is the first pixel's level."""
    model = mb.ModelBuilder()
    g = model.main
    image, level = built.image_input(g), g.tensor(shape=[1, 1, 1, 1])
    g.op("SLICE", [image, g.constant([0, 10, 32, 0]), g.constant([1, 1, 1, 1])], [level])
    flat, scaled = g.tensor(shape=[1]), g.tensor(shape=[1, 7, 84])
    g.op("RESHAPE", [level, g.constant([1])], [flat])
    g.op("MUL", [flat, g.constant(built.v8_head([(0, 0, 0, 0, 0, 1)]))], [scaled])
    box = g.constant(built.v8_head([(0.5, 0.5, 0.5, 0.375, 0, 0)]))
    g.op("ADD", [scaled, box], [g.output("head", shape=[1, 7, 84])])
    return write("bright.tflite", built.packed(model, built.ultralytics()))


def clip(name="clip.mp4", count=10, **options):
    return write_video(name, numbered_frames(count), **options)


def test_a_row_for_each_detection_with_its_frame_and_time(cli):
    result = cli.ok("run", brightness_detector(), clip(), "-o", "out.csv")
    assert result.out.split() == ["clip.mp4", "Saved", "out.csv", "4", "rows"]
    header, *rows = read_table()
    assert header[:6] == ["file", "frame", "time", "label", "index", "score"]
    # Frame 6 is the first whose level, 72, is a quarter of 255.
    assert [row[:4] for row in rows] == [["clip.mp4", at, at / 25, "cat"] for at in range(6, 10)]
    assert [row[5] for row in rows] == pytest.approx(np.arange(6, 10) * 12 / 255, abs=0.015)
    assert rows[0][6:] == [0.25, 0.25, 0.75, 0.75]


def test_a_video_with_no_detection_has_one_blank_row(cli):
    cli.ok("run", brightness_detector(), clip(count=3), clip("late.mp4"), "-o", "out.csv")
    _, blank, *rows = read_table()
    assert blank == ["clip.mp4", *[""] * 9] and [row[0] for row in rows] == ["late.mp4"] * 4


def test_each_frame_is_printed_or_is_a_result(cli):
    words = "run", brightness_detector(), clip()
    lines = [line.split()[:4] for line in cli.ok(*words).out.splitlines()[1:]]
    assert lines[5:7] == [["0:00.200", "frame", "5", "none"], ["0:00.240", "frame", "6", "cat"]]
    results = cli.json(*words)["results"]
    assert [(each["frame"], each["time"]) for each in results] == [
        (at, at / 25) for at in range(10)
    ]
    assert [len(each["outputs"][0]["top"]) for each in results] == [0] * 6 + [1] * 4


def test_a_classifier_and_raw_outputs_have_a_row_for_each_frame(cli):
    model, labels = write("colours.tflite", built.colour_classifier()), write("l.txt", b"r\ng\nb")
    frames = np.zeros((3, 48, 64, 3), np.uint8) + np.uint8(200 * np.eye(3))[:, None, None]
    words = model, write_video("clip.mkv", frames), "--std", 255
    cli.ok("run", *words, "--labels", labels, "-o", "out.csv")
    assert [row[1:4:2] for row in read_table()[1:]] == [[0, "r"], [1, "g"], [2, "b"]]
    assert np.allclose(cli.saved(*words), np.eye(3) * 200 / 255, atol=0.03)


def test_the_file_s_rotation_is_honoured(cli):
    frames = np.zeros((1, 48, 64, 3), np.uint8)
    frames[:, :24] = 255
    data = bytearray(Path(write_video("clip.mp4", frames)).read_bytes())
    # A phone that is held upright stores this matrix: a quarter turn clockwise.
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)
    (seen,) = cli.saved(echo((1, -1, -1, 3), "uint8"), write("clip.mp4", bytes(data)))
    assert seen.shape == (64, 48, 3) and seen[:, 26:].min() > 230 and seen[:, :22].max() < 25


def test_state_carries_from_frame_to_frame_within_a_file(cli):
    model = mb.ModelBuilder()
    g = model.main
    image, eye = g.input("image", shape=[2, 2]), g.constant(np.eye(2, dtype=np.float32))
    operands = [image, eye, eye, g.constant([0.0, 0.0]), g.tensor(shape=[2, 2], variable=True)]
    g.op("RNN", operands, [g.output("total", shape=[2, 2])])
    name = write_video("clip.mp4", np.full((3, 16, 16, 3), 100, np.uint8))
    words = write("sum.tflite", model.build()), name, name, "--std", 100
    assert cli.saved(*words)[:, 0, 0].round().tolist() == [1, 2, 3] * 2
    assert cli.saved(*words, "--independent")[:, 0, 0].round().tolist() == [1] * 6


def cut_short(name):
    """Its first frames decode before the cut shows."""
    data = Path(clip(name, 20, codec="libx264", format="h264")).read_bytes()
    return write(name, data[:-200])


@pytest.mark.parametrize("saved", ["out.csv", "out.npz"])
def test_a_damaged_video_leaves_no_rows_and_the_others_run(cli, saved):
    model, bad = brightness_detector(), cut_short("bad.h264")
    assert "frame 7  cat" in cli("run", model, bad).out
    status, _, err = cli("run", model, clip("a.mp4"), bad, clip("c.mp4"), "-o", saved)
    assert status == 1 and "error: bad.h264: the video is damaged" in err
    if saved == "out.csv":
        assert [row[0] for row in read_table()[1:]] == ["a.mp4"] * 4 + ["c.mp4"] * 4
    else:
        with np.load(saved) as arrays:
            assert list(arrays["_files"]) == ["a.mp4"] * 10 + ["c.mp4"] * 10


def test_a_damaged_video_alone_saves_nothing(cli):
    words = "run", brightness_detector(), cut_short("bad.h264")
    write("out.csv", b"earlier")
    assert cli(*words, "-o", "out.csv").status == 1 and Path("out.csv").read_bytes() == b"earlier"
    assert '"results": []' in cli(*words, "--json").out


def test_without_pyav_the_error_says_how_to_get_it(cli, monkeypatch):
    Path("in").mkdir()
    model, name = brightness_detector(), clip("in/clip.mp4")
    Image.fromarray(numbered_frames(1)[0]).save("in/photo.png")
    assert "in/clip.mp4" in cli.ok("run", model, "in").out
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install 'tflite_cy[video]'" in cli.fails("run", model, name)
    result = cli.ok("run", model, "in")
    assert "tflite_cy[video]" in result.err and "in/photo.png" in result.out


def test_what_does_not_suit_a_video(cli):
    model, name = brightness_detector(), clip()
    assert "clip.mp4 is not one" in cli.fails("run", model, name, "-o", "out.png", status=2)
    assert "are for a sound" in cli.fails("run", model, name, "--timeline")
    assert "not the shape of an image" in cli.fails("run", echo([1, 9]), name)
    assert "only for `run`" in cli.fails("bench", model, name)


@pytest.mark.memory
def test_a_table_takes_no_more_memory_for_a_longer_video(cli):
    model = write("yolo.tflite", built.yolo(built.v8_head()))

    def peak(count):
        name = write_video("clip.mp4", np.zeros((count, 16, 16, 3), np.uint8))
        tracemalloc.start()
        try:
            assert f"{2 * count:,} rows" in cli.ok("run", model, name, "-o", "out.csv").out
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)
    # The margin is for the files' buffers. Rows in memory would take over a megabyte.
    assert peak(500) < peak(100) + 300_000


def test_a_head_that_is_not_read_keeps_a_row_for_each_frame(cli):
    model = write("logits.tflite", built.yolo(built.v8_head() * 9 - 5))
    assert "it has a score of" in cli.ok("run", model, clip(count=3), "-o", "out.csv").err
    assert [row[1] for row in read_table()] == ["frame", 0, 1, 2]
