"""The example that compares a float model with its quantized twin."""

import numpy as np
import pytest
from support.processes import ROOT, python

import tflite_cy as tfl

SCRIPT = ROOT / "examples" / "layer_errors.py"


def test_each_layer_has_an_error_and_the_last_is_the_outputs(real_model, tmp_path):
    twins = real_model("ad01_fp32"), real_model("ad01_int8")
    sample = np.random.default_rng(0).normal(-30, 5, (1, 640)).astype(np.float32)
    np.save(tmp_path / "sample.npy", sample)

    done = python(SCRIPT, *twins, tmp_path / "sample.npy")

    assert done.returncode == 0, done.stderr
    percents, names = zip(*(line.split("%  ") for line in done.stdout.splitlines()), strict=True)
    assert len(names) == 10 and "/dense/" in names[0] and names[-1] == "Identity"
    assert all(0 < float(percent) < 50 for percent in percents)
    exact, rounded = (tfl.Interpreter(model).predict(sample) for model in twins)
    expected = 100 * np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
    assert float(percents[-1]) == pytest.approx(expected, abs=0.01)
