"""Times `tflite-cy run` on a million rows of one value: `python -m benchmarks.command_line`."""

import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from time import perf_counter

from .timing import model_path

ROWS = 1_000_000
MOST_SECONDS, MOST_MEGABYTES = 10, 200
MODELS = ("hello_world_float", "hello_world_int8")

# In a process of its own, since a child's peak memory starts from its parent's.
_WRITE_INPUTS = f"""
import numpy as np
angles = np.random.default_rng(0).uniform(0, 2 * np.pi, ({ROWS}, 1))
np.save("in.npy", angles.astype(np.float32))
np.savetxt("in.csv", angles)
"""


def measure(model: str, source: Path, target: Path) -> tuple[float, float, float]:
    """Give the seconds, the CPU's seconds and the peak megabytes of one whole command."""
    command = [sys.executable, "-m", "tflite_cy", "run", model, str(source), "-o", str(target)]
    began = perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = perf_counter() - began
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, usage.ru_utime + usage.ru_stime, peak / 1e6


def main() -> None:
    print("| Model | From | To | Time | CPU time | Peak memory | Target |")
    print("|---|---|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", _WRITE_INPUTS], cwd=folder, check=True)
        for name, source, target in product(MODELS, (".npy", ".csv"), (".npy", ".npz", ".csv")):
            files = Path(folder, f"in{source}"), Path(folder, f"out{target}")
            seconds, cpu_seconds, megabytes = measure(model_path(name), *files)
            missed = " **missed**" * (seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES)
            print(
                f"| {name} | `{source}` | `{target}` | {seconds:.2f} s | {cpu_seconds:.2f} s "
                f"| {megabytes:.0f} MB | {MOST_SECONDS} s, {MOST_MEGABYTES} MB{missed} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
