"""Tensors to and from the files that users have."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from doppio import _core
from doppio._core import Tensor
from doppio._net import Net


def holds_tensors(file: str | PathLike[str]) -> bool:
    return Path(file).suffix.lower() in (".npz", ".safetensors", ".json") or Path(file).is_dir()


def load_tensor(file: str | PathLike[str]) -> Tensor:
    """An npy file, a BlobProto, a JPEG or PNG as uint8 pixels, or a CSV or TSV as a matrix."""
    return _core.load_tensor(file)


def load_tensors(file: str | PathLike[str], net: Net | None = None) -> dict[str, Tensor]:
    """An npz, safetensors (a file, an index or a folder), or a table's columns.

    With `net`, an array that Doppio cannot hold is left out, unless the net reads it.
    """
    return _core.load_tensors(file, None if net is None else net._core)


def save_tensor(value: object, file: str | PathLike[str]) -> None:
    """As npy, pb, png, csv or tsv, by the name. It is written whole or not at all."""
    _core.save_tensor(value, file)


def save_tensors(values: Mapping[str, object], file: str | PathLike[str]) -> None:
    """As npz, safetensors, csv or tsv, by the name. It is written whole or not at all."""
    _core.save_tensors(dict(values), file)
