"""Runs the trials of `sweep_trials` on each case of `sweep_cases`, and judges what comes out.

Every trial runs on each kernel that its node can get: the builtin one, ours and XNNPACK's. It does
so in two processes, under two values of MALLOC_PERTURB_. It must be refused, or give one result.

    python -m support.sweep whole values,scales DIV-0 ADD-1

prints the faults of those kinds and cases. With no cases it takes them all.
"""

import os
import pickle
import resource
import signal
import sys
import tempfile
import traceback
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tflite_cy as tfl
from support.isolation import describe
from support.processes import python
from support.sweep_cases import CASES
from support.sweep_models import (
    CHANNEL_AXES,
    FLOAT_ONLY,
    SCALES,
    TYPES,
    attempt,
    build,
    patched,
    usual_values,
    values_of,
    working_recipe,
)
from support.sweep_trials import KINDS, WITH_BYSTANDER, Trial

SETTINGS = {
    "builtin": {"xnnpack": False, "optimize": False},
    "ours": {"xnnpack": False},
    "default": {},
}
# What a trial may allocate. More must be refused, and would take long to fill with junk.
SPARE_MEMORY = 160 << 20
USUAL = "as declared"
SAMPLE_SIZE = 500
# Seconds of CPU time, so that a busy machine makes no difference.
PATIENCE = 5


class Result(NamedTuple):
    """An output, with no more than a sample of its values."""

    shape: tuple
    checksum: int
    sample: np.ndarray

    @classmethod
    def of(cls, array):
        flat = array.ravel()
        if flat.dtype.kind == "O":
            return cls(array.shape, zlib.crc32(repr(flat.tolist()).encode()), flat[:SAMPLE_SIZE])
        return cls(array.shape, zlib.crc32(flat), flat[:: -1 - flat.size // SAMPLE_SIZE].copy())


def in_children(tasks):
    """Yield the result of each function, or what became of the process that ran it."""
    done = 0
    while done < len(tasks):
        reader, writer = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                with open(writer, "wb") as pipe:
                    for task in tasks[done:]:
                        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
                        pickle.dump(task(), pipe)
                        pipe.flush()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        os.close(writer)
        with open(reader, "rb") as pipe:
            while pipe.peek(1):
                done += 1
                yield pickle.load(pipe)
        if status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            done += 1
            yield RuntimeError("it hung" if status == -signal.SIGPROF else describe(status))


class Bench:
    """Runs trials in turn. Successive ones share a model if they can, and interpreters too."""

    def __init__(self, junk):
        self.junk, self.source = junk, (None, False)

    def load(self, trial):
        if self.source[0] is trial.recipe and self.source[1] == trial.has_bystander:
            return
        builder, self.inputs, self.operands = build(trial.recipe)
        g = builder.main
        self.positions = {index: at for at, index in enumerate(g.inputs[::2])}
        if trial.has_bystander:
            g.op("ABS", [g.input("bystander", shape=[4])], [g.output("bystander's", shape=[4])])
        self.model, self.usual = tfl.Model(builder.build()), usual_values(self.inputs)
        self.source, self.unresized = (trial.recipe, trial.has_bystander), {}

    def plan(self, trial, setting):
        """Say who runs the nodes, or give None if the usual call fails."""
        self.load(trial)
        net = tfl.Interpreter(self.model, **SETTINGS[setting])
        if isinstance(attempt(net, self.usual, 0), str):
            return None
        return repr((net.execution_plan, net.optimizations))

    def run(self, trial, setting):
        """Give a list of results, or the text of the refusal."""
        self.load(trial)
        values, constants = list(self.usual), {}
        for at, shape in enumerate(trial.shapes or ()):
            values[at] = values_of(*self.inputs[at], shape)
        for at, other in (trial.values or {}).items():
            if self.operands[at] in self.positions:
                values[self.positions[self.operands[at]]] = other
            else:
                constants[self.operands[at]] = other
        changes = constants, trial.scales or {}, trial.zero_points or {}
        is_changed = any(changes)
        is_shared = trial.values and not is_changed
        model = patched(self.model, *changes) if is_changed else self.model
        try:
            net = self.unresized.get(setting) if is_shared else None
            net = net or tfl.Interpreter(model, **SETTINGS[setting])
            if is_shared:
                self.unresized[setting] = net
            outcome = attempt(net, values, self.junk)
        except (tfl.TFLiteError, MemoryError) as error:
            self.unresized.clear()
            return str(error)
        if not isinstance(outcome, str):
            return [Result.of(array) for array in outcome]
        if not is_changed and (trial.shapes or trial.values):
            net.reset()
            again = attempt(net, self.usual, self.junk)
            assert not isinstance(again, str), again
        return outcome


def outcomes_of(recipe, kinds, junk):
    """Give each trial's outcome, by (label, is ordinary, setting)."""
    bench, usual = Bench(junk), Trial(USUAL, recipe, is_ordinary=True)
    plans = in_children([partial(bench.plan, usual, setting) for setting in SETTINGS])
    # Of settings that give the nodes to the same kernels, one is enough.
    settings = {}
    for setting, plan in zip(SETTINGS, plans, strict=True):
        if plan is not None:
            settings.setdefault(plan, setting)
    trials = [usual, *(trial for kind in kinds for trial in KINDS[kind](recipe))]
    runs = [
        (trial, setting)
        for trial in trials
        for setting in settings.values()
        if setting == "default" or not trial.has_bystander
    ]
    outcomes = in_children([partial(bench.run, *run) for run in runs])
    keys = [(trial.label, trial.is_ordinary, setting) for trial, setting in runs]
    return dict(zip(keys, outcomes, strict=False))


def working_recipes(case, is_quick):
    """Yield each recipe that works, with a name. A quick sweep needs only the first."""
    roles = {operand.role for operand in case.operands if operand}
    has_fixed_types = all(case.outputs) and all(o.dtype for o in case.operands if o)
    types = TYPES[:1] if case.op in FLOAT_ONLY or has_fixed_types else TYPES
    constancy = [True, False] if roles - {"data", "variable"} else [True]
    variants = {
        (tried, has_constants): (case, tried, has_constants)
        for tried, has_constants in product(types, constancy)
        if tried != "hybrid" or (has_constants and "weight" in roles)
        if "data" in roles or not has_constants
    }
    if any(operand and operand.dtype == "int32" for operand in case.operands):
        for index_type, has_constants in product(("int64", "int16"), constancy):
            operands = [
                operand._replace(dtype=index_type)
                if operand and operand.dtype == "int32"
                else operand
                for operand in case.operands
            ]
            other = case._replace(operands=tuple(operands))
            variants[types[0], has_constants, index_type] = other, types[0], has_constants
    for tried in ("int8", "int16", "hybrid") if case.op in CHANNEL_AXES else ():
        variants[tried, True, "per channel"] = case, tried, True, True
    tasks = {key: partial(working_recipe, *variant) for key, variant in variants.items()}
    for keys in ([key] for key in tasks) if is_quick else [tasks]:
        recipes = list(in_children([tasks[key] for key in keys]))
        for key, recipe in zip(keys, recipes, strict=True):
            if isinstance(recipe, tuple):
                yield key, recipe
                if is_quick:
                    return


def suited_kinds(key, recipe, first_type):
    """Leave out the trials that would only repeat those of another recipe."""
    if len(key) > 2:  # It has more scales, or another type of index.
        return {"scales" if "per channel" in key else "indices"}
    kinds, case = {"shapes"}, recipe.case
    has_weights = any(operand and operand.role == "weight" for operand in case.operands)
    if recipe.tried in (first_type, "int8", "hybrid", "string"):
        kinds.add("indices")
    if recipe.has_constants or (has_weights and len(case.operands) < 5):
        kinds |= {"values", "scales"}
    is_usual = recipe.has_constants or case.op.startswith("RESIZE")
    if is_usual and recipe.tried in (first_type, "hybrid", *SCALES):
        kinds.add("sizes")
    return kinds


def work(path, junk, extent, kinds, *names):
    """In a process of its own: sweep these cases."""
    # Each child would otherwise open the runtime and import the guard.
    warm = Bench(0)
    warm.run(Trial("", working_recipe(CASES["ADD-0"], "float32", True), [(1, 3)] * 2), "default")
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_MEMORY, resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open(path, "wb") as file:
        for name in names:
            recipes = list(working_recipes(CASES[name], extent == "quick"))
            for key, recipe in recipes:
                suited = suited_kinds(key, recipe, recipes[0][1].tried)
                if chosen := [kind for kind in kinds.split(",") if kind in suited]:
                    pickle.dump(((name, *key), outcomes_of(recipe, chosen, int(junk))), file)


def sweep(names, extent, kinds):
    """Give two lots of outcomes, by (case, type, has constants) and then by trial."""

    def under(junk):
        # Freed blocks would otherwise be handed out again as they are.
        env = {"MALLOC_PERTURB_": str(junk), "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
        with tempfile.NamedTemporaryFile() as file:
            script = "import sys; from support import sweep; sweep.work(*sys.argv[1:])"
            arguments = ("-c", script, file.name, 255 - junk, extent, ",".join(kinds), *names)
            done = python(*arguments, env=env | {"OPENBLAS_NUM_THREADS": "1"}, timeout=None)
            assert done.returncode == 0, done.stderr
            found = []
            while file.peek(1):
                found.append(pickle.load(file))
            return dict(found)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(under, (0x41, 0xBD)))


def are_identical(first, second):
    return [result[:2] for result in first] == [result[:2] for result in second]


def are_close(first, second):
    if [result.shape for result in first] != [result.shape for result in second]:
        return False
    for (*_, a), (*_, b) in zip(first, second, strict=True):
        if a.dtype.kind in "Ob":
            is_close = np.array_equal(a, b)
        else:
            # The maximum of nothing is -inf, or the lowest number.
            slack = (1e-2, 1e-2) if a.dtype.kind in "fc" else (0, 2)
            is_close = np.allclose(np.nan_to_num(a), np.nan_to_num(b), *slack)
        if not is_close:
            return False
    return True


def faults(first, second):
    """Yield a line for each trial that crashed, read stray memory or depends on the kernel."""
    for key in sorted(first.keys() | second.keys()):
        for (label, is_ordinary, setting), one in first[key].items():
            other = second[key][label, is_ordinary, setting]
            builtin = first[key].get((label.removesuffix(WITH_BYSTANDER), True, "builtin"))
            if isinstance(one, Exception) or isinstance(other, Exception):
                fault = one if isinstance(one, Exception) else other
            elif isinstance(one, str) and isinstance(other, str):
                continue
            elif isinstance(one, str) or isinstance(other, str) or not are_identical(one, other):
                fault = "it depends on stray memory"
            elif is_ordinary and isinstance(builtin, list) and not are_close(one, builtin):
                fault = "its result is not the builtin kernel's"
            else:
                continue
            yield f"{key} on {label}, {setting}: {fault}"


if __name__ == "__main__":
    chosen = sys.argv[3:] or list(CASES)
    for start in range(0, len(chosen), 10):
        for line in faults(*sweep(chosen[start : start + 10], sys.argv[1], sys.argv[2].split(","))):
            print(line, flush=True)
