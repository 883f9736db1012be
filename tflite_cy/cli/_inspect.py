"""`tflite-cy inspect`. All but the plan comes from the file, so any model can be inspected."""

import os
from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np

from tflite_cy import Interpreter, Library, Model, Quantization
from tflite_cy._describe import (
    bundle_members,
    describe_entry_point,
    file_size,
    left_by_engine,
    missing_ops,
    open_model,
    refused_nodes,
    repairs_of,
    supplier,
    variable_problem,
)
from tflite_cy.errors import ModelError, TFLiteError, UnresolvedOpError

from ._failures import explain, explain_missing
from ._free_axes import has_free_size, prepare_at_any_size
from ._loading import has_tensorflow
from ._summary import number
from ._terminal import Terminal, counted, size_text

Report = dict[str, Any]
_TEXTS = ("name", "description", "version", "author", "license")
_TENSOR_FACTS = ("description", "mean", "std", "sample_rate", "channels")
_LABELS_SHOWN = 5


def execute(arguments: Namespace, terminal: Terminal) -> bool:
    library = None if arguments.library is None else Library(arguments.library)
    report: Report = {"file": arguments.model, **_bundle(arguments, terminal)}
    if report["member"] is None and sum(each["is_model"] for each in report["members"] or ()) > 1:
        report |= {"bytes": os.path.getsize(arguments.model), "notes": terminal.notes}
        if arguments.json:
            terminal.json(report)
        else:
            _show_members(report, terminal)
        return True

    model = open_model(arguments.model, arguments.member, library)
    report |= {
        "bytes": file_size(model),
        **_ports(model, None),
        "signatures": {key: _ports(model, key) for key in model.signatures},
        "operators": dict(Counter(model.operators).most_common()),
        "stateful": model.is_stateful,
        **_metadata(model, terminal),
        "notes": terminal.notes,
    }
    _add_plan(report, model, terminal, library=library, optimize=arguments.optimize)
    if arguments.json:
        terminal.json(report)
    else:
        _show_members(report, terminal)
        _show(report, terminal)
    return True


def _bundle(arguments: Namespace, terminal: Terminal) -> Report:
    member = arguments.member
    try:
        members = bundle_members(arguments.model)
    except ModelError as error:
        if member is None:
            raise
        terminal.note(str(error))
        members = None
    models = [each.name for each in members or () if each.is_model]
    return {
        "member": models[0] if member is None and len(models) == 1 else member,
        "members": members
        and [
            {"name": name, "bytes": size, "is_model": is_model} for name, size, is_model in members
        ],
    }


def _ports(model: Model, key: str | None) -> Report:
    entry = describe_entry_point(model, key)
    return {
        side: [
            {
                "name": port.name,
                "dtype": port.element.name,
                "shape": list(port.shape_signature),
                "quantization": port.quantization and _quantization(port.quantization),
            }
            for port in ports
        ]
        for side, ports in {"inputs": entry.inputs, "outputs": entry.outputs}.items()
    }


def _quantization(quantization: Quantization) -> Report:
    scale, zero_point, axis = quantization
    scales = list(map(number, np.array(scale, np.float32, ndmin=1)))
    return {
        "scale": scales[0] if axis is None else scales,
        "zero_point": np.asarray(zero_point).tolist(),
        "axis": axis,
    }


def _metadata(model: Model, terminal: Terminal) -> Report:
    try:
        metadata = model.metadata
        described: Report = {key: getattr(metadata, key) for key in _TEXTS}
        for side, tensors in {"inputs": metadata.inputs, "outputs": metadata.outputs}.items():
            described[side] = [
                {key: getattr(tensor, key) for key in ("name", *_TENSOR_FACTS)}
                for tensor in tensors
            ]
        described["files"] = list(model.files)
    except ModelError as error:
        terminal.note(f"ignoring the metadata: {error}")
        return {"metadata": None, "labels": []}
    try:
        return {"metadata": described, "labels": model.labels}
    except ModelError as error:
        terminal.note(f"ignoring the labels: {error}")
        return {"metadata": described, "labels": []}


def _add_plan(report: Report, model: Model, terminal: Terminal, **options: Any) -> None:
    """Ask the runtime who would run each node, and whether it can prepare the graph."""
    report.update(runners={}, optimizations={}, left_by_engine=[], repairs=[])
    report.update(static=None, missing_ops=[], problem=None)
    refused: tuple[str, ...] = ()
    try:
        with Interpreter(model, **options) as interpreter:
            for step in interpreter.execution_plan:
                ops = report["runners"].setdefault(step.runner, Counter())
                ops[step.op] += 1
            report["optimizations"] = dict(interpreter.optimizations)
            report["left_by_engine"] = [
                {"node": node, "op": op, "reason": reason}
                for node, op, reason in left_by_engine(interpreter)
            ]
            report["repairs"] = [
                {"subgraph": subgraph, "node": node, "op": op, "remedy": remedy}
                for subgraph, node, op, remedy in repairs_of(interpreter)
            ]
            report["missing_ops"] = sorted(set(missing_ops(interpreter)))
            entry = describe_entry_point(model, None)
            if refusal := prepare_at_any_size(interpreter, entry):
                if not has_free_size(entry):
                    raise refusal
                terminal.note(f"it may need an input size that was not tried: {explain(refusal)}")
            report["static"] = None if refusal else interpreter.is_static
            for output, tensor in zip(report["outputs"], interpreter.outputs, strict=True):
                # Old converters left out the shapes that a custom op works out.
                if report["static"] and not output["shape"]:
                    output["shape"] = list(tensor.shape)
    except UnresolvedOpError as error:
        report["missing_ops"] = sorted({*report["missing_ops"], *error.ops})
        refused = refused_nodes(error)
    except (TFLiteError, MemoryError) as error:
        report["problem"] = explain(error)
    if report["missing_ops"]:
        report["problem"] = explain_missing(report["missing_ops"], refused)
    elif not report["problem"] and (unassigned := variable_problem(model)):
        report["problem"] = explain(unassigned)


def _show_members(report: Report, terminal: Terminal) -> None:
    if members := report["members"]:
        count = sum(each["is_model"] for each in members)
        advice = ". --member chooses one" if report["member"] is None else ""
        terminal.heading(report["file"], f"a bundle of {counted(count, 'model')}{advice}")
        rows = [
            [each["name"], size_text(each["bytes"]), "model" if each["is_model"] else ""]
            for each in members
        ]
        terminal.table(rows, right=[1])


def _show(report: Report, terminal: Terminal) -> None:
    facts = [size_text(report["bytes"]), counted(sum(report["operators"].values()), "node")]
    facts.append("stateful" if report["stateful"] else "no state")
    if report["static"] is not None:
        facts.append("static shapes" if report["static"] else "shapes known only at run time")
    terminal.heading(report["member"] or report["file"], ", ".join(facts))

    signatures = report["signatures"]
    main = {side: report[side] for side in ("inputs", "outputs")}
    if main not in signatures.values():
        terminal.heading("Main graph")
        terminal.table(_tensor_rows(main))
    for key, ports in signatures.items():
        terminal.heading(f"Signature {key}", "the main graph" if ports == main else "")
        terminal.table(_tensor_rows(ports))

    runners = report["runners"]
    shares = [f"{sum(ops.values()):,} {runner}" for runner, ops in runners.items()]
    terminal.heading("Operators", f"main graph: {', '.join(shares)}" if shares else "")
    terminal.table(
        [
            [op, f"{count:,}", _who_runs(op, count, runners)]
            for op, count in report["operators"].items()
        ],
        right=[1],
    )
    if optimizations := report["optimizations"]:
        terminal.heading("Optimizations")
        terminal.table(
            [[name, counted(len(nodes), "node")] for name, nodes in optimizations.items()]
        )
    if left := Counter((each["op"], each["reason"]) for each in report["left_by_engine"]):
        terminal.heading("Left by the engine")
        terminal.table([[op, counted(n, "node"), reason] for (op, reason), n in left.items()])
    if repairs := Counter((repair["op"], repair["remedy"]) for repair in report["repairs"]):
        terminal.heading("Repairs", "in a private copy")
        terminal.table([[op, counted(n, "node"), remedy] for (op, remedy), n in repairs.items()])
    if rows := _metadata_rows(report["metadata"], report["labels"]):
        terminal.heading("Metadata")
        terminal.table(rows)
    if set(map(supplier, report["missing_ops"])) == {"Flex"} and has_tensorflow():
        terminal.heading("Needs TensorFlow")
        terminal.lines(
            [f"It is installed, and run uses it for {', '.join(report['missing_ops'])}."]
        )
    elif report["problem"]:
        terminal.heading("Missing" if report["missing_ops"] else "Cannot run")
        terminal.table([[report["problem"]]])


def _tensor_rows(ports: Report) -> list[list[str]]:
    return [
        [role, tensor["name"], f"{tensor['dtype']} {tensor['shape']}", _scale_text(tensor)]
        for role, side in (("input", "inputs"), ("output", "outputs"))
        for tensor in ports[side]
    ]


def _scale_text(tensor: Report) -> str:
    quantization = tensor["quantization"]
    if quantization is None:
        return ""
    if quantization["axis"] is None:
        return f"scale {quantization['scale']:g}, zero point {quantization['zero_point']}"
    return f"{len(quantization['scale'])} scales along axis {quantization['axis']}"


def _who_runs(op: str, count: int, runners: dict[str, dict[str, int]]) -> str:
    shares = {runner: ops[op] for runner, ops in runners.items() if op in ops}
    return ", ".join(runner if n == count else f"{n:,} {runner}" for runner, n in shares.items())


def _metadata_rows(metadata: Report | None, labels: list[str]) -> list[list[str]]:
    if metadata is None:
        return []
    rows = [[key.capitalize(), metadata[key] or ""] for key in _TEXTS]
    for side in ("inputs", "outputs"):
        for position, tensor in enumerate(metadata[side]):
            facts = [
                f"{key} {','.join(f'{value:g}' for value in tensor[key])}"
                for key in ("mean", "std")
                if tensor[key]
            ]
            facts += [f"{tensor['sample_rate']} Hz"] if tensor["sample_rate"] else []
            facts += [counted(tensor["channels"], "channel")] if tensor["channels"] else []
            title = f"{side[:-1].capitalize()} {position}"
            for line in filter(None, (tensor["description"] or tensor["name"], ", ".join(facts))):
                rows.append([title, line])
                title = ""
    if labels:
        more = ", ..." if len(labels) > _LABELS_SHOWN else ""
        first = ", ".join(label.partition(",")[0] for label in labels[:_LABELS_SHOWN])
        rows.append(["Labels", f"{len(labels):,}: {first}{more}"])
    rows.append(["Files", ", ".join(metadata["files"])])
    return [row for row in rows if row[1]]
