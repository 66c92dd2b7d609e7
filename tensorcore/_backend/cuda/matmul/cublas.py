"""The one way into cuBLAS. Each call names its own arithmetic, so threads can differ."""

import threading
import weakref
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from tensorcore._backend.cuda.matmul.launches import Run
from tensorcore._backend.cuda.runtime.driver import Gpu
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype

# Of cublasComputeType_t. Unlike the plain type, the pedantic one is not turned into TF32 or an
# emulation by the environment.
FLOAT32_SUMS, STRICT_FLOAT32, FLOAT64, INT32, TF32 = 68, 69, 70, 72, 77
# Sizes and leading dimensions are C ints.
LARGEST_SIZE = 2**31 - 1

_AS_IS, _TRANSPOSE, _DEFAULT_ALGORITHM = 0, 1, -1
# Of cudaDataType.
_TYPES = {
    dtype("float32"): 0,
    dtype("float64"): 1,
    dtype("float16"): 2,
    dtype("int8"): 3,
    dtype("int32"): 10,
    dtype("bfloat16"): 14,
}
# CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, which CuPy does not name. Without it, the parts
# of a long sum may be added up in the 16 bits of the result.
_MATH_MODE = 16
# Alpha and beta are read from the host, in the type of the sums.
_FLOATS = numpy.array([-1, 0, 1], numpy.float32)
_NUMBERS: dict[int, NDArray[Any]] = {
    **dict.fromkeys((FLOAT32_SUMS, STRICT_FLOAT32, TF32), _FLOATS),
    FLOAT64: _FLOATS.astype(numpy.float64),
    INT32: _FLOATS.astype(numpy.int32),
}


class Matrices(NamedTuple):
    """Evenly spaced row-major matrices."""

    dtype: DType
    slot: int
    offset: int  # in bytes, from the slot's address
    leading: int  # elements from one row to the next
    spacing: int  # and from one matrix to the next
    transposed: bool = False  # whether what is meant is the transpose of what is stored


class _Handle:
    """Not CuPy's own handle, whose modes other code may set."""

    def __init__(self, cublas: Any) -> None:
        self.number = cublas.create()
        weakref.finalize(self, cublas.destroy, self.number).atexit = False
        cublas.setMathMode(self.number, _MATH_MODE)


class _Handles(threading.local):
    def __init__(self) -> None:
        self.by_gpu: dict[Gpu, _Handle] = {}


_handles = _Handles()


class Gemm:
    """A step of a plan: `out = alpha * a @ b.T + beta * out`, where alpha and beta are -1, 0 or 1.

    `sizes` holds the number of matrices, then M, N and K.
    """

    def __init__(
        self,
        cublas_type: int,
        out: Matrices,
        a: Matrices,
        b: Matrices,
        sizes: tuple[int, int, int, int],
        alpha: int,
        beta: int,
    ) -> None:
        count, rows, columns, k_size = sizes
        alpha_at, beta_at = (_NUMBERS[cublas_type][x + 1 :].ctypes.data for x in (alpha, beta))
        first, second, result = (
            (_TYPES[x.dtype], x.leading, x.spacing)[: 2 if count == 1 else 3] for x in (b, a, out)
        )
        # cuBLAS is column-major, so it is asked for the transpose, `b @ a.T`.
        operations = (
            _AS_IS if b.transposed else _TRANSPOSE,
            _TRANSPOSE if a.transposed else _AS_IS,
        )
        self.function = "gemmEx" if count == 1 else "gemmStridedBatchedEx"
        self.matrices = b, a, out
        # The arguments before, between and after their three addresses.
        self.others = (
            (*operations, columns, rows, k_size, alpha_at),
            first,
            (*second, beta_at),
            (*result, *([] if count == 1 else [count]), cublas_type, _DEFAULT_ALGORITHM),
        )

    def __call__(self, run: Run) -> None:
        gpu, at, blocks = run.gpu, run.addresses, run.blocks
        (b, a, out), others, cublas = self.matrices, self.others, gpu.cupy.cuda.cublas
        # CuPy's binding gives the handle the current stream at each call.
        with gpu.using((blocks[a.slot], blocks[b.slot]), (blocks[out.slot],)):
            if gpu not in _handles.by_gpu:
                _handles.by_gpu[gpu] = _Handle(cublas)
            getattr(cublas, self.function)(
                *(_handles.by_gpu[gpu].number, *others[0]),
                *(at[b.slot] + b.offset, *others[1]),
                *(at[a.slot] + a.offset, *others[2]),
                *(at[out.slot] + out.offset, *others[3]),
            )
