"""Training in several processes, which mpirun starts."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from doppio import _core
from doppio._net import Model
from doppio._options import listed
from doppio._plan import Plan

Training = TypeVar("Training", Model, Plan)


class Rank(NamedTuple):
    number: int
    world_size: int
    local_number: int
    """Among the ranks on this machine."""


def join_world() -> Rank:
    """Call it on every rank before any net is loaded. Without mpirun, the world has one rank.

    From then on "cuda" is this rank's own GPU, nets run on its share of the cores, and an exit
    with a status other than 0 ends the whole job.
    """
    return Rank(*_core.join_world())


def data_parallel(
    training: Training,
    *,
    batch: str | Iterable[str] = (),
    is_sharded: bool = False,
    gradients: str | Iterable[str] = (),
    metrics: str | Iterable[str] = (),
    loss_is_sum: bool = False,
    bucket_bytes: int = 0,
) -> Training:
    """A Plan or a Model(net, init_net) with which all ranks together take one process's steps.

    `batch` names the blobs whose rows are divided among the ranks, unless `is_sharded` says that
    each has rows of its own. `gradients` and `metrics` name further blobs to combine. With
    `loss_is_sum`, gradients are summed, not averaged.
    """
    rewrite = _core.DataParallel(
        listed(batch), is_sharded, listed(gradients), listed(metrics), loss_is_sum, bucket_bytes
    )
    if isinstance(training, Plan):
        return Plan._of(rewrite.of_plan(training._core))
    init_net, net = rewrite.of_nets(training.init_net._core, training.net._core)
    return Model._of(net, init_net)
