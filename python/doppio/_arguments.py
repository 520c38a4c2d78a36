"""Python's values as the arguments of an operator, in the kinds that its schema takes."""

import os
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from doppio import _core
from doppio._arrays import dtype_name
from doppio._core import Kind


def _encoded(text: str | bytes) -> bytes:
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def _is_dtype(value: object) -> bool:
    return isinstance(value, type | np.dtype) or type(value).__name__ == "dtype"


def _fit_numbers(value: Any, kinds: Sequence[Kind]) -> tuple[Kind, object]:
    array = _core.Tensor(value).numpy()
    if array.dtype.kind != "f" and (Kind.INTS in kinds or Kind.FLOATS not in kinds):
        return Kind.INTS, array.astype(np.int64, copy=False)
    return Kind.FLOATS, array.astype(np.float32, copy=False)


def fit(value: Any, kinds: Sequence[Kind]) -> tuple[Kind, object]:
    """A value of a kind that the schema lacks keeps its own, for the net's check to report."""
    if Kind.TENSOR in kinds and not (Kind.TENSORS in kinds and isinstance(value, list)):
        return Kind.TENSOR, value
    if Kind.TENSORS in kinds:
        return Kind.TENSORS, value
    if isinstance(value, _core.Net):
        return Kind.NET, value
    if isinstance(value, str | bytes):
        return Kind.STRING, _encoded(value)
    if isinstance(value, os.PathLike):
        return Kind.STRING, os.fsencode(value)
    if _is_dtype(value):
        return Kind.STRING, _encoded(dtype_name(value))
    if isinstance(value, Integral | np.bool_) and (Kind.INT in kinds or Kind.FLOAT not in kinds):
        if not -(2**63) <= int(value) < 2**63:
            raise _core.Error(f"{value} does not fit 64 bits")
        return Kind.INT, int(value)
    if isinstance(value, Real | np.bool_):
        return Kind.FLOAT, float(value)
    if isinstance(value, list | tuple):
        if not value:
            return Kind.EMPTY_LIST, value
        if all(isinstance(item, str | bytes) for item in value):
            return Kind.STRINGS, list(map(_encoded, value))
        if all(isinstance(item, _core.Net) for item in value):
            return Kind.NETS, value
    return _fit_numbers(value, kinds)
