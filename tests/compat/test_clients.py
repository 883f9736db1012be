"""Real packages, unmodified, after `compat.install()`. Most bring their own models."""

import json
import wave

import numpy as np
import pytest
from support import model_builder as mb
from support.processes import run_script

pytestmark = pytest.mark.clients

BASIC_PITCH = """
import json, sys
from tflite_cy import compat

compat.install()
from basic_pitch import ICASSP_2022_MODEL_PATH
from basic_pitch.inference import Model, predict

model = Model(ICASSP_2022_MODEL_PATH)
assert type(model.interpreter) is compat.Interpreter
_, _, notes = predict(sys.argv[1], model)
print(json.dumps([[float(start), float(end), int(pitch)] for start, end, pitch, *_ in notes]))
"""

OPENWAKEWORD = """
import json, sys
import numpy as np

if sys.argv[2] == "compat":
    from tflite_cy import compat as api

    api.install()
else:
    import ai_edge_litert
    from ai_edge_litert import interpreter as api

    sys.modules.update({"tflite_runtime": ai_edge_litert, "tflite_runtime.interpreter": api})
import openwakeword

# It fills its first feature buffer with noise.
np.random.seed(0)
model = openwakeword.Model(inference_framework="tflite")
assert {type(net) for net in model.models.values()} == {api.Interpreter}
frames = model.predict_clip(sys.argv[1])
print(json.dumps({name: [float(frame[name]) for frame in frames] for name in frames[0]}))
"""

BIRDNETLIB = """
import json, sys
from tflite_cy import compat

compat.install()
from birdnetlib import Recording
from birdnetlib.analyzer import Analyzer

recording = Recording(analyzer := Analyzer(), sys.argv[1])
recording.extract_embeddings()
assert type(analyzer.interpreter) is compat.Interpreter

import tflite_cy

index = analyzer.output_layer_index - 1
net = tflite_cy.Interpreter(analyzer.model_path, keep=[index], xnnpack=False, optimize=False)
expected = []
for chunk in recording.chunks:
    net.run(chunk.astype("float32"))
    expected.append(net.tensor(index).read()[0].tolist())
print(json.dumps([[found["embeddings"] for found in recording.embeddings], expected]))
"""

QUANTIZER = """
import json, sys
import numpy as np

if sys.argv[2] == "compat":
    from tflite_cy import compat

    compat.install()
from litert_quantizer import quantizer, recipe

tool = quantizer.Quantizer(sys.argv[1])
tool.load_quantization_recipe(recipe.static_wi8_ai8())
samples = [{"x": np.array([[1, -2, scale]], np.float32)} for scale in (3, 4)]
ranges = tool.calibrate({"first": samples, "second": samples})
assert tool.quantize(ranges).quantized_model
print(json.dumps({name: [r["min"].item(), r["max"].item()] for name, r in ranges.items()}))
"""


def write_wav(path, samples, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    return path


def result_of(script, *arguments):
    return json.loads(run_script(script, *arguments, timeout=280).stdout.splitlines()[-1])


def test_basic_pitch_hears_concert_a(tmp_path):
    time = np.arange(2 * 22050) / 22050
    sine = write_wav(tmp_path / "a4.wav", 0.5 * np.sin(2 * np.pi * 440 * time), 22050)
    notes = result_of(BASIC_PITCH, sine)
    assert {pitch for _, _, pitch in notes} == {69}
    assert sum(end - start for start, end, _ in notes) > 1.5


@pytest.mark.official
def test_openwakeword_scores_as_on_the_official_binding(tmp_path):
    # A voice-like sound: harmonics of a gliding pitch, in bursts, over noise.
    time = np.arange(3 * 16000) / 16000
    phase = 2 * np.pi * (140 * time + 8 * np.sin(5 * time))
    voice = sum(np.sin(k * phase) / k for k in range(1, 25)) * np.sin(7 * time) ** 2
    noise = np.random.default_rng(0).normal(0, 0.01, time.size)
    clip = write_wav(tmp_path / "clip.wav", 0.3 * voice + noise, 16000)
    ours, theirs = (result_of(OPENWAKEWORD, clip, api) for api in ("compat", "official"))
    assert list(ours) == list(theirs) and "alexa" in ours
    for name, scores in theirs.items():
        assert len(set(scores)) > len(scores) / 2
        # The scores are tiny, so only a relative tolerance tests anything.
        np.testing.assert_allclose(ours[name], scores, rtol=1e-3, atol=0, err_msg=name)


def test_birdnetlib_gets_its_embeddings(tmp_path):
    time = np.arange(9 * 48000) / 48000
    song = 0.3 * np.sin(2 * np.pi * ((2000 + 200 * time) * time + 40 * np.sin(30 * time)))
    song += np.random.default_rng(0).normal(0, 0.01, time.size)
    embeddings, expected = result_of(BIRDNETLIB, write_wav(tmp_path / "song.wav", song, 48000))
    assert np.shape(embeddings) == (3, 1024) and np.ptp(expected, axis=0).max() > 0.5
    np.testing.assert_allclose(embeddings, expected, atol=0.01)


@pytest.mark.official
def test_the_quantizer_calibrates_signatures_and_a_composite(tmp_path):
    model, shape = mb.ModelBuilder(), [1, 3]
    first, second, body = model.main, model.subgraph("second"), model.subgraph("body")
    for g in (first, second, body):
        x, square = g.input(f"{g.name}_x", shape=shape), g.tensor(f"{g.name}_square", shape=shape)
        g.op("MUL", [x, x], [square])
        y = g.output(f"{g.name}_y", shape=shape)
        if g is second:
            # The quantizer looks into composites of this name.
            g.op("STABLEHLO_COMPOSITE", [square], [y], name="odml.npu_call", decomposition=body)
        else:
            g.op("ADD", [square, x], [y])
    for key, g in (("first", first), ("second", second)):
        model.signature(key, g, inputs={"x": 0})
    (path := tmp_path / "model.tflite").write_bytes(model.build())
    ours, theirs = (result_of(QUANTIZER, path, api) for api in ("compat", "official"))
    assert ours == theirs
    assert 81 < ours["body_square"][1] <= 256
