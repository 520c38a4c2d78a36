from __future__ import annotations

from collections.abc import Iterator, Mapping

from doppio import _core
from doppio._core import Tensor


class State(Mapping[str, Tensor]):
    """What one stream of calls carries from each to the next, by the names of the inputs.

    `Predictor.new_state` makes one. One call at a time may use it.
    """

    def __init__(self, core: _core.State) -> None:
        self._core = core

    def reset(self) -> None:
        """The next call is as the first was."""
        self._core.reset()

    def copy(self) -> State:
        """A State that goes on from here by itself."""
        return State(self._core.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> State:
        return self.copy()

    def __getitem__(self, name: str) -> Tensor:
        return self._core.tensors()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._core.tensors())

    def __len__(self) -> int:
        return len(self._core.tensors())
