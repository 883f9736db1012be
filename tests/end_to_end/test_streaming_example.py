"""The streaming example takes noise out of speech."""

import wave

import numpy as np
from support.batches import noise
from support.processes import ROOT, python

DELAY = 384


def samples_of(path):
    with wave.open(str(path)) as sound:
        return np.frombuffer(sound.readframes(sound.getnframes()), np.int16).astype(float)


def test_the_result_is_closer_to_the_speech_than_the_input_is(shared, real_model, tmp_path):
    speech = samples_of(shared / "inputs" / "speech.wav")[:40_000] / 2
    noisy = speech + noise(len(speech)) * speech.std()
    with wave.open(str(tmp_path / "noisy.wav"), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(noisy.astype(np.int16).tobytes())

    script = ROOT / "examples" / "streaming.py"
    done = python(script, real_model("dtln_model_1"), "noisy.wav", "clean.wav", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    clean = samples_of(tmp_path / "clean.wav")[DELAY : len(speech)]
    before, after = np.corrcoef(speech, noisy)[0, 1], np.corrcoef(speech[:-DELAY], clean)[0, 1]
    assert after > before + 0.1
