"""Writes the stubs of the compiled module and of the built-in operators into a package's folder."""

import sys
import textwrap
from inspect import Parameter, Signature
from pathlib import Path

from doppio import _core
from doppio._operators import Code, doc_of, signature_of
from nanobind.stubgen import StubGen

HEADER = '''\
"""The built-in operators as methods of Net. The build writes this from their schemas."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, overload

from numpy.typing import DTypeLike, NDArray

from doppio._core import Tensor
from doppio._net import Net

class BuiltInOperators:
'''


def overload(operator_type: str, signature: Signature, outputs: Parameter, result: object) -> str:
    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY)]
    parameters += [outputs if p.name == "outputs" else p for p in signature.parameters.values()]
    return f"@overload\ndef {operator_type}{Signature(parameters, return_annotation=result)}:\n"


def method(operator_type: str) -> str:
    """The type of the result depends on `outputs`."""
    signature = signature_of(operator_type)
    outputs = signature.parameters["outputs"]
    named = outputs.replace(default=Parameter.empty)
    forms = [
        (outputs.replace(annotation=Code("None")), signature.return_annotation),
        (named.replace(annotation=Code("str")), Code("str")),
        (
            named.replace(annotation=Code("int | list[str] | tuple[str, ...]")),
            Code("tuple[str, ...]"),
        ),
    ]
    doc = doc_of(operator_type).replace("\\", "\\\\").replace('"""', r"\"\"\"")
    body = textwrap.indent(f'"""{doc}"""\n', "    ")
    text = "".join(overload(operator_type, signature, *form) + body for form in forms)
    return textwrap.indent(text, "    ")


def module_stub() -> str:
    _core.Error.__module__ = _core.__name__  # Or the stub would import it from the package.
    generator = StubGen(_core, include_private=True)
    generator.put(_core)
    # Inside Tensor, `numpy` is a method.
    text: str = generator.get().replace("import numpy.typing", "from numpy.typing import NDArray")
    return '# mypy: disable-error-code="type-arg"\n' + text.replace("numpy.typing.ND", "ND")


def main(package: Path) -> None:
    (package / "_core.pyi").write_text(module_stub())
    methods = "\n".join(map(method, _core.operator_types()))
    (package / "_schemas.pyi").write_text(HEADER + methods)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
