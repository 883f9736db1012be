"""Sound models that show what they were given, and WAV files with any header."""

import io
import struct

import numpy as np

import tflite_cy as tfl
from support import model_builder as mb


def echo_model(shape, dtype="float32", *, labels=None, about=None, **tensor_options):
    """Its scores are its samples. `about` is the input's metadata."""
    model = mb.ModelBuilder()
    model.main.outputs.append(model.main.input("x", dtype, shape, **tensor_options))
    if about:
        inputs = [mb.tensor_metadata(**about)]
        model.metadata("TFLITE_METADATA", mb.support_metadata("x", "x", inputs=inputs))
    return model.build(files=labels and {"labels.txt": "\n".join(labels)})


def heard(sound, rate=16000):
    """Give all the samples that a model at `rate` gets."""
    (window,) = tfl.SoundClassifier(echo_model([-1]), rate=rate).timeline(sound)
    return window.scores


def wav_bytes(frames, bits=16, *, is_float=False, rate=16000, extensible=False, **wrong):
    """`wrong` may have a `size`, a `riff_size` or a `block_align` in place of the true one."""
    frames = np.reshape(frames, (len(frames), -1))
    channels, width, encoding = frames.shape[1], bits // 8, 3 if is_float else 1
    if is_float:
        data = frames.astype(f"<f{width}").tobytes()
    else:
        steps = np.rint(frames.ravel() * 2 ** (bits - 1)) + (128 if bits == 8 else 0)
        data = steps.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width].tobytes()
    align = wrong.get("block_align", channels * width)
    fields = channels, rate, rate * channels * width, align, bits
    header = struct.pack("<HHIIHH", 0xFFFE if extensible else encoding, *fields)
    if extensible:
        header += struct.pack("<HHII", 22, bits, 0, encoding)
        header += bytes.fromhex("00001000800000aa00389b71")
    body = b"WAVEfmt " + struct.pack("<I", len(header)) + header + b"JUNK\3\0\0\0odd\0"
    body += b"data" + struct.pack("<I", wrong.get("size", len(data))) + data
    return b"RIFF" + struct.pack("<I", wrong.get("riff_size", len(body))) + body


class Hooked(io.BytesIO):
    """Calls `hook` when the middle of the file is read."""

    def __init__(self, content, hook):
        super().__init__(content)
        self.hook, self.middle = hook, len(content) // 2

    def read(self, count=-1):
        if self.tell() <= self.middle < self.tell() + count:
            self.hook()
        return super().read(count)
