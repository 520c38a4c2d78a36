"""Turns a net that computes a loss into one that trains."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from doppio import _core
from doppio._net import Net
from doppio._options import listed

# Whose schema gives the kinds of a method's further arguments.
_UPDATES = {"adagrad": "Adagrad", "adam": "Adam", "adamw": "Adam"}


class SparseGradient(NamedTuple):
    """Two blobs: row i of `values` adds to row `indices[i]`, and the other rows are zero."""

    values: str
    indices: str


def add_gradients(
    net: Net, loss: str, *, parameters: str | Iterable[str] = (), loss_gradient: str = ""
) -> dict[str, Any]:
    """Appends the operators that compute the gradients of `loss`. An Error changes nothing.

    Returns, for each parameter, the name of its gradient or a SparseGradient. By default the
    parameters are all that the net is given and the loss depends on, and the loss's own gradient
    is ones.
    """
    changed, names = _core.with_gradients(net._core, loss, listed(parameters), loss_gradient)
    net._become(changed)
    return {
        parameter: SparseGradient(values, indices) if indices else values
        for parameter, (values, indices) in names.items()
    }


def _carrier(operator_type: str, arguments: Mapping[str, Any]) -> _core.Operator:
    net = Net()
    net.op(operator_type, outputs=(), **arguments)
    return net.operators[0]._core


def add_optimizer(
    init_net: Net,
    net: Net,
    gradients: Mapping[str, str | SparseGradient],
    method: Literal["sgd", "adagrad", "adam", "adamw"] = "sgd",
    *,
    learning_rate: float = 0.01,
    momentum: float = 0,
    weight_decay: float = 0,
    clip_norm: float = 0,
    schedule: Mapping[str, object] | None = None,
    **arguments: object,
) -> None:
    """Appends each parameter's update to `net`, and the optimizer's state to `init_net`.

    `schedule` holds arguments for the operator LearningRate, such as `policy`. Other keywords go to
    the operator that updates, such as `nesterov` or `beta1`. An Error changes nothing.
    """
    names = {name: (of, "") if isinstance(of, str) else of for name, of in gradients.items()}
    new_init_net, new_net = _core.with_optimizer(
        init_net._core,
        net._core,
        names,
        method,
        learning_rate,
        momentum,
        weight_decay,
        _carrier("LearningRate", schedule or {}),
        _carrier(_UPDATES.get(method, "MomentumSGDUpdate"), arguments),
        clip_norm,
    )
    init_net._become(new_init_net)
    net._become(new_net)
