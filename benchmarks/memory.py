"""What streams and clones add to resident memory, each measured in a new process."""

import subprocess
import sys
from typing import NamedTuple

from .timing import feedback_of, model_path

HEADER = "| Work | Memory | Target |\n|---|--:|---|"

_SCRIPT = """
import resource, numpy as np, tflite_cy as tfl

def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()

def ran(runner):
    runner.run(x)
    return runner

def official():
    from ai_edge_litert.interpreter import Interpreter
    net = Interpreter(path)
    net.allocate_tensors(), net.invoke()
    return net

path = {path!r}
net = tfl.Interpreter(path, feedback={feedback!r})
x = np.ones(net.inputs[0].shape, net.inputs[0].dtype)
ran(net)
first = {setup}
before = resident()
more = {source}
print(resident() - before)
"""


class Row(NamedTuple):
    """`source` is an expression, whose growth is divided by `per`. `target` is the most, in MB."""

    work: str
    name: str
    source: str
    target: float | None = None
    per: int = 1
    setup: str = "None"

    def line(self) -> str:
        path, feedback = model_path(self.name), feedback_of(self.name)
        script = _SCRIPT.format(path=path, feedback=feedback, **self._asdict())
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
        megabytes, target = int(done.stdout) / self.per / 1e6, ""
        if self.target is not None:
            target = f"< {self.target:g} MB{'' if megabytes < self.target else ' **missed**'}"
        return f"| {self.work}, {self.name} | {megabytes:.3g} MB | {target} |"


ROWS = [
    *(
        row
        for name in ("vad", "dtln_model_1")
        for row in (
            Row("200 streams", name, "[ran(net.stream()) for _ in range(200)]", 5),
            Row("2,000 streams", name, "[ran(net.stream()) for _ in range(2000)]"),
            Row(
                "200 official interpreters",
                name,
                "[official() for _ in range(200)]",
                setup="official()",
            ),
        )
    ),
    *(
        Row("Each `clone()`", name, "[ran(net.clone()) for _ in range(20)]", target, per=20)
        for name, target in (("dtln_model_2", 0.5), ("mobilenet_v2_1.0_224_quant", None))
    ),
]
