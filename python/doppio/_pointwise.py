"""Custom operators, traced from functions that are written with NumPy."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral, Real
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from doppio import _core
from doppio._operators import COMMON

Function = TypeVar("Function", bound=Callable[..., Any])
Axes: TypeAlias = "int | Expr | tuple[int, ...] | None"

# By the names of NumPy and SciPy, which formulas share.
_FUNCTIONS = frozenset(
    {
        *(
            "absolute",
            "arccos",
            "arcsin",
            "arctan",
            "cbrt",
            "ceil",
            "cos",
            "cosh",
            "erf",
            "exp",
            "expit",
        ),
        *(
            "expm1",
            "floor",
            "invert",
            "isnan",
            "log",
            "log1p",
            "maximum",
            "minimum",
            "ndtr",
            "negative",
        ),
        *("power", "rint", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "where"),
    }
)
_SYMBOLS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//"},
    **{"remainder": "%", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "equal": "=="},
    **{"not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
}


class Expr(NDArrayOperatorsMixin):
    """Stands for an input's elements, or for a value made from them, while a function is traced."""

    def __init__(self, text: str, operands: Iterable[object] = (), reduces: bool = False) -> None:
        self._text = text  # In a formula's notation, with {} for each operand.
        self._operands = tuple(map(_wrap, operands))
        self._reduces = reduces

    @property
    def dtype(self) -> object:
        """Good only for `astype`, since one trace serves every dtype."""
        return _DTypeOf(self)

    def astype(self, dtype: object) -> Expr:
        if isinstance(dtype, _DTypeOf):
            return Expr("cast({}, {})", (self, dtype.value))
        return Expr(f"cast({{}}, {_core.Tensor(0).astype(dtype).dtype})", [self])

    def erf(self) -> Expr:
        """NumPy has none. SciPy's `erf`, `ndtr` and `expit` work too."""
        return Expr("erf({})", [self])

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        return self._reduced("sum", axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        return self._reduced("mean", axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        return self._reduced("max", axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        return self._reduced("min", axis, keepdims)

    def var(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        centered = self - self.mean(axis, keepdims=True)
        return Expr("{0} * {0}", [centered]).mean(axis, keepdims=keepdims)

    def std(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        return Expr("sqrt({})", [self.var(axis, keepdims=keepdims)])

    def _reduced(self, function: str, axis: Axes, keepdims: bool) -> Expr:
        if axis is None:
            whole = Expr(function + "({})", [self], reduces=True)
            return whole if keepdims else Expr("reshape({}, [])", [whole])
        axes = axis if isinstance(axis, tuple) else (axis,)
        places = f"[{', '.join('{}' for _ in axes)}]"
        kept = Expr(f"{function}({{}}, {places})", [self, *axes], reduces=True)
        return kept if keepdims else Expr(f"squeeze({{}}, {places})", [kept, *axes])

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
    if isinstance(value, Integral | np.bool_) and abs(int(value)) < 2**63:
        return Expr(str(int(value)) if int(value) >= 0 else f"({int(value)})")
    if isinstance(value, Real):
        return Expr(f"({float(value)!r})")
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


def _power(base: Any, exponent: Any) -> Expr:
    # A formula multiplies out a small whole power.
    is_small = isinstance(exponent, Real) and exponent in (2, 3, 4)
    return Expr("{} ** {}", (base, int(exponent) if is_small else exponent))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bounds in ((np.maximum, (a_min, min)), (np.minimum, (a_max, max))):
        for bound in bounds:
            a = a if bound is None else limit(a, bound)
    return a


def _truth(value: object) -> Expr:
    return _wrap(value).astype("bool")


_COMPOSED: dict[str, Callable[..., Any]] = {
    **{name: getattr(Expr, name) for name in ("sum", "mean", "max", "min", "var", "std")},
    "amax": Expr.max,
    "amin": Expr.min,
    "clip": _clip,
    "power": _power,
    "positive": lambda x: x,
    "fabs": np.absolute,
    "round": lambda x: np.rint(x),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logical_xor": lambda x, y: _truth(x) ^ _truth(y),
    "logical_not": lambda x: ~_truth(x),
    "zeros_like": lambda x: Expr("broadcastto(cast(0, {0}), {0}.shape)", [x]),
    "ones_like": lambda x: Expr("broadcastto(cast(1, {0}), {0}.shape)", [x]),
}


def _call(name: str, *operands: object, **keywords: object) -> Any:
    if name in _COMPOSED:
        return _COMPOSED[name](*operands, **keywords)
    if name in _SYMBOLS:
        return Expr(f"{{}} {_SYMBOLS[name]} {{}}", operands)
    if name not in _FUNCTIONS:
        known = ", ".join(sorted({*_FUNCTIONS, *_SYMBOLS, *_COMPOSED}))
        raise _core.Error(f"{name} cannot be traced; these can: {known}")
    return Expr(f"{name}({', '.join('{}' for _ in operands)})", operands)


def _formula(results: list[Expr], inputs: list[str], outputs: list[str], prefix: str) -> list[str]:
    values = list(_in_order(results, lambda value: value._operands))
    names = {id(value): value._text for value in values if not value._operands}
    lines: list[str] = []
    for value in filter(lambda value: value._operands, values):
        names[id(value)] = f"{prefix}{len(lines)}"
        text = value._text.format(*(names[id(operand)] for operand in value._operands))
        lines.append(f"{names[id(value)]} = {text}")
    # With no reduction, each output has the shape that all inputs broadcast to.
    shape = f"broadcastshapes({', '.join(name + '.shape' for name in inputs)})"
    form = "{}" if any(value._reduces for value in values) else f"broadcastto({{}}, {shape})"
    return lines + [
        f"{y} = {form.format(names[id(v)])}" for y, v in zip(outputs, results, strict=True)
    ]


def _argument(parameter: inspect.Parameter) -> str:
    default = None if parameter.default is parameter.empty else parameter.default
    if parameter.name in COMMON or not isinstance(default, Real | None):
        raise _core.Error(
            f"the argument `{parameter.name}` must be a number, and not one of {', '.join(COMMON)}"
        )
    is_integer = parameter.annotation in (int, bool, "int", "bool") or (
        isinstance(default, Integral) and parameter.annotation not in (float, "float")
    )
    if default is None:
        return f'arg {{ name: "{parameter.name}" }}'
    value = f"i: {int(parameter.default)}" if is_integer else f"f: {float(default)!r}"
    return f'arg {{ name: "{parameter.name}" {value} }}'


def _field(name: str, text: str) -> str:
    escaped = "".join(f"\\{byte:03o}" for byte in text.encode())
    return f'{name}: "{escaped}"'


def _unused(prefix: str, names: list[str]) -> str:
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    return prefix


def pointwise(function: Function) -> Function:
    """Makes a function the operator of its name, which fuses, runs on a GPU and has a gradient.

        @doppio.pointwise
        def SmoothAbs(x, *, epsilon=0.01):
            return np.sqrt(x * x + epsilon)

    Its positional parameters are the inputs, which broadcast, and its keyword-only ones are the
    arguments. It returns a value or a tuple of them, and may reduce. It is called once, here, and
    is returned as it is. A later function of the same name replaces it in the nets that are loaded
    from then on. A net that calls it is saved with it, as a formula.
    """
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise _core.Error(f"{function.__name__} must name each parameter, with no * or ** lists")
    names = [p.name if p.name.isascii() else f"input_{i}" for i, p in enumerate(parameters)]
    inputs = [name for name, p in zip(names, parameters, strict=True) if p.kind != p.KEYWORD_ONLY]
    arguments = [p for p in parameters if p.kind == p.KEYWORD_ONLY]
    fields = [_field("name", function.__name__), _field("doc", inspect.getdoc(function) or "")]
    fields += map(_argument, arguments)

    returned = function(*map(Expr, inputs), **{p.name: Expr(p.name) for p in arguments})
    results = list(map(_wrap, returned if isinstance(returned, tuple | list) else [returned]))
    outputs = [_unused(f"Y{i}" if len(results) > 1 else "Y", names) for i in range(len(results))]
    lines = _formula(results, inputs, outputs, _unused("t", names))
    for name, texts in (("input", inputs), ("output", outputs), ("formula", lines)):
        fields += (_field(name, text) for text in texts)
    _core.register_functions(f"function {{ {' '.join(fields)} }}", function.__name__)
    return function
