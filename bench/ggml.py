"""ggml's matrix product on the CPU, through ctypes.

The libraries are those of llama-cpp-python, which pip compiles for this processor, or else those in
the folder that GGML_LIBRARIES names.
"""

import ctypes
import importlib.util
import os
import weakref
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray

FLOAT32 = 0
CONTEXT_BYTES = 1 << 20


class _ContextOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


# The result's type, and then the arguments'.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_init": (c_void_p, _ContextOptions),
    "ggml_free": (None, c_void_p),
    "ggml_new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "ggml_mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "ggml_new_graph": (c_void_p, c_void_p),
    "ggml_build_forward_expand": (None, c_void_p, c_void_p),
    "ggml_get_data": (c_void_p, c_void_p),
    "ggml_backend_cpu_init": (c_void_p,),
    "ggml_backend_cpu_reg": (c_void_p,),
    "ggml_backend_cpu_buffer_type": (c_void_p,),
    "ggml_backend_cpu_set_n_threads": (None, c_void_p, c_int),
    "ggml_backend_get_device": (c_void_p, c_void_p),
    "ggml_backend_reg_get_proc_address": (c_void_p, c_void_p, c_char_p),
    "ggml_backend_alloc_ctx_tensors_from_buft": (c_void_p, c_void_p, c_void_p),
    "ggml_backend_buffer_free": (None, c_void_p),
    "ggml_backend_dev_supports_op": (c_bool, c_void_p, c_void_p),
    "ggml_backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_backend_graph_compute": (c_int, c_void_p, c_void_p),
}


_ignore_log = CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *_: None)


@cache
def _library() -> ctypes.CDLL:
    folder = os.environ.get("GGML_LIBRARIES")
    if folder is None:
        package = importlib.util.find_spec("llama_cpp")
        if package is None or package.origin is None:
            raise SystemExit("install the bench-quantized extra, or set GGML_LIBRARIES")
        folder = str(Path(package.origin).with_name("lib"))
    library = ctypes.CDLL(str(min(Path(folder).glob("libggml-cpu.*"))))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


@cache
def _backend() -> int:
    _library().ggml_log_set(_ignore_log, None)
    backend: int = _library().ggml_backend_cpu_init()
    _library().ggml_backend_cpu_set_n_threads(backend, len(os.sched_getaffinity(0)))
    return backend


def _repacking_buffer_types() -> list[int]:
    ggml = _library()
    address = ggml.ggml_backend_reg_get_proc_address(
        ggml.ggml_backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts"
    )
    listed = CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(
        ggml.ggml_backend_get_device(_backend())
    )
    found: list[int] = []
    while listed[len(found)]:
        found.append(listed[len(found)])
    return found


class Product:
    """`x @ w.T`. As in llama.cpp, the graph and the result's buffer are made once."""

    def __init__(self, x: NDArray[Any], type_number: int, columns: int, buffer_type: int) -> None:
        ggml, (rows, k) = _library(), x.shape
        own, shared = self._context(), self._context()
        self.weights = ggml.ggml_new_tensor_2d(own, type_number, k, columns)
        inputs = ggml.ggml_new_tensor_2d(shared, FLOAT32, k, rows)
        self.node = ggml.ggml_mul_mat(shared, self.weights, inputs)
        for context, kind in (own, buffer_type), (shared, ggml.ggml_backend_cpu_buffer_type()):
            buffer = ggml.ggml_backend_alloc_ctx_tensors_from_buft(context, kind)
            weakref.finalize(self, ggml.ggml_backend_buffer_free, buffer)
        ggml.ggml_backend_tensor_set(inputs, x.ctypes.data, 0, x.nbytes)
        self._graph = ggml.ggml_new_graph(shared)
        ggml.ggml_build_forward_expand(self._graph, self.node)
        data = ctypes.cast(ggml.ggml_get_data(self.node), POINTER(ctypes.c_float))
        self._result = numpy.ctypeslib.as_array(data, (rows, columns))

    def _context(self) -> int:
        context: int = _library().ggml_init(_ContextOptions(CONTEXT_BYTES, None, True))
        weakref.finalize(self, _library().ggml_free, context)
        return context

    def __call__(self) -> NDArray[Any]:
        _library().ggml_backend_graph_compute(_backend(), self._graph)
        return self._result


def products(x: NDArray[Any], type_number: int, blocks: NDArray[Any]) -> dict[str, Product]:
    """With the weights as a file has them, and repacked as llama.cpp would, if it would."""
    ggml, found = _library(), {}
    kinds = [("ggml", ggml.ggml_backend_cpu_buffer_type())]
    for label, kind in kinds + [("ggml repacked", kind) for kind in _repacking_buffer_types()]:
        product = Product(x, type_number, len(blocks), kind)
        device = ggml.ggml_backend_get_device(_backend())
        if label not in found and ggml.ggml_backend_dev_supports_op(device, product.node):
            ggml.ggml_backend_tensor_set(product.weights, blocks.ctypes.data, 0, blocks.nbytes)
            found[label] = product
    return found
