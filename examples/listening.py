"""Say what a microphone hears, as it hears it: python listening.py yamnet.tflite RATE

It takes 16-bit mono samples on stdin, at RATE Hz:

    arecord -q -t raw -f S16_LE -r 44100 | python listening.py yamnet.tflite 44100
"""

import sys
from collections.abc import Iterable

import numpy as np

import tflite_cy as tfl
from tflite_cy.tasks import Window

CHUNK_BYTES, THRESHOLD = 2048, 0.5


def report(windows: Iterable[Window]) -> None:
    for window in windows:
        best = window.top(1)
        for heard in best[best.scores >= THRESHOLD]:
            print(f"{window.start:7.2f} s  {heard.labels[0]}  {heard.scores[0]:.2f}", flush=True)


def main(model: str, rate: str) -> None:
    with tfl.SoundClassifier(model, hop=0.5) as classifier:
        microphone = classifier.listen(rate=int(rate))
        while chunk := sys.stdin.buffer.read(CHUNK_BYTES):
            report(microphone.feed(np.frombuffer(chunk, "<i2", len(chunk) // 2)))
        report(microphone.flush())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
