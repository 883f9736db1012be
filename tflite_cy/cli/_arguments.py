"""The commands and their flags."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import NoReturn

from tflite_cy import __version__

from ._failures import UsageError

_INPUT_HELP = (
    "an image, video, sound, .npy or .npz file, a folder of them, or a CSV of rows. For a model "
    "with several inputs: one file for each, in order or as NAME=FILE, or a .npz of them all"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See '{self.prog} --help'.")


def _number(
    convert: Callable[[str], float], wanted: str, accepts: Callable[[float], bool]
) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = convert(text)
            if math.isfinite(value) and accepts(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"expected {wanted}, got {text!r}")

    return parse


def _per_channel(parse: Callable[[str], float]) -> Callable[[str], tuple[float, ...]]:
    return lambda text: tuple(map(parse, text.split(",")))


_seconds = _number(float, "a time above 0", lambda seconds: seconds > 0)
_thread_count = _number(int, "a count from 1 to 256", lambda count: 1 <= count <= 256)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _build_parser()
    # argparse fills a list of positionals only once, and files may follow a flag.
    arguments, rest = parser.parse_known_args(argv)
    names_end = rest.index("--") if "--" in rest else len(rest)
    unknown = [
        word for word in rest[:names_end] if word.startswith("-") or "inputs" not in arguments
    ]
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if "inputs" in arguments:
        arguments.inputs += rest[:names_end] + rest[names_end + 1 :]
    return arguments


def _build_parser() -> argparse.ArgumentParser:
    # Abbreviations would become promises that a new flag could break.
    parser = _Parser(
        prog="tflite-cy", description="Inspect, run and time TFLite models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"tflite-cy {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        child = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name != "doctor":
            child.add_argument("model", metavar="MODEL", help="a .tflite file, or a .task bundle")
            child.add_argument(
                "--member", metavar="NAME", help="the model to open in a .task bundle or a zip"
            )
            child.add_argument(
                "--optimize",
                type=str.lower,
                choices=("off", "exact"),
                help="off uses only the runtime's own kernels (default: exact)",
            )
        child.add_argument("--json", action="store_true", help="print one JSON object")
        child.add_argument("--library", metavar="PATH", help="the TFLite C library to use")
        return child

    command("inspect", "show what a model takes, gives and needs")
    _add_run_flags(command("run", "run a model on images, videos, audio or arrays"))
    _add_bench_flags(command("bench", "time a model"))
    command("doctor", "show which TFLite library is in use, and what it can do")
    return parser


def _add_feeding_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--signature", metavar="KEY", help="the entry point to run")
    parser.add_argument(
        "--threads",
        metavar="N",
        type=_thread_count,
        default=1,
        help="threads within one call (default: 1)",
    )
    parser.add_argument(
        "--mean",
        metavar="M",
        type=_per_channel(_number(float, "a number", lambda _: True)),
        help="the model gets (value - M) / S, where pixels run from 0 to 255. "
        "Give one number, or one for each channel with commas between",
    )
    parser.add_argument(
        "--std",
        metavar="S",
        type=_per_channel(_number(float, "a number other than 0", bool)),
        help="see --mean",
    )
    parser.add_argument(
        "--rate",
        metavar="HZ",
        type=_number(int, "a whole number of Hz, such as 48000", lambda rate: 1 <= rate < 2**32),
        help="the sample rate that the model takes, if its metadata does not say",
    )


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", metavar="INPUT", nargs="*", help=_INPUT_HELP)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="save the outputs as .npy or .npz, the results as .csv, or boxes or a mask as .png",
    )
    parser.add_argument(
        "--labels", metavar="FILE", help="class names: one a line, or CSV, JSON, YAML or .pbtxt"
    )
    parser.add_argument(
        "--top",
        metavar="K",
        type=_number(int, "a count of at least 1", lambda count: count >= 1),
        help="classes to show (default: 5). Also ranks a model that has no labels",
    )
    parser.add_argument(
        "--threshold",
        metavar="SCORE",
        type=_number(float, "a score from 0 to 1", lambda score: 0 <= score <= 1),
        help="the lowest score of a detection or a class (default for YOLO and FOMO: 0.25)",
    )
    _add_feeding_flags(parser)
    parser.add_argument(
        "--independent",
        action="store_true",
        help="reset a stateful model before each sample, not only before each file",
    )
    parser.add_argument(
        "--workers",
        metavar="N",
        type=_thread_count,
        default=1,
        help="windows of a sound, or rows of a stack, to run at once (default: 1)",
    )
    parser.add_argument(
        "--activation",
        type=str.lower,
        choices=("sigmoid", "softmax"),
        help="for a sound model that gives logits, as BirdNET does",
    )
    parser.add_argument(
        "--summary",
        type=str.lower,
        choices=("max", "mean"),
        default="max",
        help="rank a sound's classes by their highest window, or by the mean (default: max)",
    )
    parser.add_argument(
        "--timeline",
        action="store_true",
        help="show a sound's classes by time. With --threshold, only what was heard",
    )
    parser.add_argument(
        "--hop",
        metavar="SECONDS",
        type=_seconds,
        help="from the start of one window of a sound to the next (default: a window's length)",
    )


def _add_bench_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="*", help="a sample, as for run (default: made-up values)"
    )
    parser.add_argument(
        "--seconds",
        metavar="T",
        type=_seconds,
        default=2.0,
        help="how long to spend on each of timing, --profile and --tune (default: 2)",
    )
    parser.add_argument("--profile", action="store_true", help="also show the time in each op")
    parser.add_argument("--tune", action="store_true", help="also look for the fastest options")
    parser.set_defaults(
        hop=None, timeline=False, activation=None, top=None, workers=1, independent=False
    )
    _add_feeding_flags(parser)
