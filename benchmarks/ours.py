"""Our side of each comparison."""

import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np

import tflite_cy as tfl

from .timing import Timer, feedback_of, model_path, samples, statement


def call(method: str, name: str, **options: Any) -> Timer:
    net = tfl.Interpreter(model_path(name), **options)
    x = samples(name, 1, real=method == "predict")[0]
    return statement("call(x)", call=getattr(net, method), x=x)


def normalized(name: str, mean: Any, std: Any) -> Timer:
    predict, x = tfl.Interpreter(model_path(name)).predict, samples(name, 1, real=True)[0]
    return statement("predict(x, mean=mean, std=std)", predict=predict, x=x, mean=mean, std=std)


def in_turn(name: str, streams: int) -> Timer:
    """With no streams, the interpreter's own state serves, in the same loop."""
    net = tfl.Interpreter(model_path(name), feedback=feedback_of(name))
    runs = [net.stream().run for _ in range(streams)] or [net.run] * 200
    return statement("for run in runs: run(x)", per=len(runs), runs=runs, x=samples(name, 1)[0])


def reset_and_call(name: str, rebuilds: bool = False) -> Timer:
    """`rebuilds` resets as for a state that cannot be captured: with a new native interpreter."""
    net = tfl.Interpreter(model_path(name))
    session = net._session
    reset = partial(session.locked, type(session).reconfigure, session.builder, "reset()")
    x = samples(name, 1)[0]
    return statement("reset(); run(x)", reset=reset if rebuilds else net.reset, run=net.run, x=x)


def invoke_with_views(name: str) -> Timer:
    net = tfl.Interpreter(model_path(name))
    views = np.asarray(net.inputs[0]), np.asarray(net.outputs[0])
    return statement("invoke()", invoke=net.invoke, views=views)


def dequantize(size: int) -> Timer:
    q, out = np.arange(size).astype(np.int8), np.empty(size, np.float32)
    return statement("f(q, 0.05, -3, out=out)", f=tfl.dequantize, q=q, out=out)


def quantize(size: int) -> Timer:
    x, out = np.linspace(-8, 8, size, dtype=np.float32), np.empty(size, np.int8)
    return statement("f(x, 0.05, -3, dtype, out=out)", f=tfl.quantize, x=x, dtype=np.int8, out=out)


def batch(method: str, name: str, rows: int, optimize: Any = None, **options: Any) -> Timer:
    run = getattr(tfl.Interpreter(model_path(name), optimize=optimize), method)
    many = samples(name, rows, real=method == "predict_batch")
    return statement("run(many, **options)", per=rows, run=run, many=many, options=options)


def pool_map(name: str, rows: int, **options: Any) -> Timer:
    pool = tfl.Pool(model_path(name), workers=2, **options)
    return statement("list(pool.map(many))", per=rows, pool=pool, many=samples(name, rows))


def pool_futures(name: str, rows: int) -> Timer:
    pool, many = tfl.Pool(model_path(name), workers=2), samples(name, rows)
    source = "for future in [pool.submit(x) for x in many]: future.result()"
    return statement(source, per=rows, pool=pool, many=many)


def tuned(name: str) -> Timer:
    return call("run", name, **tfl.tune(model_path(name), seconds=1).options)


def python_node() -> Timer:
    net = tfl.Interpreter(model_path("custom_sinh"), custom_ops={"Sinh": np.sinh})
    return statement("invoke()", invoke=net.invoke)


def flex_nodes() -> Timer:
    from tflite_cy.eager import EagerDelegate

    net = tfl.Interpreter(model_path("multi_add_flex"), delegates=[EagerDelegate()])
    return statement("invoke()", invoke=net.invoke)


def fresh_process(source: str, setup: str = "pass") -> Timer:
    """Time `source` in a new process that has NumPy loaded and may cache its bytecode."""
    script = (
        f"import sys, time, numpy; sys.dont_write_bytecode = False\n{setup}\n"
        f"began = time.perf_counter()\n{source}\nprint(time.perf_counter() - began)"
    )

    def once(_repeats: int) -> float:
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
        return float(done.stdout)

    return once
