"""Reports on a model's file. All but the plan is read from it, so any model can be inspected."""

import os
from collections import Counter
from typing import Any, Literal

import numpy as np

from tflite_cy._arrays.quantization import Quantization
from tflite_cy._interpreter.interpreter import Interpreter
from tflite_cy._library.library import Library
from tflite_cy._model.bundle import Bundle
from tflite_cy._model.model import Model
from tflite_cy._model.other_formats import HEAD_SIZE, is_bundle
from tflite_cy._model.source import read_source
from tflite_cy._rewrite.repairs import repaired
from tflite_cy._session.unassigned import never_assigned
from tflite_cy.errors import AllocationError, ModelError, ShapeError, TFLiteError, UnresolvedOpError

from ._entry_points import entry_point
from ._made_up import prepare_at_any_size
from ._problems import explain_error, explain_missing

Report = dict[str, Any]
_TEXTS = ("name", "description", "version", "author", "license")
_TENSOR_FACTS = ("name", "description", "mean", "std", "sample_rate", "channels")


def inspect_model(
    path: str | os.PathLike[str],
    *,
    member: str | None = None,
    library: Library | str | os.PathLike[str] | None = None,
    optimize: bool | Literal["off", "exact"] = "exact",
) -> Report:
    """Give the report of ``tflite-cy inspect --json``.

    A model that loads and cannot run is described too, and `problem` says why. A bundle of several
    models is only listed, unless `member` names one. `library` and `optimize` are as for
    `Interpreter`.
    """
    path = os.fspath(path)
    if not isinstance(library, Library | None):
        library = Library(library)
    notes: list[str] = []
    try:
        members = _members(path)
    except ModelError as error:
        if member is None:
            raise ModelError(f"cannot list {path}: {error}") from None
        notes.append(f"cannot list {path}: {error}")
        members = None
    models = [each["name"] for each in members or () if each["is_model"]]
    only = models[0] if len(models) == 1 else None
    report: Report = {"file": path, "member": member or only, "members": members}
    if member is None and len(models) > 1:
        return report | {"bytes": os.path.getsize(path), "notes": notes}

    model = Model(path, member=member, library=library)
    report |= {
        "bytes": len(model._program.buffer),
        **_ports(model, None),
        "signatures": {key: _ports(model, key) for key in model.signatures},
        "operators": dict(Counter(model.operators).most_common()),
        "stateful": model.is_stateful,
        **_metadata(model, notes),
        "notes": notes,
    }
    _add_plan(report, model, library=library, optimize=optimize)
    return report


def _members(path: str) -> list[Report] | None:
    """Give None for what is no bundle, and for a pipe, which can be read only once."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        if not is_bundle(file.read(HEAD_SIZE)):
            return None
    return [
        {"name": name, "bytes": size, "is_model": is_model}
        for name, size, is_model in Bundle(read_source(path)).members()
    ]


def _ports(model: Model, key: str | None) -> Report:
    entry = entry_point(model, key)
    return {
        side: [
            {
                "name": port.name,
                "dtype": port.type_name,
                "shape": list(port.shape_signature),
                "quantization": port.quantization and _quantization(port.quantization),
            }
            for port in ports
        ]
        for side, ports in {"inputs": entry.inputs, "outputs": entry.outputs}.items()
    }


def _quantization(quantization: Quantization) -> Report:
    scale, zero_point, axis = quantization
    # Through text, a float32 keeps its own few digits.
    scales = [float(str(each)) for each in np.array(scale, np.float32, ndmin=1)]
    return {
        "scale": scales[0] if axis is None else scales,
        "zero_point": np.asarray(zero_point).tolist(),
        "axis": axis,
    }


def _metadata(model: Model, notes: list[str]) -> Report:
    described = None
    try:
        metadata = model.metadata
        described = {key: getattr(metadata, key) for key in _TEXTS} | {
            "inputs": [_facts(tensor) for tensor in metadata.inputs],
            "outputs": [_facts(tensor) for tensor in metadata.outputs],
            "files": list(model.files),
        }
        return {"metadata": described, "labels": list(model.labels)}
    except ModelError as error:
        notes.append(f"ignoring the {'labels' if described else 'metadata'}: {error}")
        return {"metadata": described, "labels": []}


def _facts(tensor: object) -> Report:
    facts = {key: getattr(tensor, key) for key in _TENSOR_FACTS}
    return {key: list(fact) if isinstance(fact, tuple) else fact for key, fact in facts.items()}


def _add_plan(report: Report, model: Model, **options: Any) -> None:
    """Ask the runtime who would run each node, and whether it can prepare the graph."""
    report.update(runners={}, optimizations={}, left_by_engine=[], repairs=[])
    report.update(static=None, missing_ops=[], problem=None)
    refusals: tuple[str, ...] = ()
    try:
        with Interpreter(model, **options) as interpreter:
            report |= _plan(interpreter)
            _add_shapes(report, interpreter)
    except UnresolvedOpError as error:
        report["missing_ops"] = sorted({*report["missing_ops"], *error.ops})
        refusals = error._refusals
    except (TFLiteError, MemoryError) as error:
        report["problem"] = explain_error(error)
    if report["missing_ops"]:
        report["problem"] = explain_missing(report["missing_ops"], refusals)
    elif not report["problem"] and (unassigned := never_assigned(model._program)):
        report["problem"] = explain_error(unassigned)


def _plan(interpreter: Interpreter) -> Report:
    runners: dict[str, dict[str, int]] = {}
    for step in interpreter.execution_plan:
        ops = runners.setdefault(step.runner, {})
        ops[step.op] = ops.get(step.op, 0) + 1
    model, session = interpreter.model, interpreter._session
    operators = model._layout.subgraphs[0].operators
    return {
        "runners": runners,
        "optimizations": {name: list(nodes) for name, nodes in interpreter.optimizations},
        "left_by_engine": [
            {"node": node, "op": operators[node].name, "reason": reason}
            for (subgraph, index), reason in sorted(session.native.plan.left_by_engine.items())
            if subgraph == 0 and (node := session.native.program.model_node(0, index)) is not None
        ],
        "repairs": [
            {"subgraph": subgraph, "node": node, "op": op, "remedy": remedy}
            for subgraph, node, op, remedy in repaired(model._program, session.builder.library)[1]
        ],
        "missing_ops": sorted(set(interpreter._missing_ops())),
    }


def _add_shapes(report: Report, interpreter: Interpreter) -> None:
    entry = entry_point(interpreter.model)
    try:
        prepare_at_any_size(interpreter, entry)
    except (AllocationError, ShapeError) as error:
        if isinstance(error, UnresolvedOpError) or not entry.has_free_size:
            raise
        note = f"it may need an input size that was not tried: {explain_error(error)}"
        report["notes"].append(note)
        return
    report["static"] = interpreter.is_static
    for output, tensor in zip(report["outputs"], interpreter.outputs, strict=True):
        # Old converters left out the shapes that a custom op works out.
        if report["static"] and not output["shape"]:
            output["shape"] = list(tensor.shape)
