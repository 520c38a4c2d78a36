"""The C interface through a foreign-function library, on arrays that arrive by DLPack.

python3 total.py PREFIX/lib/libdoppio.so total.pbtxt
"""

import ctypes
import json
import os
import sys
from ctypes import byref, c_char_p, c_size_t, c_void_p

import numpy as np

library = ctypes.CDLL(sys.argv[1])
library.doppio_model_load.restype = library.doppio_run.restype = c_void_p
library.doppio_error_message.restype = library.doppio_model_description.restype = c_char_p


class NamedTensor(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", c_void_p))


def check(error: int | None) -> None:
    if error:
        sys.exit(library.doppio_error_message(c_void_p(error)).decode())


def named(name: bytes, capsule: object) -> NamedTensor:
    """What a DLPack capsule holds begins with a DLTensor."""
    unwrap = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
    return NamedTensor(
        name, unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    )


model = c_void_p()
check(library.doppio_model_load(os.fsencode(sys.argv[2]), None, c_size_t(0), byref(model)))
print(json.loads(library.doppio_model_description(model))["inputs"][0])

x, total = np.arange(4, dtype=np.float32)[::-2], np.empty(2, np.float32)
capsules = x.__dlpack__(), total.__dlpack__()
given, buffer, one = named(b"x", capsules[0]), named(b"total", capsules[1]), c_size_t(1)
check(library.doppio_run(model, None, byref(given), one, byref(buffer), one, None))
print(total)
library.doppio_model_free(model)
