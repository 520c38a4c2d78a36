from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from os import PathLike
from typing import Unpack

from doppio import _core
from doppio._core import Tensor
from doppio._files import holds_tensors, load_tensors
from doppio._net import Net
from doppio._options import Options, to_core


class _NoTensor(_core.Error, KeyError):
    __str__ = Exception.__str__  # KeyError's would put the message in quotes.


class Workspace(MutableMapping[str, Tensor]):
    """Named tensors, on which a Runner works.

    An array that is stored here is shared, not copied, and no net writes to it. After changing its
    elements, store it again. No later run changes a tensor that has been read from here.
    """

    def __init__(self, arrays: Mapping[str, object] | None = None, /, **named: object) -> None:
        self._core = _core.Workspace()
        self._core.feed({**(arrays or {}), **named})

    def initialize(self, init_net: Net | str | PathLike[str], **options: Unpack[Options]) -> None:
        """Runs a net or its file once, and keeps every blob that is not here already."""
        net = init_net if isinstance(init_net, Net) else Net.load(init_net)
        self._core.initialize(net._core, to_core(options))

    def load(self, checkpoint: str | PathLike[str]) -> None:
        """Stores the blobs of a file that Save or Checkpoint wrote. An Error changes nothing."""
        _core.load_checkpoint(checkpoint, self._core)

    def child(self) -> Workspace:
        """A workspace that sees this one's blobs. What is stored or written there stays there."""
        child = Workspace()
        child._core = self._core.child()
        return child

    def __getitem__(self, name: str) -> Tensor:
        """The tensor, on the device where it is."""
        try:
            return self._core.get(name)
        except _core.Error as error:
            if name in self:
                raise
            raise _NoTensor(*error.args) from None

    def __setitem__(self, name: str, array: object) -> None:
        self._core.feed({name: array})

    def __delitem__(self, name: str) -> None:
        """A parent's blob stays."""
        self[name]
        self._core.remove(name)

    def clear(self) -> None:
        for name in self:
            self._core.remove(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._core.has(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._core.names())

    def __len__(self) -> int:
        return len(self._core.names())

    def __repr__(self) -> str:
        blobs = (f"{name}: {tensor.dtype}{list(tensor.shape)}" for name, tensor in self.items())
        return f"<doppio.Workspace {{{', '.join(blobs)}}}>"


# An init net or its file, or the tensors themselves.
Weights = Net | str | PathLike[str] | Mapping[str, object] | None


def gather(weights: Weights, net: Net, init_net: Net, options: Options) -> Workspace:
    """A new workspace with the given weights, and whatever else the model's own init net makes."""
    if isinstance(weights, str | PathLike) and holds_tensors(weights):
        weights = load_tensors(weights, net)
    workspace = Workspace()
    if isinstance(weights, Workspace):
        workspace._core = weights._core.snapshot()
    elif isinstance(weights, Mapping):
        workspace._core.feed(dict(weights))
    elif weights is not None:
        workspace.initialize(weights, **options)
    given = workspace._core.snapshot()
    workspace.initialize(init_net, **options)
    if isinstance(weights, Mapping):
        only_weights = not isinstance(weights, Workspace)
        _core.check_weight_names(net._core, init_net._core, given, workspace._core, only_weights)
    return workspace
