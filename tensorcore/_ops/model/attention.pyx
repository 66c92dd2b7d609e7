"""Checks an attention's operands, chooses its formats, and hands it to the back end."""

from libc.math cimport isfinite, sqrt
from libc.stdint cimport int64_t

from tensorcore._backend.base cimport Backend, backend_of
from tensorcore._core.array cimport Array, Shape, copy_shape, count, same_shape, shape_tuple
from tensorcore._core.device cimport Device
from tensorcore._core.views cimport broadcast, broadcast_into, subview
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kBool, kComplex, kFloat
from tensorcore._dtypes.promotion cimport promote
from tensorcore._dtypes.registry cimport FLOAT32, FLOAT64
from tensorcore._ops.devices cimport allocate, check_same_device
from tensorcore._ops.exchange.importing cimport device_among, operand

from tensorcore._core.deferred import Deferred
from tensorcore._core.encoded import Encoded, block_view, planes_of
from tensorcore._ops.cast.convert import cast_into, rounds_plainly

cdef object chunks = Deferred("tensorcore._ops.model.attention_chunks")
cdef object lanes = Deferred("tensorcore._ops.model.lanes")


cdef object still_encoded(object x, Device device):
    return x if isinstance(x, Array) or isinstance(x, Encoded) else operand(x, device)


cdef inline Array codes_of(object x):
    """An array with the operand's shape and device."""
    return x if isinstance(x, Array) else planes_of(x)[0]


cdef inline int64_t heads_of(Array x) noexcept:
    return x.dims.sizes[x.dims.ndim - 3] if x.dims.ndim > 2 else 1


cdef inline int64_t tokens_of(Array x) noexcept:
    return x.dims.sizes[x.dims.ndim - 2]


cdef inline int64_t width_of(Array x) noexcept:
    return x.dims.sizes[x.dims.ndim - 1]


cdef int find_shape(Shape* dims, Array q, Array k, Array v) except -1:
    """The result's shape, with an axis of heads."""
    cdef Shape batch
    cdef Array x
    cdef str fault = None
    if min(q.dims.ndim, k.dims.ndim, v.dims.ndim) < 2:
        fault = "each needs an axis of tokens and a width"
    elif width_of(q) != width_of(k):
        fault = "the queries and the keys differ in width"
    elif heads_of(k) != heads_of(v) or tokens_of(k) != tokens_of(v):
        fault = "the keys and the values differ in their heads or tokens"
    elif heads_of(q) % heads_of(k) if heads_of(k) else heads_of(q):
        fault = "the queries' heads are not a multiple of the keys'"
    else:
        dims.ndim = 0
        try:
            for x in (q, k, v):
                copy_shape(&batch, &x.dims)
                batch.ndim = max(batch.ndim - 3, 0)
                broadcast_into(dims, &batch)
        except ValueError:
            fault = "their batch axes do not broadcast"
    if fault is not None:
        raise ValueError(f"attention got the shapes {q.shape}, {k.shape} and {v.shape}: {fault}")
    dims.ndim += 3
    set_last_axes(dims, heads_of(q), tokens_of(q), width_of(v))
    return 0


cdef inline void set_last_axes(Shape* dims, int64_t heads, int64_t tokens, int64_t width) noexcept:
    dims.sizes[dims.ndim - 3] = heads
    dims.sizes[dims.ndim - 2] = tokens
    dims.sizes[dims.ndim - 1] = width


cdef object in_batch(object x, const Shape* result):
    """A plain operand, broadcast to the result's batch axes."""
    if not isinstance(x, Array):
        return x
    cdef Shape dims
    copy_shape(&dims, result)
    set_last_axes(&dims, heads_of(x), tokens_of(x), width_of(x))
    return x if same_shape(&dims, &(<Array>x).dims) else broadcast(x, &dims)


cdef object as_read(object x, Backend backend):
    """The operand as the kernel takes it; None if it must be dequantized first."""
    if isinstance(x, Array):
        return x
    view = block_view(x)
    return view if backend.attention_can_read(view) else None


cdef Array checked_mask(Array mask, const Shape* result, int64_t length):
    cdef Shape dims
    if mask.dtype.format.kind != kBool and mask.dtype.format.kind != kFloat:
        raise TypeError(f"a mask holds booleans, or floats to add to the scores, not {mask.dtype}")
    copy_shape(&dims, result)
    dims.sizes[dims.ndim - 1] = length
    try:
        return broadcast(mask, &dims)
    except ValueError:
        raise ValueError(
            f"a mask of shape {mask.shape} does not broadcast to the scores' {shape_tuple(&dims)}"
        ) from None


cdef tuple formats_for(tuple operands):
    """The result's format, by matmul's rule, and the compute type."""
    cdef DType format, result = None, compute = FLOAT32
    for x in operands:
        if not isinstance(x, Array):
            continue
        format = (<Array>x).dtype
        if format.format.kind == kComplex:
            raise TypeError(f"attention takes real values, not {format}")
        if format.format.kind == kFloat and format.bits >= 16:
            result = format if result is None else promote(result, format)
        if not (format.format.fits_32 if format.format.kind == kFloat else format.bits <= 16):
            compute = FLOAT64
    return FLOAT32 if result is None else result, compute


def attention(q, k, v, /, *, causal=False, mask=None, scale=None):
    """`softmax(scale * q @ k.mT + mask) @ v`, without ever holding all of the scores.

    The shapes are (..., heads, tokens, width). `k` and `v` may be quantized, and may have fewer
    heads, each shared by a run of the queries' heads. With `causal`, a query sees no later key, and
    the queries are the last of the keys' positions. `mask` broadcasts to (..., heads, queries,
    keys): False hides a key, and floats are added. A query that sees no key gets zeros. `scale`
    defaults to 1 / sqrt(width). The result has the format that `matmul` gives floats.
    """
    cdef Shape dims
    cdef Device device = device_among((q, k, v, mask))
    cdef Array queries = operand(q, device), hidden = None
    k, v = still_encoded(k, device), still_encoded(v, device)
    cdef Array keys = codes_of(k), values = codes_of(v)
    device = queries.storage.device
    check_same_device(queries, keys)
    check_same_device(queries, values)
    if mask is not None:
        hidden = operand(mask, device)
        check_same_device(queries, hidden)
    find_shape(&dims, queries, keys, values)
    if max(queries.dims.ndim, keys.dims.ndim, values.dims.ndim) == 2:
        queries = subview(queries, None)
        return attention(queries, k, v, causal=causal, mask=hidden, scale=scale)[0]
    if hidden is not None and hidden.dtype.lanes != 1:
        raise TypeError(f"a mask has one lane, not {hidden.dtype}")
    if max(queries.dtype.lanes, keys.dtype.lanes, values.dtype.lanes) != 1:
        return lanes.lane_by_lane(
            attention, dims.ndim, queries, k, v, causal=causal, mask=hidden, scale=scale
        )

    cdef int64_t length = tokens_of(keys), width = width_of(keys)
    cdef int64_t diagonal = length - tokens_of(queries) if causal else length
    cdef double factor = 1 / sqrt(max(width, 1)) if scale is None else scale
    if not isfinite(factor):
        raise ValueError(f"the scale of attention must be finite, not {scale}")
    if hidden is not None:
        hidden = checked_mask(hidden, &dims, length)
    cdef DType format, compute
    format, compute = formats_for((queries, k, v))
    if count(&dims) == 0 or length == 0:
        return allocate(type(queries), format, &dims, device, True)
    cdef bint is_plain = format is compute or rounds_plainly(format, device)
    cdef Array out = allocate(type(queries), format if is_plain else compute, &dims, device)
    q, k, v = in_batch(queries, &dims), in_batch(k, &dims), in_batch(v, &dims)
    cdef bint has_kernel = compute is FLOAT32 and width != 0
    cdef Backend backend = backend_of(device)
    read_keys, read_values = as_read(k, backend), as_read(v, backend)
    if has_kernel and read_keys is not None and read_values is not None:
        backend.attention(out, None, q, read_keys, read_values, hidden, factor, diagonal)
    else:
        chunks.attend_in_chunks(out, q, k, v, hidden, factor, diagonal, has_kernel)
    return out if is_plain else cast_into(allocate(type(out), format, &dims, device), out)
