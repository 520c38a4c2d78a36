from collections.abc import Mapping
from typing import Any, Unpack

from doppio import _core
from doppio._core import Tensor
from doppio._description import Description, ports_of
from doppio._net import Source, as_model
from doppio._options import Options, to_core
from doppio._state import State
from doppio._workspace import Weights, gather


def _stream_number(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    number = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(number, int) or number < 0:
        raise TypeError(f"{stream!r} is neither a CUDA stream nor the address of one")
    return number


class Predictor:
    """A net and one copy of its weights, for any number of threads at once.

    `model` is a Net, a Model, or what `doppio.load` takes. `weights` is an init net or its file, an
    npz, safetensors, or a mapping from names to arrays, such as a Workspace; they win over the
    model's own.
    """

    inputs: tuple[str, ...]
    """The net's external inputs that are not weights."""
    outputs: tuple[str, ...]

    def __init__(self, model: Source, weights: Weights = None, **options: Unpack[Options]) -> None:
        core_options = to_core(options)
        net, init_net = as_model(model)
        workspace = gather(weights, net, init_net, {**options, "outputs": ()})
        self._core = _core.Predictor(workspace._core, net._core, core_options)
        self.inputs = tuple(name for name in net.inputs if name not in workspace)
        self.outputs = tuple(self._core.outputs)

    def __call__(self, /, **inputs: object) -> dict[str, Tensor]:
        """Runs on the named arrays. Each result is new, and on the device that computed it."""
        return self._core.run(inputs, {}, None)

    @property
    def description(self) -> Description:
        """The inputs and outputs with their dtypes and shapes, and the model's metadata."""
        inputs, outputs, metadata = self._core.description()
        return Description(ports_of(inputs), ports_of(outputs), dict(metadata))

    def new_state(self) -> State:
        """For `run`, if the Predictor has the option `state`."""
        return State(self._core.new_state())

    def run(
        self,
        inputs: Mapping[str, object],
        *,
        out: Mapping[str, object] | None = None,
        state: State | None = None,
        stream: object = None,
    ) -> dict[str, Tensor]:
        """A call for any names, which writes the outputs that `out` names into its arrays.

        `state` gives the inputs that it carries, unless `inputs` does, and takes their new values.

        With a CUDA stream of PyTorch or CuPy, or its address, the work is queued there and the call
        does not wait for it.
        """
        arrays = dict(inputs), dict(out) if out else {}, None if state is None else state._core
        if stream is None:
            return self._core.run(*arrays)
        return self._core.queue(*arrays, _stream_number(stream), stream)

    def __repr__(self) -> str:
        return f"<doppio.Predictor ({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"
