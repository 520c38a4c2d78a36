from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from doppio import _core
from doppio._net import Model, Source, as_model
from doppio._options import listed
from doppio._workspace import Weights, gather

_SCHEMES = ("static", "dynamic", "4bit")


class Quantized(NamedTuple):
    model: Model
    """It has the float net's inputs and outputs."""
    errors: dict[str, float]
    """By blob, the root mean square of the difference from the float net, over the blob's own."""
    float_operators: dict[int, str]
    """By index, why an operator stays in float."""


def quantize(
    model: Source,
    weights: Weights = None,
    *,
    batches: Iterable[Mapping[str, object]] = (),
    scheme: Literal["static", "dynamic", "4bit"] = "static",
    block_size: int = 32,
    observer: Literal["histogram", "minmax"] = "histogram",
    exclude: str | Iterable[str] = (),
    threads: int = 0,
) -> Quantized:
    """Rewrites a model for narrow numbers.

    The static scheme runs it on the CPU over the batches, for 8-bit weights and activations. The
    dynamic one finds the activations' ranges in each run, and "4bit" narrows only the weights.

    `model` and `weights` are as for a Predictor. `exclude` leaves operators in float, each by its
    type, its name, one of its outputs, or "#" and its index.
    """
    if observer not in ("histogram", "minmax"):
        raise _core.Error(f"there is no observer {observer!r}; there are histogram, minmax")
    if scheme not in _SCHEMES:
        raise _core.Error(f"there is no scheme {scheme!r}; there are {', '.join(_SCHEMES)}")
    if isinstance(batches, Mapping):
        raise TypeError("`batches` is a list of mappings, with one for each run")
    net, init_net = as_model(model)
    workspace = gather(weights, net, init_net, {"device": "cpu"})
    feeds = [dict(batch) for batch in batches]
    *nets, errors, reasons = _core.quantize(
        net._core,
        workspace._core,
        feeds,
        observer == "minmax",
        listed(exclude),
        threads,
        _SCHEMES.index(scheme),
        block_size,
    )
    return Quantized(Model._of(*nets), dict(errors), dict(reasons))
