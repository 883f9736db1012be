"""Remove noise from many sounds at once, with both stages of DTLN and one pool for each.

    python denoise_streams.py MODEL_1.tflite MODEL_2.tflite FOLDER IN.wav...

Each sound stands for a caller: it comes 8 ms at a time, and costs one stream of each stage. The
sounds must be 16 kHz, 16-bit and mono. The results go into FOLDER, under the same names.
"""

import asyncio
import sys
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tflite_cy as tfl

RATE, WINDOW, HOP = 16_000, 512, 128
FULL_SCALE = 32_768

Sound = NDArray[np.float32]


async def denoised(masking: tfl.Pool, refining: tfl.Pool, sound: Sound) -> Sound:
    padded = np.pad(sound, (WINDOW - HOP, WINDOW))
    made = np.zeros_like(padded)
    with masking.stream() as first, refining.stream() as second:
        for start in range(0, len(padded) - WINDOW, HOP):
            spectrum = np.fft.rfft(padded[start : start + WINDOW])
            mask = await first.predict_async(np.abs(spectrum)[None])
            block = await second.predict_async(np.fft.irfft(spectrum * mask[0]))
            made[start : start + WINDOW] += block.ravel()
    return made[WINDOW - HOP : -WINDOW]


async def denoise_file(masking: tfl.Pool, refining: tfl.Pool, source: Path, target: Path) -> None:
    with wave.open(str(source)) as noisy:
        if noisy.getparams()[:3] != (1, 2, RATE):
            sys.exit(f"{source} must be 16 kHz, 16-bit and mono")
        samples = np.frombuffer(noisy.readframes(noisy.getnframes()), np.int16)
    sound = await denoised(masking, refining, tfl.dequantize(samples, 1 / FULL_SCALE, 0))
    with wave.open(str(target), "wb") as clean:
        clean.setparams(noisy.getparams())
        clean.writeframes(tfl.quantize(sound, 1 / FULL_SCALE, 0, np.int16).tobytes())


async def main(first_model: str, second_model: str, folder: str, *sources: str) -> None:
    Path(folder).mkdir(exist_ok=True)
    pairs = [(Path(source), Path(folder, Path(source).name)) for source in sources]
    if len({path.resolve() for pair in pairs for path in pair}) < 2 * len(pairs):
        sys.exit("the sounds need different names, and the results a folder of their own")
    async with (
        tfl.Pool(first_model, streams=True, feedback={1: 1}) as masking,
        tfl.Pool(second_model, streams=True, feedback={1: 1}) as refining,
    ):
        await asyncio.gather(*(denoise_file(masking, refining, *pair) for pair in pairs))


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
