"""The signature of an operator's method, made from its schema. Stubs and help() both show it."""

import keyword
from dataclasses import dataclass
from inspect import Parameter, Signature

from doppio import _core
from doppio._core import Kind

# What every such method takes, besides the operator's inputs and arguments.
COMMON = {
    "outputs": "str | int | Sequence[str] | None",
    "name": "str",
    "device": "object",
    "engine": "str",
}

_TYPES = {
    Kind.EMPTY_LIST: "Sequence[object]",
    Kind.INT: "int",
    Kind.FLOAT: "float",
    Kind.STRING: "str | bytes | PathLike[str]",
    Kind.INTS: "Sequence[int] | NDArray[Any] | Tensor",
    Kind.FLOATS: "Sequence[float] | NDArray[Any] | Tensor",
    Kind.STRINGS: "Sequence[str]",
    Kind.TENSOR: "object",
    Kind.TENSORS: "Sequence[object]",
    Kind.NET: "Net",
    Kind.NETS: "Sequence[Net]",
}


@dataclass
class Code:
    """Stands in a signature as it is, without quotes."""

    text: str

    def __repr__(self) -> str:
        return self.text


def doc_of(operator_type: str) -> str:
    _heading, _, rest = _core.describe(operator_type).partition("\n\n")
    return rest


def required_outputs(schema: _core.Signature) -> int:
    return sum(not port.is_optional for port in schema.outputs)


def _input(port: _core.Port, taken: set[str]) -> Parameter:
    name = port.name if port.name.isidentifier() else "input"
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    kind = Parameter.VAR_POSITIONAL if port.is_list else Parameter.POSITIONAL_ONLY
    default = Code("...") if port.is_optional else Parameter.empty
    return Parameter(name, kind, default=default, annotation=Code("str"))


def _argument(arg: _core.Arg) -> Parameter:
    types = " | ".join(_TYPES[kind] for kind in arg.kinds).split(" | ")
    if {Kind.INT, Kind.STRING} <= set(arg.kinds):
        types.append("DTypeLike")
    default = arg.default.decode() if isinstance(arg.default, bytes) else arg.default
    if arg.required:
        default = Parameter.empty
    elif isinstance(default, float):
        default = Code(f"{default:.7g}" if abs(default) < 1e38 else "...")
    elif not isinstance(default, int | str):
        default = Code("...")
    annotation = Code(" | ".join(dict.fromkeys(types)))
    name = arg.name + "_" * (keyword.iskeyword(arg.name) or arg.name in COMMON)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def signature_of(operator_type: str) -> Signature:
    schema = _core.signature(operator_type)
    keywords = [_argument(arg) for arg in schema.args if arg.name.isidentifier()]
    keywords += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=Code("..."), annotation=Code(text))
        for name, text in COMMON.items()
    ]
    taken = {"self", *(parameter.name for parameter in keywords)}
    inputs = [_input(port, taken) for port in schema.inputs]
    result = Code("str" if required_outputs(schema) == 1 else "tuple[str, ...]")
    return Signature(inputs + keywords, return_annotation=result)
