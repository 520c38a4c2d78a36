"""What a model takes and gives, so far as its file says."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Port(NamedTuple):
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    """A size that may vary is its name, such as "batch", or None."""
    labels: tuple[str, ...]
    """A classifier's classes: those that an output's integers number, or its columns."""


class Description(NamedTuple):
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    metadata: dict[str, str]


def ports_of(
    plain: Iterable[tuple[str, str, Sequence[tuple[int, str]] | None, Sequence[str]]],
) -> dict[str, Port]:
    ports = {}
    for name, dtype, sizes, labels in plain:
        shape = tuple(size if size >= 0 else symbol or None for size, symbol in sizes or ())
        ports[name] = Port(dtype or None, None if sizes is None else shape, tuple(labels))
    return ports
