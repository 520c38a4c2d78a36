from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from doppio import _core


class Options(TypedDict, total=False):
    """The keyword arguments of whatever runs a net."""

    device: object
    """"cpu", "cuda", "cuda:N" or a torch.device. It overrides the devices that the net names."""
    outputs: str | Iterable[str]
    """Blobs to keep besides the net's outputs; for a Predictor, in place of them."""
    threads: int
    """CPU threads for one run. The default, 0, leaves it to OpenMP."""
    seed: int
    """For random operators."""
    precision: Literal["fp32", "tf32", "fp16", "bf16"]
    """The lowest that matrix products and convolutions may use."""
    optimize: bool
    """False runs the operators one by one, in order."""
    state: str | Iterable[str] | Mapping[str, str]
    """Outputs that are the next run's inputs: "present.*=past.*", or {"present.*": "past.*"}."""


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def to_core(options: Options) -> _core.Options:
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"there is no option {min(unknown)!r}; there are {known}")
    precisions = _core.Precision.__members__
    precision = options.get("precision", "fp32")
    if precision not in precisions:
        raise _core.Error(f"there is no precision {precision!r}; there are {', '.join(precisions)}")
    device = options.get("device")
    state = options.get("state", ())
    if isinstance(state, Mapping):
        state = [f"{output}={name}" for output, name in state.items()]
    return _core.Options(
        device=None if device is None else str(device),
        outputs=listed(options.get("outputs", ())),
        threads=options.get("threads", 0),
        seed=options.get("seed", 0),
        precision=precisions[precision],
        optimize=bool(options.get("optimize", True)),
        state=listed(state),
    )
