"""Writes nets as text."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass

ArgumentValue = int | float | str | tuple[int, ...]
ITEM_BYTES = {"bool": 1, "quint8": 1, "float16": 2, "float32": 4, "int32": 4}
# Of every quantized input.
SCALE, ZERO_POINT = 1 / 128, 128


def argument(name: str, value: ArgumentValue) -> str:
    kind = {int: "i", float: "f", str: "s", tuple: "ints"}[type(value)]
    return f'arg {{ name: "{name}" {kind}: {json.dumps(value)} }}'


def op(kind: str, inputs: str, outputs: str, **arguments: ArgumentValue) -> str:
    """`inputs` and `outputs` are names with spaces between them."""
    fields = [f'type: "{kind}"', f"input: {json.dumps(inputs.split())}"]
    fields.append(f"output: {json.dumps(outputs.split())}")
    fields += (argument(name, value) for name, value in arguments.items())
    return f"op {{ {' '.join(fields)} }}\n"


def net(operators: Iterable[str], outputs: Iterable[str] = ("y",)) -> str:
    return "".join(operators) + f"external_output: {json.dumps(list(outputs))}\n"


@dataclass(frozen=True)
class Input:
    """Random values; floats lie in [low, 1]."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -1.0

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]

    def fill(self, name: str) -> str:
        if self.dtype in ("bool", "int32"):
            highest = 1 if self.dtype == "bool" else 2**30
            drawn = op("UniformIntFill", "", name, shape=self.shape, min=0, max=highest)
        else:
            drawn = op("UniformFill", "", name, shape=self.shape, min=self.low, max=1.0)
        if self.dtype == "quint8":
            return drawn + op("Quantize", name, name, Y_scale=SCALE, Y_zero_point=ZERO_POINT)
        return drawn + op("Cast", name, name, to=self.dtype)


def init_net(inputs: dict[str, Input]) -> str:
    return "".join(spec.fill(name) for name, spec in inputs.items())
