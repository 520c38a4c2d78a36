"""The operators and the devices that this process has."""

from os import PathLike
from pathlib import Path

from doppio import _core


def load_plugin(library: str | PathLike[str]) -> None:
    """Adds the operators of a plug-in: all of them or, with an Error, none."""
    _core.load_plugin(library)


def cmake_prefix() -> Path:
    """The CMAKE_PREFIX_PATH with which a plug-in builds against the installed package."""
    return Path(__file__).parent


def operator_types() -> list[str]:
    """The names of all operators, sorted."""
    return _core.operator_types()


def describe(operator_type: str) -> str:
    """An operator's reference, in Markdown."""
    return _core.describe(operator_type)


def why_unavailable(device: object) -> str:
    """Why "cuda" or "cuda:N" cannot be used, or "" if it can."""
    return _core.why_unavailable(str(device))
