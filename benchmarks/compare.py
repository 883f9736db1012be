"""Prints the comparison tables as Markdown, timing both sides of each row in turn."""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import tflite_cy as tfl
from tflite_cy._system import cpu

from . import memory, micro_kernels, real_models
from .table import SECTIONS, Row
from .timing import duration, medians


class Result(NamedTuple):
    row: Row
    our_seconds: float
    peer_seconds: float

    @property
    def ratio(self) -> float:
        speedup = self.peer_seconds / self.our_seconds
        return 1 / speedup if self.row.is_cost else speedup

    def cells(self) -> list[str]:
        row = self.row
        ratio = f"{self.ratio:.3g}x {'the time' if row.is_cost else 'the speed'}"
        target = ""
        if row.target is not None:
            is_met = self.ratio <= row.target if row.is_cost else self.ratio >= row.target
            target = (
                f"{'≤' if row.is_cost else '≥'} {row.target:g}x{'' if is_met else ' **missed**'}"
            )
        times = duration(self.our_seconds), duration(self.peer_seconds)
        return [row.work, times[0], row.peer_name, times[1], ratio, target]


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    vectors = [name for name in cpu.features() if name.startswith(("AVX", "AMX", "NEON", "DOT"))]
    return (
        f"{names[0] if names else platform.processor()} "
        f"({', '.join([platform.machine(), *vectors])}), "
        f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}, "
        f"NumPy {version('numpy')}, TFLite {tfl.Library.default().version}, "
        f"ai-edge-litert {version('ai-edge-litert')}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--only", default="", help="run the rows whose work contains this text")
    parser.add_argument("--quick", action="store_true", help="only check that every row runs")
    parser.add_argument(
        "--chart", metavar="FILE", help="also chart the first table, such as speed.svg"
    )
    options = parser.parse_args()
    rounds, turn_seconds = (1, 0.001) if options.quick else (41, 0.04)

    print(_machine())
    charted: list[real_models.Result] = []
    for title, models in real_models.TABLES.items():
        results: list[real_models.Result] = []
        for result in real_models.measure(models, options.only, rounds, turn_seconds):
            heading = "" if results else f"\n### {title}\n\n{real_models.HEADER}\n"
            print(heading + result.row(), flush=True)
            results.append(result)
        if results:
            print(real_models.mean_row(results))
        charted = charted or results
    if charted and options.chart:
        real_models.draw(charted, options.chart)
    for title, all_rows in SECTIONS.items():
        rows = [row for row in all_rows if options.only in row.work]
        if rows:
            print(f"\n### {title}\n\n| Work | Ours | Peer | Its time | Ratio | Target |")
            print("|---|--:|---|--:|--:|---|")
        for row in rows:
            try:
                timers = [row.peer(), row.ours()]
            except ModuleNotFoundError as error:
                print(f"| {row.work} | | not run: {error.name} is not installed | | | |")
                continue
            peer_seconds, our_seconds = medians(timers, rounds, turn_seconds)
            print(f"| {' | '.join(Result(row, our_seconds, peer_seconds).cells())} |", flush=True)
    if sizes := [row for row in memory.ROWS if options.only in row.work]:
        print(f"\n### Memory\n\n{memory.HEADER}")
        for size in sizes:
            print(size.line(), flush=True)
    if options.only in "micro-kernels":
        print(f"\n### Micro-kernels\n\n{micro_kernels.table()}")


if __name__ == "__main__":
    main()
