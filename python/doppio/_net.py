"""Nets as data: loaded, built, saved and shown."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from inspect import Signature
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from doppio import _core, _drawing
from doppio._arguments import fit
from doppio._operators import doc_of, required_outputs, signature_of
from doppio._options import listed

if TYPE_CHECKING:
    from doppio._schemas import BuiltInOperators
else:
    BuiltInOperators = object

# One count for all nets, since an init net and the nets of an If share their blobs with another.
_blob_numbers = itertools.count(1)


def _from_core(value: object) -> Any:
    if isinstance(value, list):
        return list(map(_from_core, value))
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return Net._of(value) if isinstance(value, _core.Net) else value


def _to_core(value: object) -> object:
    if isinstance(value, list | tuple) and value and isinstance(value[0], Net):
        return list(map(_to_core, value))
    return value._core if isinstance(value, Net) else value


def _blobs(operators: Iterable[Operator]) -> Iterator[str]:
    for op in operators:
        yield from op.inputs + op.outputs
        for value in op.arguments.values():
            if isinstance(value, Net):
                yield from _blobs(value.operators)


class Operator:
    """One operator of a net. It cannot be changed."""

    def __init__(self, core: _core.Operator) -> None:
        self._core = core

    @property
    def type(self) -> str:
        return self._core.type

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self._core.inputs)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self._core.outputs)

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: _from_core(value) for name, value in self._core.arguments()}

    def __repr__(self) -> str:
        return (
            f"<doppio.Operator {self.type}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"
        )


class Net(BuiltInOperators):
    """Operators in order, joined by the names of blobs.

    Each type of operator is a method, which appends one and returns the names of its results:

        y = net.Relu(net.Add("a", "b"))
        values, indices = net.TopK(y, k=3)

    `str(net)` is its prototxt.
    """

    def __init__(
        self, name: str = "", operators: Iterable[Operator] = (), *, device: object = None
    ) -> None:
        self._core = _core.Net()
        self._core.name = name
        if device is not None:
            self._core.device = str(device)
        self._taken: set[str] | None = None  # Gathered when a name is first needed.
        self.extend(operators)

    @classmethod
    def _of(cls, core: _core.Net) -> Self:
        net = cls()
        net._become(core)
        return net

    def _become(self, core: _core.Net) -> None:
        self._core, self._taken = core, None

    @classmethod
    def load(cls, file: str | PathLike[str]) -> Self:
        """A Caffe2 net, text or binary. `doppio.load` also reads ONNX."""
        return cls._of(_core.load_net(file))

    @classmethod
    def parse(cls, data: str | bytes) -> Self:
        """What `load` reads, from memory."""
        return cls._of(_core.parse_net(data.encode() if isinstance(data, str) else data))

    def save(self, file: str | PathLike[str]) -> None:
        """Binary if the name ends in ".pb", else prototxt. It is written whole or not at all."""
        self._core.save(file)

    def copy(self) -> Self:
        return self._of(_core.Net(self._core))

    @property
    def name(self) -> str:
        return self._core.name

    @property
    def operators(self) -> tuple[Operator, ...]:
        return tuple(map(Operator, self._core.operators()))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The external inputs. A net may read other blobs of a workspace too."""
        return tuple(self._core.inputs)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The external outputs. Other blobs may be optimized away, unless there are none."""
        return tuple(self._core.outputs)

    def input(self, name: str) -> str:
        """Declares an external input, and returns its name."""
        self._core.inputs = list(dict.fromkeys([*self.inputs, name]))
        self._note([name])
        return name

    def output(self, *names: str) -> None:
        """Declares external outputs."""
        self._core.outputs = list(dict.fromkeys(self.outputs + names))

    def extend(self, operators: Iterable[Operator]) -> None:
        """Appends operators of another net."""
        for op in operators:
            self._core.append(op._core)
            self._note(_blobs([op]))

    def op(
        self,
        operator_type: str,
        /,
        *inputs: str,
        outputs: str | int | Sequence[str] | None = None,
        name: str = "",
        device: object = None,
        engine: str = "",
        **arguments: object,
    ) -> Any:
        """Appends an operator, as `net.TYPE(...)` does.

        `outputs` is a name, a list of names, or how many to make up; by default, as many as the
        operator requires. The result is a str for one name or one required output, else a tuple.
        An argument whose name is taken by Python or by this method ends in an underscore.
        """
        schema = _core.signature(operator_type)
        for blob in inputs:
            if not isinstance(blob, str):
                raise TypeError(
                    f"each input of {operator_type} is the name of a blob, not a "
                    f"{type(blob).__name__}; feed a value under a name, or make it with a fill"
                )
        is_one = isinstance(outputs, str) or (outputs is None and required_outputs(schema) == 1)
        if outputs is None or isinstance(outputs, int):
            count = required_outputs(schema) if outputs is None else outputs
            outputs = [self._new_name(operator_type, inputs) for _ in range(count)]

        core = _core.Operator(operator_type, inputs, listed(outputs))
        core.name, core.engine = name, engine
        if device is not None:
            core.device = str(device)
        kinds = {arg.name: arg.kinds for arg in schema.args}
        for given, value in arguments.items():
            key = given if given in kinds else given.removesuffix("_")
            try:
                if value is not None:
                    core.set_argument(key, *fit(_to_core(value), kinds.get(key, ())))
            except _core.Error as error:
                raise _core.Error(f"the argument `{key}` of {operator_type}: {error}") from None
        self.extend([Operator(core)])
        return core.outputs[0] if is_one else tuple(core.outputs)

    def _note(self, names: Iterable[str]) -> None:
        if self._taken is not None:
            self._taken.update(names)

    def _new_name(self, operator_type: str, inputs: Iterable[str]) -> str:
        if self._taken is None:
            self._taken = {*self.inputs, *_blobs(self.operators)}
        self._taken.update(inputs)
        while (name := f"{operator_type.lower()}_{next(_blob_numbers)}") in self._taken:
            pass
        return name

    def __getattr__(self, operator_type: str) -> Callable[..., Any]:
        if operator_type.startswith("_"):
            raise AttributeError(operator_type)
        try:
            _core.signature(operator_type)
        except _core.Error as error:
            raise _UnknownOperator(*error.args) from None
        return _Method(self, operator_type)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_core.operator_types()]

    def __copy__(self) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        return self.parse, (str(self),)

    def __str__(self) -> str:
        return self._core.prototxt()

    def __repr__(self) -> str:
        return f"<doppio.Net {self.name!r} of {len(self.operators)} operators>"

    def dot(self) -> str:
        """The net for Graphviz. `Runner.dot` adds shapes and fused groups."""
        return self._core.dot()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return _drawing.show(self._core)


class _UnknownOperator(_core.Error, AttributeError):
    pass


class _Method:
    # `net.Add`. Its documentation is made only for whoever asks, since that loads the CUDA module.

    def __init__(self, net: Net, operator_type: str) -> None:
        self._net = net
        self.__name__ = operator_type

    def __call__(self, *inputs: str, **keywords: Any) -> Any:
        return self._net.op(self.__name__, *inputs, **keywords)

    def __get__(self, *_: object) -> Self:
        """Makes help() take it for a method."""
        return self

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        return doc_of(self.__name__)

    @property
    def __signature__(self) -> Signature:
        return signature_of(self.__name__)


class Model(NamedTuple):
    """A net, and the init net that makes its weights."""

    net: Net
    init_net: Net

    @classmethod
    def _of(cls, net: _core.Net, init_net: _core.Net) -> Model:
        return cls(Net._of(net), Net._of(init_net))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self.net._repr_mimebundle_()


def load(source: str | PathLike[str] | bytes) -> Model:
    """An ONNX file or its bytes, or the file of a Caffe2 net, whose init net is then empty."""
    nets = _core.parse_onnx(source) if isinstance(source, bytes) else _core.load_model(source)
    return Model._of(*nets)


# What a net may be given as.
Source = Net | Model | str | PathLike[str] | bytes


def as_model(source: Source) -> Model:
    if isinstance(source, Net):
        return Model(source, Net())
    return source if isinstance(source, Model) else load(source)
