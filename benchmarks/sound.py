"""Times a 44.1 kHz FLAC file to scores, and measures its memory: `python -m benchmarks.sound`."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

import tflite_cy as tfl

from . import peers
from .timing import MODELS, Timer, medians, model_path

RATE, MINUTES, WORKERS_TARGET = 44100, 10, 1.7
# The growth in peak memory, at ten times the length, that still counts as none.
_SAME_MEGABYTES = 5

_PEAK_MEMORY = """
import sys, tflite_cy as tfl
tfl.SoundClassifier(sys.argv[1], rate=int(sys.argv[2])).classify(sys.argv[3])
print(*[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
"""


class Case(NamedTuple):
    title: str
    name: str
    rate: int
    activation: Any
    target: float


CASES = (
    Case("BirdNET 2.4", "BirdNET_GLOBAL_6K_V2.4_Model_FP32", 48000, "sigmoid", 1.7),
    Case("YAMNet", "yamnet_audio_classifier_with_metadata", 16000, None, 1.4),
)


def record(path: Path, seconds: int, channels: int) -> Path:
    """Speech in a loop, over seeded noise, which keeps the file from compressing unduly."""
    speech, rate = soundfile.read(MODELS.with_name("inputs") / "speech.wav", dtype="float32")
    speech = np.resize(soxr.resample(speech, rate, RATE), (6 * RATE, 1))
    generator = np.random.default_rng(0)
    with soundfile.SoundFile(path, "w", RATE, channels, "PCM_16") as file:
        for _ in range(seconds // 6):
            file.write(speech / 2 + generator.normal(0, 0.003, (len(speech), channels)))
    return path


def official(case: Case) -> Callable[[Path], NDArray[Any]]:
    """It reads and resamples the whole file in one call each, which is quickest."""
    net = peers.interpreter(case.name, num_threads=1)
    source, result = net.get_input_details()[0], net.get_output_details()[0]
    size = int(source["shape"][-1])

    def highest(path: Path) -> NDArray[Any]:
        samples, rate = soundfile.read(path, dtype="float32")
        if samples.ndim > 1:
            samples = (samples[:, 0] + samples[:, 1]) / 2
        samples = soxr.resample(samples, rate, case.rate)
        scores = []
        for window in np.pad(samples, (0, -len(samples) % size)).reshape(-1, *source["shape"]):
            net.set_tensor(source["index"], window)
            net.invoke()
            scores.append(net.get_tensor(result["index"])[0])
        best = np.max(scores, axis=0)
        return 1 / (1 + np.exp(-best)) if case.activation else best

    return highest


def timer(call: Callable[[], Any], cores: int) -> Timer:
    """Hold this thread and those that it starts to so many cores, so that none comes for free."""

    def run(repeats: int) -> float:
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[:cores])
        began = perf_counter()
        for _ in range(repeats):
            call()
        seconds = perf_counter() - began
        os.sched_setaffinity(0, allowed)
        return seconds / repeats

    return run


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:.2f}x | ≥ {target}x{' **missed**' * (ratio < target)}"


def speed_row(case: Case, path: Path, rounds: int) -> str:
    make = partial(
        tfl.SoundClassifier, model_path(case.name), rate=case.rate, activation=case.activation
    )
    with make() as one, make(workers=2) as two:
        peer, best = official(case), one.classify(path)
        # YAMNet's scores come in steps of 1/256, and a last bit can tip one.
        np.testing.assert_allclose(best.scores, peer(path)[best.classes], atol=0.05)
        sides = [(peer, 1), (one.classify, 1), (two.classify, 2)]
        timers = [timer(partial(call, path), cores) for call, cores in sides]
        theirs, ours, shared = medians(timers, rounds, 0.001)
    return (
        f"| {case.title}, {path.stem} | {ours:.2f} s | {theirs:.2f} s | "
        f"{verdict(theirs / ours, case.target)} | {verdict(ours / shared, WORKERS_TARGET)} |"
    )


def peak_megabytes(case: Case, path: Path) -> float:
    command = [sys.executable, "-c", _PEAK_MEMORY, model_path(case.name), str(case.rate), path]
    return int(subprocess.run(command, capture_output=True, check=True).stdout) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sound", description=__doc__)
    parser.add_argument("--only", default="", help="run the models whose name contains this text")
    parser.add_argument("--quick", action="store_true", help="only check that every row runs")
    options = parser.parse_args()
    seconds, rounds = (6, 1) if options.quick else (60 * MINUTES, 7)
    cases = [case for case in CASES if options.only in case.title]
    with tempfile.TemporaryDirectory() as folder:
        mono, stereo, long = (
            record(Path(folder, f"{name}.flac"), seconds * times, channels)
            for name, times, channels in (("mono", 1, 1), ("stereo", 1, 2), ("long", 10, 1))
        )
        print("| Model | Ours | Official | Ratio | Target | Two workers | Target |")
        print("|---|--:|--:|--:|---|--:|---|")
        for case in cases:
            for path in (mono, stereo):
                print(speed_row(case, path, rounds), flush=True)
        print("\n| Model | Peak memory | At 10 times the length | Target |\n|---|--:|--:|---|")
        for case in cases:
            short, longer = (peak_megabytes(case, path) for path in (mono, long))
            missed = " **missed**" * (longer - short > _SAME_MEGABYTES)
            print(f"| {case.title} | {short:.0f} MB | {longer:.0f} MB | the same{missed} |")


if __name__ == "__main__":
    main()
