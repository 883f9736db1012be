"""`tflite-cy inspect`."""

from argparse import Namespace
from collections import Counter
from typing import Any

from tflite_cy.inspection import inspect_model

from ._loading import has_tensorflow
from ._terminal import Terminal, counted, size_text

Report = dict[str, Any]
_TEXTS = ("name", "description", "version", "author", "license")
_LABELS_SHOWN = 5


def execute(arguments: Namespace, terminal: Terminal) -> bool:
    report = inspect_model(
        arguments.model,
        member=arguments.member,
        library=arguments.library,
        optimize=arguments.optimize,
    )
    for note in report["notes"]:
        terminal.note(note)
    if arguments.json:
        terminal.json(report)
    else:
        _show_members(report, terminal)
        if "inputs" in report:  # A bundle of several models is only listed.
            _show(report, terminal)
    return True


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
    missing = report["missing_ops"]
    if missing and all(op.startswith("Flex") for op in missing) and has_tensorflow():
        terminal.heading("Needs TensorFlow")
        terminal.lines([f"It is installed, and run uses it for {', '.join(missing)}."])
    elif report["problem"]:
        terminal.heading("Missing" if missing else "Cannot run")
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
