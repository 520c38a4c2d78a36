from typing import NamedTuple, Unpack

from doppio import _core
from doppio._net import Net
from doppio._options import Options, to_core
from doppio._workspace import Workspace


class StepTime(NamedTuple):
    """One step of a profiled run: a fused group, a kernel or a copy."""

    name: str
    operators: list[int]
    device: str
    microseconds: float
    bytes: int


class Runner:
    """A checked net, which runs on workspaces. It is compiled once for each set of input shapes.

    With `keep_all`, a run keeps every blob. One thread at a time may use a Runner or a workspace.
    """

    def __init__(self, net: Net, *, keep_all: bool = False, **options: Unpack[Options]) -> None:
        if not isinstance(net, Net):
            raise TypeError(f"a Runner takes a Net, not a {type(net).__name__}; see doppio.load")
        core_options = to_core(options)
        core_options.keep_all = keep_all
        self._core = _core.Runner(net._core, core_options)

    def run(self, workspace: Workspace) -> None:
        """Afterwards the workspace holds the outputs, and whatever it held and the net wrote."""
        self._core.run(workspace._core)

    def check(self, workspace: Workspace) -> bool:
        """Checks and compiles without running. False if some of the net depends on data."""
        return self._core.prepare(workspace._core)

    def explain(self, workspace: Workspace) -> str:
        """The steps, what was removed, why neighbours did not fuse, and the arenas."""
        return self._core.explain(workspace._core)

    def dot(self, workspace: Workspace) -> str:
        """The net for Graphviz, with shapes and fused groups."""
        return self._core.dot(workspace._core)

    def profile(self, workspace: Workspace) -> list[StepTime]:
        """Runs once, and times each step."""
        return [StepTime(*step) for step in self._core.profile(workspace._core)]
