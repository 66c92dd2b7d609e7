"""ggml's own C code, through ctypes. The library is the one beside `llama-quantize` on PATH."""

import ctypes
import os
import shutil
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path

import numpy as np
import pytest


class _OpenOptions(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("context", ctypes.POINTER(c_void_p)))


_SIGNATURES = {
    "ggml_quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, *[c_int64] * 3, c_void_p),
    "ggml_get_tensor": (c_void_p, c_void_p, c_char_p),
    "ggml_get_data": (c_void_p, c_void_p),
    "ggml_nbytes": (c_size_t, c_void_p),
    "ggml_free": (None, c_void_p),
    "gguf_init_from_file": (c_void_p, c_char_p, _OpenOptions),
    "gguf_get_n_tensors": (c_int64, c_void_p),
    "gguf_get_tensor_name": (c_char_p, c_void_p, c_int64),
    "gguf_get_tensor_type": (c_int, c_void_p, c_int64),
    "gguf_free": (None, c_void_p),
}


def program(name):
    return shutil.which(name) or pytest.skip("llama.cpp is not on PATH")


@cache
def library():
    folder = Path(program("llama-quantize")).resolve().parent
    paths = [*folder.glob("libggml-base.*"), *folder.parent.glob("lib/libggml-base.*")]
    if not paths:
        pytest.skip("this llama.cpp has no shared libggml-base")
    ggml = ctypes.CDLL(str(min(paths)))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(ggml, name)
        function.restype, function.argtypes = result, arguments
    return ggml


def dequantize(name, blocks, shape):
    symbol = f"dequantize_row_{name.replace('_k', '_K')}"
    if not hasattr(library(), symbol):
        pytest.skip(f"this ggml is older than {name}")
    values = np.empty(shape, np.float32)
    getattr(library(), symbol)(bytes(blocks), c_void_p(values.ctypes.data), c_int64(values.size))
    return values


def quantize(number, matrix, importance=None):
    """The blocks of the type with this number."""
    matrix = np.ascontiguousarray(matrix, np.float32)
    blocks = ctypes.create_string_buffer(matrix.nbytes)
    columns = None if importance is None else np.float32(importance).tobytes()
    source = matrix.ctypes.data
    size = library().ggml_quantize_chunk(number, source, blocks, 0, *matrix.shape, columns)
    return blocks.raw[:size]


def read_file(path):
    """Each tensor's type number and bytes, as the C reader finds them."""
    ggml, context = library(), c_void_p()
    file = ggml.gguf_init_from_file(os.fsencode(path), _OpenOptions(False, ctypes.pointer(context)))
    assert file, "ggml refuses the file"
    tensors = {}
    for at in range(ggml.gguf_get_n_tensors(file)):
        name = ggml.gguf_get_tensor_name(file, at)
        tensor = ggml.ggml_get_tensor(context, name)
        data = ctypes.string_at(ggml.ggml_get_data(tensor), ggml.ggml_nbytes(tensor))
        tensors[name.decode()] = ggml.gguf_get_tensor_type(file, at), data
    ggml.gguf_free(file)
    ggml.ggml_free(context)
    return tensors
