"""Plans: nets, and a tree of steps that says how often each runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict, Unpack

from doppio import _core
from doppio._core import Tensor
from doppio._net import Model, Net
from doppio._options import Options, listed, to_core
from doppio._workspace import Workspace


class _StepFields(TypedDict, total=False):
    num_iter: int
    should_stop_blob: str
    criteria_network: Net
    only_once: bool
    concurrent_substeps: bool
    num_concurrent_instances: int
    create_workspace: bool
    run_every_ms: int


class Step:
    """An iteration runs the nets and steps in order. The keywords are a PlanDef step's fields."""

    def __init__(self, *parts: Net | Step, name: str = "", **fields: Unpack[_StepFields]) -> None:
        if unknown := fields.keys() - _StepFields.__optional_keys__:
            known = ", ".join(_StepFields.__annotations__)
            raise TypeError(f"a Step has no field {min(unknown)!r}; it has {known}")
        if not all(isinstance(part, Net | Step) for part in parts):
            raise TypeError("each part of a Step or a Plan is a Net or a Step")
        self._parts, self._name, self._fields = parts, name, fields

    def _substeps(self, name_of: Callable[[Net], str]) -> list[_core.Step]:
        steps = (p if isinstance(p, Step) else Step(p, name=p.name) for p in self._parts)
        return [step._to_core(name_of) for step in steps]

    def _to_core(self, name_of: Callable[[Net], str]) -> _core.Step:
        nets = [part for part in self._parts if isinstance(part, Net)]
        forks = self._fields.keys() & {"concurrent_substeps", "num_concurrent_instances"}
        if len(nets) == len(self._parts) and not forks:
            step = _core.Step(self._name, [], list(map(name_of, nets)))
        else:
            step = _core.Step(self._name, self._substeps(name_of), [])
        for field, value in self._fields.items():
            setattr(step, field, name_of(value) if isinstance(value, Net) else value)
        return step


class Progress(NamedTuple):
    steps: list[tuple[str, int, int | None]]
    """From the outermost: a step's name, its finished iterations, and their total if known."""
    iterations_per_second: float
    seconds_left: float | None
    blobs: dict[str, Tensor]
    """Those that are watched, on the host."""


class PlanResult(NamedTuple):
    resumed_from: Path | None
    checkpoint: Path | None
    """The last one that the run wrote."""


class Plan:
    """Steps that run in order, with a copy of each of their nets. It cannot be changed."""

    def __init__(self, *parts: Net | Step, name: str = "") -> None:
        copies: dict[Net, _core.Net] = {}

        def name_of(net: Net) -> str:
            if net not in copies:
                copy = _core.Net(net._core)
                while not copy.name or any(copy.name == other.name for other in copies.values()):
                    copy.name = f"{copy.name or 'net'}_{len(copies)}"
                copies[net] = copy
            return copies[net].name

        steps = Step(*parts)._substeps(name_of)
        self._core = _core.Plan(name, list(copies.values()), steps)

    @classmethod
    def _of(cls, core: _core.Plan) -> Self:
        plan = cls()
        plan._core = core
        return plan

    @classmethod
    def load(cls, file: str | PathLike[str]) -> Self:
        """Caffe2's PlanDef, text or binary."""
        return cls._of(_core.Plan.load(file))

    def save(self, file: str | PathLike[str]) -> None:
        """Binary if the name ends in ".pb", else prototxt. It is written whole or not at all."""
        self._core.save(file)

    def run(
        self,
        workspace: Workspace,
        *,
        resume: bool | str | PathLike[str] = False,
        overwrite: bool = False,
        progress: Callable[[Progress], object] | None = None,
        watch: str | Iterable[str] = (),
        **options: Unpack[Options],
    ) -> PlanResult:
        """Checks the plan and runs it; with `resume`, from its newest checkpoint or the one named.

        Without `overwrite`, a run is refused that would replace the checkpoints of another.

        `progress` is called five times a second, with the blobs that `watch` names. Ctrl-C, or an
        exception from `progress`, ends the iteration, writes the checkpoint, and is then raised.
        A second one stops the plan at once.
        """

        def report(*fields: Any) -> object:
            return progress and progress(Progress(*fields))

        file = None if isinstance(resume, bool) else resume
        paths = self._core.run(
            workspace._core,
            to_core(options),
            progress and report,
            listed(watch),
            bool(resume),
            file,
            overwrite,
        )
        return PlanResult(*paths)

    def explain(self, workspace: Workspace, **options: Unpack[Options]) -> str:
        """The tree of steps, and how each net is compiled."""
        return self._core.explain(workspace._core, to_core(options))


def save_rows(columns: Sequence[object], file: str | PathLike[str]) -> None:
    """Writes a minidb for TensorProtosDBInput, whose record i holds row i of each array."""
    _core.save_rows(list(map(Tensor, columns)), file)


def export(
    net: Net, workspace: Workspace, *, inputs: str | Iterable[str], outputs: str | Iterable[str]
) -> Model:
    """The part of a net between inputs and outputs, set for inference, with its weights."""
    return Model._of(
        *_core.export_model(net._core, workspace._core, listed(inputs), listed(outputs))
    )
