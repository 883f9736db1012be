"""The streaming examples take noise out of speech."""

import wave

import numpy as np
from support.batches import noise
from support.processes import ROOT, python

DELAY = 384


def samples_of(path):
    with wave.open(str(path)) as sound:
        return np.frombuffer(sound.readframes(sound.getnframes()), np.int16).astype(float)


def write_noisy(path, speech, seed=0):
    noisy = speech + noise(len(speech), seed=seed) * speech.std()
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(noisy.astype(np.int16).tobytes())
    return noisy


def test_the_result_is_closer_to_the_speech_than_the_input_is(shared, real_model, tmp_path):
    speech = samples_of(shared / "inputs" / "speech.wav")[:40_000] / 2
    noisy = write_noisy(tmp_path / "noisy.wav", speech)

    script = ROOT / "examples" / "streaming.py"
    done = python(script, real_model("dtln_model_1"), "noisy.wav", "clean.wav", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    clean = samples_of(tmp_path / "clean.wav")[DELAY : len(speech)]
    before, after = np.corrcoef(speech, noisy)[0, 1], np.corrcoef(speech[:-DELAY], clean)[0, 1]
    assert after > before + 0.1


def test_both_stages_clean_many_sounds_as_they_would_each_alone(shared, real_model, tmp_path):
    whole = samples_of(shared / "inputs" / "speech.wav") / 2
    speeches = {f"{at}.wav": whole[500 * at :][: 12_000 + 100 * at] for at in range(12)}
    noisy = [write_noisy(tmp_path / name, x, len(x)) for name, x in speeches.items()]

    script = ROOT / "examples" / "denoise_streams.py"
    models = real_model("dtln_model_1"), shared / "speed" / "dtln_model_2.tflite"
    for arguments in ["all", *speeches], ["alone", "5.wav"]:
        done = python(script, *models, *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr

    for (name, speech), heard in zip(speeches.items(), noisy, strict=True):
        clean = samples_of(tmp_path / "all" / name)
        assert np.corrcoef(speech, clean)[0, 1] > np.corrcoef(speech, heard)[0, 1] + 0.1
    assert (tmp_path / "all/5.wav").read_bytes() == (tmp_path / "alone/5.wav").read_bytes()
