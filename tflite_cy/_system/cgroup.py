"""The limits of this process's Linux control group, which is how a container sets them.

A group's parents limit it too. Each function gives None if there is no limit.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OWN = Path("/proc/self")


def cpu_quota() -> float | None:
    """How many CPUs' worth of time it may use."""
    quotas = []
    for folder in _folders("cpu"):
        numbers = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers) == 2:
            quotas.append(numbers[0] / numbers[1])
    return min(quotas, default=None)


def memory_limit() -> int | None:
    names = "memory.max", "memory.limit_in_bytes"
    return min((n for folder in _folders("memory") for n in _numbers(folder, *names)), default=None)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _numbers(folder: Path, *names: str) -> list[int]:
    """Versions 1 and 2 name their files differently, and write "-1" and "max" for no limit."""
    words = [word for name in names for word in _read(folder / name).split()]
    return [int(word) for word in words if word.isdecimal()]


def _folders(controller: str) -> Iterator[Path]:
    """The group's folder and its parents', as far as they are mounted."""
    groups = {}
    for line in _read(_OWN / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(_OWN / "mountinfo").split("\n")[:-1]:
        _, _, _, root, mount, *_, kind, _, options = map(_unescaped, line.split(" "))
        has_controller = kind == "cgroup2" or controller in options.split(",")
        if kind in groups and has_controller and groups[kind].is_relative_to(root):
            inner = groups[kind].relative_to(root)
            if ".." not in inner.parts:
                yield from (Path(mount, folder) for folder in (inner, *inner.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)
