"""A stand-in for CuPy's binding of cuBLAS: it records each call, and multiplies with NumPy.

It keeps to cuBLAS's manual, and takes each liberty that the manual grants, so code that passes
here does not rest on what one version happens to do.
"""

import ctypes
import itertools
import re
import threading
from collections import deque
from functools import cache
from types import SimpleNamespace

import ml_dtypes
import numpy

from . import model
from .model import Violation
from .signatures import real, signature_of

CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_GEMM_DEFAULT = 0, 1, -1

# By the names in library_types.h and cublas_api.h, less their prefixes.
DATA_TYPES = {0: "32F", 1: "64F", 2: "16F", 3: "8I", 10: "32I", 14: "16BF"}
COMPUTE_TYPES = {68: "32F", 69: "32F_PEDANTIC", 70: "64F", 72: "32I", 77: "32F_FAST_TF32"}
DISALLOW_REDUCED_PRECISION_REDUCTION = 16

_NUMPY = {
    "32F": numpy.dtype("float32"),
    "64F": numpy.dtype("float64"),
    "16F": numpy.dtype("float16"),
    "16BF": numpy.dtype(ml_dtypes.bfloat16),
    "8I": numpy.dtype("int8"),
    "32I": numpy.dtype("int32"),
}
# The types of A and B, and of C, that each compute type takes.
_FOR_32F = {("16F", "16F"), ("16BF", "16BF"), *((x, "32F") for x in ("8I", "16F", "16BF", "32F"))}
_SUPPORTED = {
    "32F": _FOR_32F,
    "32F_PEDANTIC": _FOR_32F,
    "32F_FAST_TF32": {("32F", "32F")},
    "64F": {("64F", "64F")},
    "32I": {("8I", "32I")},
}
_C_RANGES = {
    "int": range(-(2**31), 2**31),
    "long long": range(-(2**63), 2**63),
    "intptr_t": range(-(2**63), 2**63),
    "size_t": range(2**64),
}

calls = deque(maxlen=1000)
handles = {}
_numbers = itertools.count(0xB1A5)


@cache
def _parameters(name):
    declared = re.match(rf"{name}\((.*)\)", real(f"cuda.cublas.{name}").__doc__)[1]
    return [part.rsplit(" ", 1) for part in declared.split(", ") if part]


class _AsInCupy:
    """Takes the arguments of the installed CuPy's function, each within its C type, as one."""

    def __init__(self, function):
        self.function, self.__name__ = function, function.__name__

    @property
    def __signature__(self):
        return signature_of(f"cuda.cublas.{self.__name__}")

    def __call__(self, *arguments):
        named = {}
        for (c_type, parameter), value in zip(_parameters(self.__name__), arguments, strict=True):
            if type(value) is not int or value not in _C_RANGES[c_type]:
                raise Violation(f"{self.__name__}: {parameter} takes a C {c_type}, not {value!r}")
            named[parameter] = value
        return self.function(SimpleNamespace(**named))


def _require(condition, rule):
    if not condition:
        raise Violation(f"cuBLAS: {rule}")


@_AsInCupy
def create(_):
    number = next(_numbers)
    owner = (threading.current_thread(), model.current.device)
    handles[number] = SimpleNamespace(owner=owner, math_mode=0)
    return number


@_AsInCupy
def destroy(call):
    del handles[call.handle]


@_AsInCupy
def setMathMode(call):
    _require(call.mode & ~DISALLOW_REDUCED_PRECISION_REDUCTION == 0, "this math mode is unknown")
    handles[call.handle].math_mode = call.mode


@_AsInCupy
def gemmEx(call):
    call.strideA = call.strideB = call.strideC = 0
    call.batchCount = 1
    _gemm(call)


@_AsInCupy
def gemmStridedBatchedEx(call):
    _gemm(call)


def _matrices(call, name, rows, columns, line):
    """A NumPy view of a stack of column-major matrices."""
    fields = vars(call)
    address, leading, stride = fields[name], fields[f"ld{name.lower()}"], fields[f"stride{name}"]
    dtype = _NUMPY[fields[f"{name}type"]]
    _require(leading >= rows, f"ld{name.lower()} is {leading}, for {rows} rows")
    _require(stride >= 0 and address % dtype.itemsize == 0, f"{name} is misplaced")
    extent = (columns - 1) * leading + rows
    _require(name != "C" or call.batchCount == 1 or stride >= extent, "the matrices of C overlap")
    nbytes = ((call.batchCount - 1) * stride + extent) * dtype.itemsize
    model.touch(address, nbytes, name == "C", line)
    memory = (ctypes.c_char * nbytes).from_address(address - model.TAG)
    strides = [dtype.itemsize * step for step in (stride, 1, leading)]
    return numpy.ndarray((call.batchCount, rows, columns), dtype, memory, strides=strides)


def _factor(call, name, operation, rows, columns, line):
    _require(operation in (CUBLAS_OP_N, CUBLAS_OP_T), "the operation is unknown")
    if operation == CUBLAS_OP_N:
        return _matrices(call, name, rows, columns, line)
    return _matrices(call, name, columns, rows, line).swapaxes(1, 2)


def _check_integer_rules(call):
    places = (call.A, call.B, call.lda, call.ldb, call.strideA, call.strideB)
    _require(not any(place % 4 for place in places), "int8 matrices must be aligned to 4 bytes")
    # cuBLAS's manual requires these for the integer tensor cores.
    _require((call.transa, call.transb) == (CUBLAS_OP_T, CUBLAS_OP_N), "int8 wants A transposed")
    _require(call.m % 4 == call.k % 4 == call.ldc % 4 == 0, "int8 wants multiples of 4")


def _to_tf32(x):
    """To nearest even."""
    bits = x.view(numpy.uint32)
    rounded = (bits + 0xFFF + (bits >> 13 & 1) & ~numpy.uint32(0x1FFF)).view(numpy.float32)
    return numpy.where(numpy.isnan(x), x, rounded)


def _sums(call, a, b, math_mode):
    if call.computeType == "32I":
        return (a.astype(float) @ b.astype(float)).astype(numpy.int64)
    if call.computeType == "64F":
        return a @ b
    a, b = a.astype(numpy.float32), b.astype(numpy.float32)
    # Only a pedantic type rules out what the environment may ask for.
    if call.Atype == "32F" and call.computeType != "32F_PEDANTIC":
        a, b = _to_tf32(a), _to_tf32(b)
    if call.Ctype == "32F" or math_mode & DISALLOW_REDUCED_PRECISION_REDUCTION:
        return a @ b
    half, narrow = call.k // 2, _NUMPY[call.Ctype]
    return (a[..., :half] @ b[:, :half]).astype(narrow) + a[..., half:] @ b[:, half:]


def _gemm(call):
    handle = handles[call.handle]
    call.thread, call.stream = threading.current_thread(), model.current_stream()
    _require(handle.owner == (call.thread, model.current.device), "the handle is another's")
    call.Atype, call.Btype, call.Ctype = map(DATA_TYPES.get, (call.Atype, call.Btype, call.Ctype))
    call.computeType = COMPUTE_TYPES[call.computeType]
    is_supported = (call.Atype, call.Ctype) in _SUPPORTED[call.computeType]
    _require(is_supported and call.Atype == call.Btype, "these types do not go together")
    _require(call.algo == CUBLAS_GEMM_DEFAULT, "another algorithm may change the precision")
    _require(min(call.m, call.n, call.k, call.batchCount) > 0, "the product is empty")
    if call.computeType == "32I":
        _check_integer_rules(call)
    # The default pointer mode reads these from the host.
    scale = _NUMPY[call.computeType[:3]]
    call.alpha, call.beta = (
        numpy.frombuffer(ctypes.string_at(address, scale.itemsize), scale)[0]
        for address in (call.alpha, call.beta)
    )
    with model.lock:
        call.stream.enqueue("gemm")
        a = _factor(call, "A", call.transa, call.m, call.k, call.stream)
        b = _factor(call, "B", call.transb, call.k, call.n, call.stream)
        c = _matrices(call, "C", call.m, call.n, call.stream)
    _require(not (numpy.shares_memory(c, a) or numpy.shares_memory(c, b)), "C overlaps A or B")
    with numpy.errstate(all="ignore"):
        result = call.alpha * _sums(call, a, b, handle.math_mode)
        if call.beta:
            result = result + call.beta * c.astype(result.dtype)
        c[...] = result.astype(c.dtype)
    if call.computeType == "32I":
        _require((c == result).all(), "an integer sum overflows")
    calls.append(call)


MEMBERS = SimpleNamespace(
    **{f.__name__: f for f in (create, destroy, setMathMode, gemmEx, gemmStridedBatchedEx)},
)
