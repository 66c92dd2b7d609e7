"""Checks a rotary embedding's operands, and hands it to the back end."""

from libc.math cimport isfinite

from tensorcore._backend.base cimport backend_of
from tensorcore._core.array cimport Array, count
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kComplex, kFloat, kInteger
from tensorcore._dtypes.promotion cimport floating
from tensorcore._dtypes.registry cimport FLOAT32, FLOAT64
from tensorcore._ops.devices cimport allocate, check_same_device
from tensorcore._ops.exchange.importing cimport device_among, operand, wide_values

from tensorcore._core.deferred import Deferred
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import permuted
from tensorcore._ops.cast.convert import cast_into, reshape, rounds_plainly

cdef object lanes = Deferred("tensorcore._ops.model.lanes")


cdef int check_positions(Array positions, Array x) except -1:
    cdef int axis, shift = x.dims.ndim - 1 - positions.dims.ndim
    cdef bint fits = shift >= 0
    check_same_device(x, positions)
    if positions.dtype.lanes != 1 or positions.dtype.format.kind not in (kInteger, kFloat):
        raise TypeError(f"positions are integers or real floats, not {positions.dtype}")
    for axis in range(positions.dims.ndim if fits else 0):
        fits &= positions.dims.sizes[axis] in (1, x.dims.sizes[axis + shift])
    if not fits:
        raise ValueError(
            f"positions of shape {positions.shape} do not broadcast to {x.shape[:-1]}, "
            "the axes of x before its last"
        )
    return 0


cdef tuple with_positions_last(Array out, Array x, Array positions):
    """Moves the axes that share a position to the front, so that its angles are found once."""
    cdef int axis, last = x.dims.ndim - 1, shift = last - positions.dims.ndim
    cdef bint in_order = True
    for axis in range(positions.dims.ndim):
        in_order &= positions.dims.sizes[axis] == x.dims.sizes[axis + shift]
    if in_order:
        return out, x, positions
    own = [axis + shift for axis, length in enumerate(positions.shape) if length != 1]
    order = [*[axis for axis in range(last) if axis not in own], *own, last]
    lengths = [x.dims.sizes[axis] for axis in own]
    return permuted(out, order), permuted(x, order), reshape(positions, lengths)


def rope(x, positions, /, *, double base=10000.0, bint interleaved=False):
    """Rotary position embedding: pair i of a token turns by `position * base ** (-2 * i / width)`.

    `x` is (..., tokens, width), and `positions` broadcasts to all of its axes but the last. Pair i
    is the values i and i + width / 2, or with `interleaved` 2 i and 2 i + 1. Angles are found in
    float64. A float keeps its format.
    """
    cdef Array source = operand(x, device_among((positions,)))
    cdef Device device = source.storage.device
    if source.dtype.format.kind == kComplex:
        raise TypeError(f"rope takes real values, not {source.dtype}")
    if source.dims.ndim == 0 or source.dims.sizes[source.dims.ndim - 1] % 2:
        raise ValueError(f"rope needs a last axis of even length, but the shape is {source.shape}")
    if not (base > 0 and isfinite(base)):
        raise ValueError(f"the base of rope must be positive and finite, not {base}")
    cdef Array places = wide_values(type(source), positions, FLOAT64, device)
    check_positions(places, source)
    if source.dtype.lanes != 1:
        return lanes.lane_by_lane(
            rope, source.dims.ndim, source, places, base=base, interleaved=interleaved
        )

    cdef DType format = floating(source.dtype)
    cdef DType compute = FLOAT32 if format.format.fits_32 else FLOAT64
    cdef bint is_plain = format is compute or rounds_plainly(format, device)
    cdef Array out = source  # a quantized tensor's values are a new array
    if isinstance(x, Array) or not isinstance(x, Encoded):
        out = allocate(type(source), format if is_plain else compute, &source.dims, device)
    if count(&out.dims):
        target, values, own = with_positions_last(out, source, places)
        backend_of(device).rope(target, values, own, base, interleaved, compute)
    return out if is_plain else cast_into(allocate(type(out), format, &out.dims, device), out)
