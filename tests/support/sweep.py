"""Gives each node of `sweep_cases` empty, scalar, mismatched and other-rank operands.

Every trial runs with and without XNNPACK, under two values of MALLOC_PERTURB_. It must be refused,
or give one result throughout. The same byte fills spare inputs between the real ones, and the
outputs beforehand, so a stray read or a missing write shows as a difference too.
"""

import ctypes
import os
import pickle
import signal
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np

import tflite_cy as tfl
from support import model_builder as mb
from support.isolation import describe
from support.processes import python
from support.sweep_cases import CASES, DECLARED_OUTPUTS
from tflite_cy._schema.op_traits import BUILTIN_NAMES

# "hybrid" is float32 with int8 weights.
TYPES = ["float32", "int8", "int32", "bool", "complex64", "hybrid", "uint8", "int16", "int64"]
TYPES += ["string", "float16", "uint32"]
SCALES = {"int8": 1 / 16, "uint8": 1 / 16, "int16": 1 / 4096}
# Some ops insist on one of these for their result.
OUTPUT_QUANTIZATIONS = [(1 / 256, -128), (1 / 128, 0), (1 / 16, 127), (2**-15, 0)]
# The first two are computed when they are prepared. The last writes only the rows that it counts.
KEEP_OUTPUTS = {"SHAPE", "RANK", "TFLite_Detection_PostProcess"}
# With other types these are wrong on any shape, which makes the model a defective one.
FLOAT_ONLY = {"FAKE_QUANT", "LSH_PROJECTION", "EMBEDDING_LOOKUP_SPARSE"}
VERSIONS = dict.fromkeys(
    ("BROADCAST_TO", "Landmarks2TransformMatrix", "TransformTensorBilinear", "TransformLandmarks"),
    2,
)
FENCE = 1024
VALUE_CHANGES = {
    "zero": lambda values: values * 0,
    "less": lambda values: values - 1,
    "more": lambda values: values + 1,
    "negative": lambda values: values - 9,
    "large": lambda values: values + 30,
    "nan": lambda values: np.where(values == 2, np.nan, values),
}


def values_of(operand, dtype, shape):
    if operand.values is not None:
        values = np.resize(operand.values, shape)
    else:
        values = np.random.default_rng(len(operand.shape)).integers(1, 4, shape)
        values = values > 1 if dtype == "bool" else values
    return np.asarray(values).astype("S" if dtype == "string" else dtype)


def type_of(operand, tried):
    if operand.dtype is not None:
        return operand.dtype
    if tried == "hybrid":
        return "int8" if operand.role == "weight" else "float32"
    if operand.role == "bias" and tried in SCALES:
        return "int64" if tried == "int16" else "int32"
    return tried


def quantization(dtype, tried, role="data"):
    if role == "bias" and tried in SCALES:
        return {"scale": SCALES[tried] ** 2}
    return {"scale": SCALES[dtype]} if dtype in SCALES else {}


def build(case, tried, has_constants, output_shapes, output_quantization):
    """Give two models, and their inputs as (operand, type). A fence follows each.

    The guard skips a partition whose results are all empty. So the second has a bystander.
    """
    model = mb.ModelBuilder()
    g, inputs, operands = model.main, [], []
    for operand in case.operands:
        if operand is None:
            operands.append(-1)
            continue
        dtype = type_of(operand, tried)
        scale = quantization(dtype, tried, operand.role)
        if dtype == "int8" and (case.op, tried) == ("DEPTHWISE_CONV_2D", "hybrid"):
            scale = {"scale": [scale["scale"]] * operand.shape[3], "axis": 3}
        if operand.role == "variable":
            operands.append(g.tensor("", dtype, operand.shape, variable=True, **scale))
        elif operand.role != "data" and has_constants:
            operands.append(g.constant(values_of(operand, dtype, operand.shape), dtype, **scale))
        else:
            operands.append(g.input("", dtype, operand.shape, **scale))
            fence = g.input("", "uint8", [FENCE])
            if case.op == "STABLEHLO_CASE":  # It takes the memory of every unused input.
                g.op("RANK", [fence], [g.tensor("", "int32")])
            inputs.append((operand, dtype))
    plain = "float32" if tried == "hybrid" else tried
    for dtype, shape in zip(case.outputs, output_shapes, strict=True):
        scale = quantization(dtype or plain, tried)
        if scale and output_quantization:
            size, zero = output_quantization
            scale = {"scale": size, "zero_point": zero + 128 * (tried == "uint8")}
        g.output("", dtype or plain, shape, **scale)
    add_nodes(model, case, operands, plain)
    alone = model.build()
    g.op("ABS", [g.input("bystander", shape=[4])], [g.output("bystander's", shape=[4])])
    return (alone, model.build()), inputs


def add_nodes(model, case, operands, dtype):
    g, op = model.main, case.op
    kind = {"dtype": dtype, **quantization(dtype, dtype)}
    if op == "ASSIGN_VARIABLE":
        handle, old, new = g.tensor("", "resource"), *(g.tensor(shape=(2, 3), **kind) for _ in "ab")
        start = model.subgraph()
        for graph, variable in ((start, start.tensor("", "resource")), (g, handle)):
            graph.op("VAR_HANDLE", [], [variable], shared_name="v")
        zeros = start.constant(np.zeros((2, 3), dtype), **quantization(dtype, dtype))
        start.op(op, [0, zeros], [])
        g.op("CALL_ONCE", [], [], init=start)
        g.operators.reverse()
        g.op("READ_VARIABLE", [handle], [old])
        g.op("ADD", [old, *operands], [new])
        g.op(op, [handle, new], [])
        g.op("READ_VARIABLE", [handle], g.outputs)
    elif op in ("HASHTABLE_FIND", "HASHTABLE_IMPORT"):
        table = g.tensor("", "resource", [1])
        fixed = [g.constant([1, 5], "int64"), g.constant(["x", "y"])]
        filled, asked = (fixed, operands) if op == "HASHTABLE_FIND" else (operands, fixed)
        g.op("HASHTABLE", [], [table])
        g.op("HASHTABLE_IMPORT", [table, *filled], [])
        g.op("HASHTABLE_FIND", [table, *asked], g.outputs)
    elif op == "MaxUnpooling2D":
        pooled = [g.tensor(shape=(1, 2, 2, 3), **kind) for _ in "abc"]
        g.custom("MaxPoolingWithArgmax2D", operands[1:], pooled[:2], case.options["raw"])
        g.op("ADD", [operands[0], pooled[0]], pooled[2:])
        g.custom(op, [pooled[2], pooled[1]], g.outputs, case.options["raw"])
    elif op not in BUILTIN_NAMES:
        g.custom(
            op,
            operands,
            g.outputs,
            case.options.get("raw", case.options),
            version=VERSIONS.get(op, 1),
        )
    else:
        g.op(op, operands, g.outputs, version=VERSIONS.get(op, 1), **case.options)
    if op in ("STABLEHLO_SCATTER", "STABLEHLO_REDUCE_WINDOW"):
        body = model.subgraph()
        body.op("STABLEHLO_ADD", [body.input(**kind), body.input(**kind)], [body.output(**kind)])
    elif op in ("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "WHILE"):
        body = model.subgraph()
        if op == "WHILE":
            count = [body.input("", "int32"), body.constant(1)]
            body.op("SUB", count, [body.output("", "int32")])
            test = model.subgraph()
            test.op(
                "GREATER", [test.input("", "int32"), test.constant(0)], [test.output("", "bool")]
            )
            test.input(shape=(2, 3), **kind)
        given = [body.input(shape=(2, 3), **kind), body.constant(np.ones((2, 3), dtype))]
        body.op("ATAN2", given, [body.output(shape=(2, 3), **kind)])


def changes(shape):
    """Other shapes for an operand, by a name that is the same for each operand."""
    found = {"scalar": (), "one": (1,), "none": (0,), "flat": (int(np.prod(shape)),)}
    for axis in range(-len(shape), 0):
        for name, size in (("0", 0), ("1", 1), ("less", shape[axis] - 1)):
            found[axis, name] = (*shape[:axis], size, *shape[len(shape) + axis + 1 :])
        for name, size in (("more", shape[axis] + 1), ("many", shape[axis] * 20)):
            found[axis, name] = (*shape[:axis], size, *shape[len(shape) + axis + 1 :])
    found |= {"no first": shape[1:], "no last": shape[:-1], "1 last": (*shape, 1)}
    found |= {"2 first": (2, *shape), "0 first": (0, *shape), "2 last": (*shape, 2)}
    for rank in (4, 5, 6, 7, 9, 12):
        found["ones", rank] = (1,) * (rank - len(shape)) + shape
        found["twos", rank] = ((2,) * rank + shape)[-max(rank, len(shape)) :]
    return found


def trials(declared):
    """Each change is made to each input alone, to all, and to all but one."""
    options = [changes(shape) for shape in declared]
    found = [tuple(declared)]
    places = range(len(declared))
    groups = [places, *([at] for at in places)]
    if 2 < len(declared) < 6:
        groups += [[other for other in places if other != at] for at in places]
    for name in dict.fromkeys(name for known in options for name in known):
        for group in groups:
            shapes = (
                options[at].get(name, s) if at in group else s for at, s in enumerate(declared)
            )
            found.append(tuple(shapes))
    if len(declared) == 2:
        # Broadcasting that cannot be folded into fewer axes.
        found += [(((2, 1) * 5)[:rank], ((1, 2) * 5)[:rank]) for rank in range(2, 10)]
        found += [((0, 3), (1, 3)), ((2, 0), (2, 1)), ((1, 3), (0, 1)), ((2, 0), (0, 2))]
    return list(dict.fromkeys(found))


def value_trials(inputs):
    """Indices and sizes that are out of range, and floats that are not numbers."""
    for at, (operand, dtype) in enumerate(inputs):
        if dtype.startswith("float"):
            yield at, "nan"
        if operand.values is not None and dtype.startswith("int"):
            yield from ((at, change) for change in VALUE_CHANGES if change != "nan")


def attempt(net, inputs, shapes, junk, value_change=(None, None)):
    """Give the outputs, or the text of the refusal."""
    try:
        net.resize_inputs({2 * at: shape for at, shape in enumerate(shapes)})
        for at, ((operand, dtype), shape) in enumerate(zip(inputs, shapes, strict=True)):
            values = values_of(operand, dtype, shape)
            if at == value_change[0]:
                values = np.asarray(VALUE_CHANGES[value_change[1]](values), dtype)
            net.inputs[2 * at].write(values)
            net.inputs[2 * at + 1].write(np.full(FENCE, junk, np.uint8))
        if net.is_static and not KEEP_OUTPUTS & set(net.model.operators):
            for output in net.outputs:
                ctypes.memset(np.asarray(output).ctypes.data, junk, output.nbytes)
        net.invoke()
        results = [output.read() for output in net.outputs if output.name != "bystander's"]
    except tfl.TFLiteError as error:
        return str(error)
    assert all((net.inputs[at].read() == junk).all() for at in range(1, len(net.inputs), 2))
    return results


def working_model(name, tried, has_constants):
    """Find what the outputs must be declared as, or give None for a type that the op lacks."""
    case = CASES[name]
    shapes = DECLARED_OUTPUTS.get(case.op, [()] * len(case.outputs))
    for output_quantization in [None, *OUTPUT_QUANTIZATIONS * (tried in SCALES)]:
        try:
            data, inputs = build(case, tried, has_constants, shapes, output_quantization)
            net = tfl.Interpreter(data[0], xnnpack=case.op in DECLARED_OUTPUTS)
        except (tfl.TFLiteError, ValueError):
            return None
        results = attempt(net, inputs, [operand.shape for operand, _ in inputs], 0)
        if not isinstance(results, str):
            shapes = [result.shape for result in results]
            return build(case, tried, has_constants, shapes, output_quantization)
    return None


def in_children(tasks):
    """Yield the result of each function, or what became of the process that ran it."""
    done = 0
    while done < len(tasks):
        reader, writer = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                with open(writer, "wb") as pipe:
                    for task in tasks[done:]:
                        signal.alarm(20)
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
            yield RuntimeError(describe(status))


def outcomes_of(data, inputs, junk):
    declared = [operand.shape for operand, _ in inputs]
    alone, accompanied = map(tfl.Model, data)
    settings = {False: (alone, False), None: (alone, None), "with a bystander": (accompanied, None)}

    def create(setting):
        model, xnnpack = settings[setting]
        return tfl.Interpreter(model, xnnpack=xnnpack)

    def takes_declared(setting):
        return isinstance(attempt(create(setting), inputs, declared, 0), list)

    works = in_children([partial(takes_declared, setting) for setting in settings])
    works = dict(zip(settings, works, strict=True))

    def run(shapes, value_change, xnnpack):
        net = create(xnnpack)
        outcome = attempt(net, inputs, shapes, junk, value_change)
        if isinstance(outcome, str) and works[xnnpack]:
            net.reset()
            again = attempt(net, inputs, declared, junk)
            assert not isinstance(again, str), again
        return outcome

    keys = [(shapes, (None, None)) for shapes in trials(declared)]
    keys += [(tuple(declared), change) for change in value_trials(inputs)]
    with_empties = [key for key in keys if any(0 in shape for shape in key[0])]
    keys = [(*key, xnnpack) for key in keys for xnnpack in (False, None)]
    keys += [(*key, "with a bystander") for key in with_empties]
    return dict(zip(keys, in_children([partial(run, *key) for key in keys]), strict=False))


def work(path, junk, extent, *names):
    """In a process of its own: sweep these cases."""
    found = {}
    tfl.Interpreter(working_model("ADD-0", "float32", True)[0][0]).resize_input(0, (1, 3))
    for name in names:
        models = set()
        types = TYPES[:1] if CASES[name].op in FLOAT_ONLY else TYPES
        for tried, has_constants in product(types, (True, False)):
            if tried == "hybrid" and not has_constants:
                continue
            (built,) = in_children([partial(working_model, name, tried, has_constants)])
            if isinstance(built, tuple) and built[1] and built[0] not in models:
                models.add(built[0])
                found[name, tried, has_constants] = outcomes_of(*built, int(junk))
                if extent == "quick":
                    break
    with open(path, "wb") as file:
        pickle.dump(found, file)


def sweep(names, extent):
    """Give two lots of outcomes, by (case, type, has constants) and then by trial.

    A "quick" one stops at the first model that works for each case. A "whole" one tries them all.
    """

    def under(junk):
        # Freed blocks would otherwise be handed out again as they are.
        env = {"MALLOC_PERTURB_": str(junk), "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
        with tempfile.NamedTemporaryFile() as file:
            arguments = ("-m", "support.sweep", file.name, 255 - junk, extent, *names)
            done = python(*arguments, env=env | {"OPENBLAS_NUM_THREADS": "1"}, timeout=None)
            assert done.returncode == 0, done.stderr
            return pickle.load(file)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(under, (0x41, 0xBD)))


def agree(first, second, is_exact):
    if [result.shape for result in first] != [result.shape for result in second]:
        return False
    for a, b in zip(first, second, strict=True):
        if a.dtype.kind in "Ob":
            is_same = np.array_equal(a, b)
        else:
            if not is_exact:  # The maximum of nothing is -inf, or the lowest number.
                a, b = np.nan_to_num(a), np.nan_to_num(b)
            slack = 0 if is_exact else 1e-2 if a.dtype.kind in "fc" else 2
            is_same = np.allclose(a, b, slack * (slack < 1), slack, equal_nan=True)
        if not is_same:
            return False
    return True


def faults(first, second):
    """Yield a line for each trial that crashed, read stray memory or depends on XNNPACK."""
    for key in sorted(first.keys() | second.keys()):
        for (shapes, change, xnnpack), one in first[key].items():
            other, builtin = second[key][shapes, change, xnnpack], first[key][shapes, change, False]
            if isinstance(one, Exception) or isinstance(other, Exception):
                fault = one if isinstance(one, Exception) else other
            elif isinstance(one, str) and isinstance(other, str):
                continue
            elif isinstance(one, str) or isinstance(other, str) or not agree(one, other, True):
                fault = "it depends on stray memory"
            elif (
                isinstance(builtin, list) and change[1] != "nan" and not agree(one, builtin, False)
            ):
                fault = "XNNPACK changes the result"
            else:
                continue
            yield f"{key} on {change if change[1] else shapes}, xnnpack={xnnpack}: {fault}"


if __name__ == "__main__":
    work(*sys.argv[1:])
