"""What the module does with a value that DLPack cannot describe."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from doppio._core import Tensor


def convert(value: object) -> NDArray[Any] | Tensor | str:
    """Something that DLPack can describe, or else why there is none."""
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":  # Of ml_dtypes.
        return Tensor(array.view(np.uint16))._view("bfloat16")
    if array.dtype.char not in "?bBhHiIlLqQefd":
        return (
            f"{type(value).__name__} of dtype {array.dtype.name} is not an array of bools, "
            "integers, or floats of 16, 32 or 64 bits"
        )
    if isinstance(value, np.ndarray):  # Its byte order differs, or a stride splits an element.
        return np.array(array, array.dtype.newbyteorder("="), order="C")
    if type(value) in (float, list, tuple) and array.dtype == np.float64:
        return array.astype(np.float32)
    return array


def dtype_name(dtype: object) -> str:
    """Takes a name, or a dtype of NumPy or PyTorch."""
    if isinstance(dtype, type | np.dtype):
        return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.")
