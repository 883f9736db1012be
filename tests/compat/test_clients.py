"""Real packages, unmodified, after `compat.install()`. They use the models in their own wheels."""

import json
import wave

import numpy as np
import pytest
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
