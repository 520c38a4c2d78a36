"""Custom operators, traced from functions that are written with NumPy."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from doppio import _core
from doppio._operators import COMMON

Function = TypeVar("Function", bound=Callable[..., Any])

_PRIMITIVES = frozenset(_core.traced_functions())
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_NUMBERS = {"integer", "real", "argument"}


class Expr(NDArrayOperatorsMixin):
    """Stands for an input's elements, or for a value made from them, while a function is traced."""

    def __init__(
        self, function: str, operands: Iterable[Expr] = (), constant: int | float | str = 0
    ) -> None:
        self._function, self._operands, self._constant = function, tuple(operands), constant
        # As in NumPy, what is made of plain numbers takes the dtype of the array that it meets.
        self._is_weak: bool = function in _NUMBERS or (
            (function == "where" or (function in _PRIMITIVES and function not in _COMPARISONS))
            and all(operand._is_weak for operand in self._values())
        )

    def _values(self) -> tuple[Expr, ...]:
        return self._operands[1:] if self._function == "where" else self._operands

    @property
    def dtype(self) -> object:
        """Good only for `astype`, since one trace serves every dtype."""
        return _DTypeOf(self)

    def astype(self, dtype: object) -> Expr:
        if isinstance(dtype, _DTypeOf):
            return Expr("cast_like", (self, dtype.value))
        return Expr("cast", [self], _core.Tensor(0).astype(dtype).dtype)

    def erf(self) -> Expr:
        """NumPy has none. SciPy's `erf`, `ndtr` and `expit` work too."""
        return _apply("erf", self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords:
            raise _core.Error(f"{ufunc.__name__} can be traced only as a call with no keywords")
        return _call(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, _: object, operands: Any, keywords: Any) -> Any:
        return _call(function.__name__, *operands, **keywords)

    def __bool__(self) -> NoReturn:
        raise _core.Error(
            "a traced value is not known until the net runs; use np.where in place of `if`, "
            "np.maximum in place of max, and & or | in place of `and` or `or`"
        )

    def __float__(self) -> NoReturn:
        raise _core.Error(
            "a traced value is not a Python number; use NumPy's functions, not math's"
        )


# `x += y` gives x a new value, as it would a number.
for _operation in ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor"):
    setattr(Expr, f"__i{_operation}__", getattr(Expr, f"__{_operation}__"))


class _DTypeOf:
    def __init__(self, value: Expr) -> None:
        self.value = value

    def __eq__(self, other: object) -> NoReturn:
        raise _core.Error("a function is traced once for all dtypes, and cannot tell them apart")


def _wrap(value: object) -> Expr:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Expr):
        return value
    if isinstance(value, Integral | np.bool_) and -(2**63) <= int(value) < 2**63:
        return Expr("integer", (), int(value))
    if isinstance(value, Real):
        return Expr("real", (), float(value))
    raise _core.Error(f"a {type(value).__name__} cannot be traced; use a number, or another input")


def _in_order(results: Iterable[Expr], below: Callable[[Expr], Iterable[Expr]]) -> Iterator[Expr]:
    """Each value once, after its operands. A long chain would be too deep for recursion."""
    seen = set()
    stack = [(result, False) for result in results]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            stack += [(value, True), *((operand, False) for operand in below(value))]


def _typed_like(weak: Expr, model: Expr) -> Expr:
    if weak._function in _NUMBERS:
        return weak
    typed: dict[int, Expr] = {}
    for value in _in_order([weak], Expr._values):
        if value._function in _NUMBERS:
            typed[id(value)] = Expr("number_like", (value, model))
        else:
            condition = value._operands[: value._function == "where"]
            values = (typed[id(operand)] for operand in value._values())
            typed[id(value)] = Expr(value._function, (*condition, *values))
    return typed[id(weak)]


def _unified(*operands: object) -> list[Expr]:
    values = list(map(_wrap, operands))
    model = next((value for value in values if not value._is_weak), None)
    return [_typed_like(v, model) if v._is_weak and model is not None else v for v in values]


def _apply(function: str, *operands: object) -> Expr:
    return Expr(function, _unified(*operands))


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Real) and exponent in (2, 3, 4):
        square = base * base
        return square if exponent == 2 else square * (base if exponent == 3 else square)
    return _apply("power", base, exponent)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bounds in ((np.maximum, (a_min, min)), (np.minimum, (a_max, max))):
        for bound in bounds:
            a = a if bound is None else limit(a, bound)
    return a


def _truth(value: object) -> Expr:
    return _wrap(value).astype("bool")


_COMPOSED: dict[str, Callable[..., Any]] = {
    "where": lambda condition, x, y: Expr("where", (_wrap(condition), *_unified(x, y))),
    "clip": _clip,
    "power": _power,
    "positive": lambda x: x,
    "fabs": np.absolute,
    "round": lambda x: np.rint(x),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: np.where(x != x, x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "isnan": lambda x: x != x,
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logical_xor": lambda x, y: _truth(x) ^ _truth(y),
    "logical_not": lambda x: ~_truth(x),
    "zeros_like": lambda x: _wrap(0).astype(x.dtype),
    "ones_like": lambda x: _wrap(1).astype(x.dtype),
}


def _call(name: str, *operands: object, **keywords: object) -> Any:
    if name in _COMPOSED:
        return _COMPOSED[name](*operands, **keywords)
    if name not in _PRIMITIVES:
        known = ", ".join(sorted({*_PRIMITIVES, *_COMPOSED}))
        raise _core.Error(f"{name} cannot be traced; these can: {known}")
    return _apply(name, *operands)


def _argument(parameter: inspect.Parameter) -> tuple[str, int | float | None, bool]:
    default = None if parameter.default is parameter.empty else parameter.default
    if parameter.name in COMMON or not isinstance(default, Real | None):
        raise _core.Error(
            f"the argument `{parameter.name}` must be a number, and not one of {', '.join(COMMON)}"
        )
    is_integer = parameter.annotation in (int, bool, "int", "bool") or (
        isinstance(default, Integral) and parameter.annotation not in (float, "float")
    )
    convert: Callable[[Any], int | float] = int if is_integer else float
    return parameter.name, None if default is None else convert(default), is_integer


def pointwise(function: Function) -> Function:
    """Makes a function the operator of its name, which fuses, runs on a GPU and has a gradient.

        @doppio.pointwise
        def SmoothAbs(x, *, epsilon=0.01):
            return np.sqrt(x * x + epsilon)

    Its positional parameters are the inputs, which broadcast, and its keyword-only ones are the
    arguments. It returns a value or a tuple of them. It is called once, here, and is returned as it
    is. A later function of the same name replaces it in the nets that are loaded from then on.
    """
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise _core.Error(f"{function.__name__} must name each parameter, with no * or ** lists")
    inputs = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY]
    arguments = [_argument(p) for p in parameters if p.kind == p.KEYWORD_ONLY]

    returned = function(
        *(Expr("input", (), index) for index in range(len(inputs))),
        **{name: Expr("argument", (), name) for name, *_ in arguments},
    )
    results = list(map(_wrap, returned if isinstance(returned, tuple | list) else [returned]))

    values = list(_in_order(results, lambda value: value._operands))
    places = {id(value): place for place, value in enumerate(values)}
    steps = [(v._function, [places[id(o)] for o in v._operands], v._constant) for v in values]
    _core.define_pointwise(
        function.__name__,
        inspect.getdoc(function) or "",
        inputs,
        arguments,
        steps,
        [places[id(result)] for result in results],
    )
    return function
