"""Lists the public names, signatures and command-line flags, one fact a line.

python tests/released/public_api.py > tests/released/public_api.txt
"""

import argparse
import dataclasses
import enum
import importlib
import inspect
import re
from pathlib import Path
from unittest import mock

import tflite_cy as tfl
from tflite_cy import cli

MODULES = ["", ".api", ".cli", ".compat", ".eager", ".errors", ".pool", ".samples", ".tuning"]
MODULES += [".inspection", ".tables", ".tasks", ".video"]
PROTOCOLS = re.compile(
    r"__(init|call|enter|exit|len|getitem|iter|contains|array|dlpack|dlpack_device)__"
)


def parameters(name, function):
    try:
        listed = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return
    listed = [each for each in listed if each.name != "self"]
    required = []
    for position, each in enumerate(listed):
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name}(#{position}{default})"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name}({each.name}{default})"
        if not default:
            required.append(each.name if each.kind is each.KEYWORD_ONLY else f"#{position}")
    yield f"{name} requires {required}"


def members(name, cls):
    if issubclass(cls, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:-2])
        return
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{each.name} = {each.value}" for each in cls)
        return
    if dataclasses.is_dataclass(cls):
        yield f"{name} is a dataclass"
    if hasattr(cls, "_fields"):
        yield f"{name} unpacks as {list(cls._fields)}"
        return
    for member in dir(cls):
        is_public = not member.startswith("_") or PROTOCOLS.fullmatch(member)
        if is_public and not hasattr(tuple if issubclass(cls, tuple) else None, member):
            yield f"{name}.{member}"
            if not inspect.ismethoddescriptor(getattr(cls, member)) or member[0] != "_":
                yield from parameters(f"{name}.{member}", getattr(cls, member))
    # A compiled class shows no signature, and the others are made by the package alone.
    if inspect.isfunction(cls.__init__) and name in exported() and cls is not tfl.Node:
        yield from parameters(name, cls.__init__)


def exported():
    found = {}
    for suffix in MODULES:
        module = importlib.import_module(f"tflite_cy{suffix}")
        own = [name for name in tfl.__all__ if getattr(module, name, None) is getattr(tfl, name)]
        for name in getattr(module, "__all__", own):
            found[f"{module.__name__}.{name}"] = getattr(module, name)
    return found


def returned_classes():
    """Classes that have no public name, but whose instances public calls give."""
    from support import model_builder as mb

    described = mb.support_metadata(outputs=[mb.tensor_metadata(files={"labels.txt": 2})])
    builder = mb.ModelBuilder()
    builder.metadata("TFLITE_METADATA", described)
    metadata = tfl.Model(builder.build()).metadata
    net = tfl.Interpreter(tfl.samples.digits_model())
    return {
        "Interpreter.inputs": type(net.inputs),
        "Model.signatures[]": type(net.model.signatures["serving_default"]),
        "Model.metadata": type(metadata),
        "Model.metadata.outputs[]": type(metadata.outputs[0]),
        "Model.metadata.outputs[].files[]": type(metadata.outputs[0].files[0]),
    }


def flags(name, parser):
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command, child in action.choices.items():
                yield from flags(f"{name} {command}", child)
        else:
            takes = {None: "a value", 0: "nothing"}.get(action.nargs, action.nargs)
            need = "required" if action.required and takes != "*" else f"default {action.default}"
            for flag in action.option_strings or [action.metavar]:
                yield f"{name} {flag} takes {takes}, {need}"


def command_line_parser():
    with mock.patch.object(
        argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit
    ) as parse:
        cli.main([])
    return parse.call_args.args[0]


def cython_declarations():
    """Clients compile in the order of each type's members, so each line has its position."""
    source = Path(tfl.__file__).with_name("api.pxd").read_text()
    for head, body in re.findall(r"^cdef (.*):\n((?:(?: .*)?\n)*)", source, re.MULTILINE):
        lines = [line for line in re.sub("#.*", "", body).splitlines() if line.strip()]
        yield from (f"api.pxd {head} #{at}: {line.strip()}" for at, line in enumerate(lines))
        if head.startswith("struct"):
            yield f"api.pxd {head} has {len(lines)} members"


def listing():
    lines = ["tflite_cy.__version__"] if tfl.__version__ else []
    seen = set()
    for name, value in (exported() | returned_classes()).items():
        lines.append(name)
        if value not in seen:
            seen.add(value)
            lines += members(name, value) if isinstance(value, type) else parameters(name, value)
    return [*lines, *flags("tflite-cy", command_line_parser()), *cython_declarations()]


if __name__ == "__main__":
    print("\n".join(listing()))
