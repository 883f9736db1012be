"""Writes small videos with PyAV."""

from fractions import Fraction

import numpy as np


def numbered_frames(count, width=64, height=48):
    """RGB frames whose top half is grey of level `12 * number`. The rest is noise, to take room."""
    frames = np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)
    frames[:, : height // 2] = (12 * np.arange(count) % 256)[:, None, None, None]
    return frames


def write_video(
    name,
    frames,
    codec="mpeg4",
    *,
    rate=25,
    ticks=None,
    rotation=0,
    sound_seconds=0,
    cover=False,
    codec_options=None,
    options=None,
    format=None,
):
    """Write RGB frames in the container that the name's suffix or `format` says, and give the name.

    `ticks` has each frame's time in units of `1 / rate`. A player turns the frames by `rotation`
    degrees, anticlockwise, which needs a recent PyAV.
    `cover` adds a picture such as an album has. `options` are the muxer's.
    """
    import av

    with av.open(f"file:{name}", "w", format, options=options or {}) as container:
        packets = []
        if cover:
            art = _add_video(container, "mjpeg", 1, 16, 16)
            art.disposition = av.stream.Disposition.attached_pic.value
        if frames is not None:
            video = _add_video(container, codec, rate, *frames.shape[1:3], codec_options)
            if rotation:
                video.set_display_rotation(rotation)
        if sound_seconds:
            packets += _silence(container, sound_seconds)
        if cover:
            packets += _encoded(art, np.zeros((1, 16, 16, 3), np.uint8), [0], 1)
        if frames is not None:
            packets += _encoded(video, frames, ticks or range(len(frames)), rate)
        container.start_encoding()
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return name


def _add_video(container, codec, rate, height, width, options=None):
    quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
    stream = container.add_stream(codec, rate, quiet | (options or {}))
    encoder = stream.codec_context
    encoder.height, encoder.width = height, width
    encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    return stream


def _encoded(stream, frames, ticks, rate):
    import av

    packets = []
    for pixels, tick in zip(frames, ticks, strict=True):
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts, frame.time_base = tick, 1 / Fraction(rate)
        packets += stream.encode(frame)
    return packets + stream.encode()


def _silence(container, seconds, rate=48000):
    import av

    codec = "libopus" if container.format.name == "webm" else "aac"
    stream = container.add_stream(codec, rate, layout="mono")
    sound = av.AudioFrame.from_ndarray(np.zeros((1, int(seconds * rate)), np.int16), "s16", "mono")
    sound.rate, sound.pts, sound.time_base = rate, 0, Fraction(1, rate)
    return stream.encode(sound) + stream.encode()
