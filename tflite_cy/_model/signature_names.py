"""The values of `Model.signatures`. Apart from `Model`, since a dataclass is slow to define."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SignatureNames:
    """The names of a signature's `inputs` and `outputs`, in the graph's order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
