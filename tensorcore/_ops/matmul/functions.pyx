"""`matmul` and `vecdot`: which axes of their operands are the batch, M, N and K."""

from tensorcore._backend.plans.matmul cimport MatmulOperand
from tensorcore._backend.plans.matmul_axes cimport K_AXIS, MN_AXIS, NO_AXIS
from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device
from tensorcore._core.views cimport normalise_axis
from tensorcore._dtypes.format cimport kComplex
from tensorcore._ops.exchange.importing cimport device_among
from tensorcore._ops.matmul.dispatch cimport new_operand, run_matmul

from functools import partial

from tensorcore._core.policy.resolve import precision_scheme
from tensorcore._ops.matmul.complex_gemv import complex_gemv


cdef inline Device device_for(a, b, out):
    return (<Array>a).storage.device if isinstance(a, Array) else device_among((a, b, out))


cdef int set_axes(MatmulOperand x, int batch_axes, int mn, int k) except -1:
    """The operand's other axes are matched to the batch axes from the last, as in broadcasting."""
    cdef int axis, own = x.codes.dims.ndim
    x.axes[MN_AXIS], x.axes[K_AXIS] = mn, k
    for axis in reversed(range(batch_axes)):
        own -= 1
        while own >= 0 and (own == mn or own == k):
            own -= 1
        x.axes[axis] = max(own, <int>NO_AXIS)
    return 0


def matmul(a, b, /, *, dtype=None, precision=None, allow_tf32=None, out=None):
    """The matrix product, broadcast over the leading axes. A 1-d argument is a row or a column.

    The two may have any formats, block-scaled ones too. Floats are summed in float32 or wider. The
    result has the promoted format of the arguments that are floats of 16 bits or more, or else
    float32, unless `dtype` names one. Integers of 8 bits or fewer give exact int32, or raise
    `OverflowError`; wider ones wrap in their promoted format.

    `precision` says how products with a float32 argument are formed: "float32", "tf32x3", "tf32"
    or "bfloat16". Or it is a scheme, such as "int8:32", to which each argument that is not yet
    quantized is quantized along the summed axis, by the policy's rounding. That does not change the
    result's format, or a product of integers. `allow_tf32` permits "tf32" on CUDA. None means the
    policy's.
    """
    cdef Device device = device_for(a, b, out)
    cdef MatmulOperand lhs = new_operand(a, device), rhs = new_operand(b, device)
    cdef int m = lhs.codes.dims.ndim, n = rhs.codes.dims.ndim, batch_axes = max(m, n, 2) - 2
    if m == 0 or n == 0:
        raise ValueError(
            f"matmul needs an axis on each side, but the shapes are {lhs.codes.shape} and "
            f"{rhs.codes.shape}; multiply by a scalar with *"
        )
    if lhs.codes.dtype.format.kind == kComplex and lhs.codes.dtype is rhs.codes.dtype:
        scheme = precision_scheme(lhs.codes.storage.device, precision, allow_tf32)
        if dtype is None and out is None and scheme is None:
            multiply = partial(matmul, precision=precision, allow_tf32=allow_tf32)
            result = complex_gemv(lhs.codes, rhs.codes, multiply)
            if result is not None:
                return result
    set_axes(lhs, batch_axes, m - 2 if m > 1 else NO_AXIS, m - 1)
    set_axes(rhs, batch_axes, n - 1 if n > 1 else NO_AXIS, max(n - 2, 0))
    return run_matmul(lhs, rhs, batch_axes, dtype, precision, allow_tf32, out)


def vecdot(a, b, /, *, axis=-1, dtype=None, precision=None, allow_tf32=None, out=None):
    """The dot products along `axis`, broadcast over the other axes, with `a` conjugated.

    Formats and the other keywords are as for `matmul`.
    """
    cdef Device device = device_for(a, b, out)
    cdef MatmulOperand lhs = new_operand(a, device), rhs = new_operand(b, device)
    cdef int m = lhs.codes.dims.ndim, n = rhs.codes.dims.ndim, batch_axes = max(m, n) - 1
    set_axes(lhs, batch_axes, NO_AXIS, normalise_axis(axis, m))
    set_axes(rhs, batch_axes, NO_AXIS, normalise_axis(axis, n))
    lhs.conjugated = True
    return run_matmul(lhs, rhs, batch_axes, dtype, precision, allow_tf32, out)
