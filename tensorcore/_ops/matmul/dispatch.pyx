"""What every product shares once its axes are known: formats, precision, overflow and `out`."""

cimport cython
from libc.math cimport NAN
from libc.stdint cimport int64_t

from tensorcore._core.array cimport (
    Array, Shape, alias, check_writable, count, may_overlap, same_shape, shape_tuple,
)
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport ALLOCATOR, DIRECT, PRECISION
from tensorcore._core.policy.resolve cimport setting
from tensorcore._core.views cimport split_lanes, split_parts
from tensorcore._backend.cpu.matmul.operand_plan cimport start_factor, start_plane
from tensorcore._backend.cpu.matmul.operands cimport (
    DEPTH, LINE, NO_AXIS, Carrier, Factor, Portion, kBfloat16, kBig, kBigAndSmall, kF32, kF64,
    kFiniteBig, kI32, kI64, kSmall, kTf32, kWhole,
)
from tensorcore._backend.cpu.matmul.driver cimport run_product
from tensorcore._backend.cpu.matmul.problem cimport Product, Term
from tensorcore._backend.cpu.matmul.plan cimport plan_product
from tensorcore._backend.cpu.matmul.epilogue cimport Store, start_store
from tensorcore._backend.cpu.runtime cimport CACHED_MEMORY, DIRECT_MEMORY
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.float_mode cimport is_float32_value
from tensorcore._dtypes.format cimport Format, kBool, kComplex, kFloat, kInteger, kRaise
from tensorcore._dtypes.promotion cimport promote
from tensorcore._dtypes.registry cimport BOOL, FLOAT32, FLOAT64, INT32, INT64, dtype as as_dtype
from tensorcore._ops.cast.convert cimport LONG_WRITE, PLAIN, convert_into, resolve_cast_mode
from tensorcore._ops.devices cimport allocate, check_same_device, on_gpu, threads_for
from tensorcore._ops.exchange.importing cimport operand

from contextlib import nullcontext

from numpy import unravel_index

from tensorcore._core.deferred import Deferred
from tensorcore._core.encoded import Encoded
from tensorcore._core.interrupts import interrupt_deferred
from tensorcore._core.policy.resolve import product_precision
from tensorcore._ops.exchange.exporting import to_scalar

cdef int64_t ENDLESS_BLOCK = <int64_t>1 << 62
cdef dict SUM_FORMATS = {kF32: FLOAT32, kF64: FLOAT64, kI32: INT32, kI64: INT64}
cdef object gpu_products = Deferred("tensorcore._backend.cuda.matmul.dispatch")


@cython.final
@cython.no_gc
cdef class Operand:
    pass


cdef Operand new_operand(object source, Device device):
    """What is not a tensor goes to `device`, or else to the policy's."""
    cdef Operand made = Operand.__new__(Operand)
    if not isinstance(source, Array) and isinstance(source, Encoded):
        made.codes, made.quantized = source.codes, source
    else:
        made.codes = operand(source, device)
    return made


cdef inline int kind_of(Operand x) noexcept:
    return kFloat if x.quantized is not None else x.codes.dtype.format.kind


cdef inline bint are_narrow_integers(Operand a, Operand b) noexcept:
    cdef int bits = max(a.codes.dtype.bits, b.codes.dtype.bits)
    return max(kind_of(a), kind_of(b)) <= kInteger and bits <= 8


cdef inline DType deciding_format(Operand x):
    """The operand's format if it has a say in a float result's, else None."""
    cdef DType scalar = x.codes.dtype.scalar
    return scalar if x.quantized is None and kind_of(x) >= kFloat and scalar.bits >= 16 else None


cdef DType result_format(Operand a, Operand b, object requested):
    cdef int lanes = max(a.codes.dtype.lanes, b.codes.dtype.lanes)
    cdef int kind = max(kind_of(a), kind_of(b))
    cdef DType result, first = deciding_format(a), second = deciding_format(b)
    if min(a.codes.dtype.lanes, b.codes.dtype.lanes) not in (1, lanes):
        raise TypeError(f"{a.codes.dtype} and {b.codes.dtype} differ in their lanes")
    if requested is not None:
        result = as_dtype(requested)
        if result.format.kind < kind or result.lanes not in (1, lanes):
            raise TypeError(
                f"{result} cannot hold a product of {a.codes.dtype} and {b.codes.dtype}; "
                "cast the result"
            )
    elif kind == kBool:
        result = BOOL
    elif kind == kInteger:
        result = INT32
        if not are_narrow_integers(a, b):
            result = promote(a.codes.dtype.scalar, b.codes.dtype.scalar)
    elif first is None or second is None:
        result = first if first is not None else second if second is not None else FLOAT32
    else:
        result = promote(first, second)
    return result if result.lanes == lanes else result.with_lanes(lanes)


cdef inline bint fits_float32(const Format* format) noexcept:
    return format.fits_32 if format.kind == kFloat else format.bits <= 16


cdef bint factor_fits_float32(const Factor* factor) noexcept:
    return (
        fits_float32(factor.codes.format)
        and (factor.scales.data == NULL or fits_float32(factor.scales.format))
        and (factor.zeros.data == NULL or factor.zeros.format.fits_32)
        and is_float32_value(factor.tensor_scale)
    )


cdef Carrier accumulation(const Product* product, Operand a, Operand b, DType result) noexcept:
    if result.format.kind <= kInteger:
        return kI64 if result.bits == 64 or are_narrow_integers(a, b) else kI32
    if factor_fits_float32(&product.factors[0]) and factor_fits_float32(&product.factors[1]):
        return kF32 if result.real.bits <= 32 else kF64
    return kF64


cdef double tensor_scale_of(Operand x) except? -1:
    """Reading one on a GPU would wait, so there it is only 1 if float32 holds it, else NaN."""
    cdef Array given = x.quantized.tensor_scale
    if not on_gpu(given.storage.device):
        return to_scalar(given)
    check_same_device(x.codes, given)
    declared = x.quantized.scheme.tensor_scale
    return declared if declared is not True else 1 if given.dtype.format.fits_32 else NAN


cdef int describe(Factor* factor, Operand x, int batch_axes) except -1:
    start_factor(factor, split_lanes(x.codes), x.axes, batch_axes)
    if x.quantized is None:
        return 0
    cdef int axis, blocked = x.quantized.axis
    cdef Array scales = x.quantized.scales, zeros = x.quantized.zero_points
    factor.integral = False
    start_plane(&factor.scales, scales, x.axes, batch_axes)
    if zeros is not None:
        start_plane(&factor.zeros, zeros, x.axes, batch_axes)
    if x.quantized.tensor_scale is not None:
        factor.tensor_scale = tensor_scale_of(x)
    factor.block = x.quantized.scheme.block if scales.dims.sizes[blocked] > 1 else ENDLESS_BLOCK
    for axis in (*range(batch_axes), LINE, DEPTH):
        if x.axes[axis] == blocked:
            factor.blocked_axis = axis
    return 0


cdef inline int64_t length_of(Operand x, int axis) noexcept:
    return 1 if x.axes[axis] == NO_AXIS else x.codes.dims.sizes[x.axes[axis]]


cdef int64_t batch_length(Operand a, Operand b, int axis) except -1:
    cdef int64_t first = length_of(a, axis), second = length_of(b, axis)
    if first != second and first != 1 and second != 1:
        raise ValueError(
            f"the batch axes of the shapes {a.codes.shape} and {b.codes.shape} do not broadcast"
        )
    return second if first == 1 else first


cdef int find_shape(Shape* dims, Operand a, Operand b, int batch_axes) except -1:
    if length_of(a, DEPTH) != length_of(b, DEPTH):
        raise ValueError(
            f"cannot multiply the shapes {a.codes.shape} and {b.codes.shape}: the axes to sum over "
            f"have the lengths {length_of(a, DEPTH)} and {length_of(b, DEPTH)}"
        )
    cdef int axis
    for axis in range(batch_axes):
        dims.sizes[axis] = batch_length(a, b, axis)
    dims.ndim = batch_axes
    dims.sizes[dims.ndim] = length_of(a, LINE)
    dims.ndim += a.axes[LINE] != NO_AXIS
    dims.sizes[dims.ndim] = length_of(b, LINE)
    dims.ndim += b.axes[LINE] != NO_AXIS
    return 0


cdef inline bint is_float32(Operand x) noexcept:
    return x.quantized is None and x.codes.dtype.real is FLOAT32


cdef bint demands_precision(Device device, object precision, object allow_tf32) except -1:
    """False where TF32 is only permitted, so that the inputs need not be rounded."""
    if precision is not None or allow_tf32 is not None:
        return precision is not None
    return setting(device, PRECISION) is not None


cdef void add_term(Product* product, Term term, Portion left, Portion right) noexcept:
    term.portions[0], term.portions[1] = left, right
    product.terms[product.term_count] = term
    product.term_count += 1


cdef int set_terms(Product* product, Operand a, Operand b, int part, str precision) except -1:
    """The real products that add up to the real (0) or imaginary (1) part of the result."""
    cdef Term term
    cdef int first, second
    product.term_count = 0
    for first in range(1 + (kind_of(a) == kComplex)):
        second = first ^ part
        if second and kind_of(b) != kComplex:
            continue
        term.offsets[0] = first * a.codes.dtype.real.bits
        term.offsets[1] = second * b.codes.dtype.real.bits
        term.negated = first and second != a.conjugated
        if precision == "float32":
            add_term(product, term, kWhole, kWhole)
        elif precision == "tf32":
            add_term(product, term, kTf32, kTf32)
        elif precision == "bfloat16":
            add_term(product, term, kBfloat16, kBfloat16)
        else:
            # Two of tf32x3's three products share a factor, so one pass forms both.
            add_term(product, term, kSmall, kFiniteBig)
            add_term(product, term, kBig, kBigAndSmall)
    if product.term_count == 0:
        product.depth = 0
    return 0


cdef tuple run_on_cpu(Product* product, Carrier wanted, Array out, CastMode how):
    """Fills `out`, which has real scalars. Gives the index and the value of a misfit, or None."""
    cdef Store store
    cdef Device device = out.storage.device
    plan_product(product, wanted)
    start_store(&store, product, out, &how)
    cdef bint direct = <int>setting(device, ALLOCATOR) == DIRECT
    run_product(product, threads_for(device), &DIRECT_MEMORY if direct else &CACHED_MEMORY)
    return None if store.overflow_index < 0 else (store.overflow_index, store.overflowed)


cdef tuple gpu_operand(Operand x, int batch_axes):
    cdef int axis
    axes = [x.axes[axis] for axis in range(batch_axes)]
    return split_parts(split_lanes(x.codes)), x.quantized, (*axes, x.axes[LINE], x.axes[DEPTH])


cdef tuple run_on_gpu(
    Product* product, Operand a, Operand b, Carrier wanted, str mode, Array out, CastMode how
):
    cdef int batch_axes = product.batch.ndim
    cdef Term* terms = product.terms
    cdef int columns = out.dims.ndim - 1 if b.axes[LINE] != NO_AXIS else NO_AXIS
    cdef int rows = out.dims.ndim - 1 - (columns >= 0) if a.axes[LINE] != NO_AXIS else NO_AXIS
    return gpu_products.contract(
        out,
        (*range(batch_axes), rows, columns),
        gpu_operand(a, batch_axes),
        gpu_operand(b, batch_axes),
        tuple([
            (terms[i].offsets[0], terms[i].offsets[1], terms[i].negated)
            for i in range(product.term_count)
        ]),
        SUM_FORMATS[wanted],
        mode,
        how.rounding,
        how.overflow,
        (how.random_bits.key, how.random_bits.first, how.random_bits.domain),
    )


cdef int fill_part(
    Product* product, Operand a, Operand b, int part, int batch_axes, Carrier wanted, str mode,
    Array result, CastMode how,
) except -1:
    """Writes the real (0) or imaginary (1) parts of `result`."""
    cdef Array out = real_view(result, part, batch_axes)
    if on_gpu(out.storage.device):
        set_terms(product, a, b, part, "float32")
        overflowed = run_on_gpu(product, a, b, wanted, mode, out, how)
    else:
        set_terms(product, a, b, part, mode)
        overflowed = run_on_cpu(product, wanted, out, how)
    if overflowed is None:
        return 0
    index = [int(position) for position in unravel_index(overflowed[0], out.shape)]
    place = f" at index {index[0] if len(index) == 1 else tuple(index)}" if index else ""
    place = place if out is result else ""
    if out.dtype.format.kind == kFloat:
        raise OverflowError(f"{overflowed[1]}{place} does not fit {out.dtype}")
    raise OverflowError(
        f"the sum {int(overflowed[1])}{place} does not fit {out.dtype}; pass dtype=tc.int64"
    )


cdef bint sums_fit(const Product* product, const Format* target) noexcept:
    cdef double lowest = 0, highest = 0, x, y
    for x in (product.factors[0].lowest, product.factors[0].highest):
        for y in (product.factors[1].lowest, product.factors[1].highest):
            lowest, highest = min(lowest, x * y), max(highest, x * y)
    return lowest * product.depth >= target.lowest and highest * product.depth <= target.highest


cdef CastMode cast_mode_for(
    const Product* product, Operand a, Operand b, DType result, const Shape* dims
) except *:
    cdef const Format* target = &result.real.format
    cdef CastMode how = PLAIN
    if target.kind == kFloat and target.bits < 32:
        return resolve_cast_mode(
            a.codes.storage.device, count(dims) * result.lanes, None, None, None
        )
    if target.kind == kInteger and are_narrow_integers(a, b) and not sums_fit(product, target):
        how.overflow = kRaise
    return how


cdef bint reads(Operand x, Array out) except -1:
    if x.quantized is not None:
        for part in (x.quantized.scales, x.quantized.zero_points):
            if part is not None and may_overlap(part, out):
                return True
    return may_overlap(x.codes, out)


cdef int check_destination(object out, DType dtype, const Shape* dims, Array like) except -1:
    if not isinstance(out, Array):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    if (<Array>out).dtype is not dtype:
        raise TypeError(f"out has the format {out.dtype}, but the result has {dtype}")
    if not same_shape(&(<Array>out).dims, dims):
        raise ValueError(f"out has the shape {out.shape}, but the result has {shape_tuple(dims)}")
    check_same_device(out, like)
    return check_writable(out)


cdef int start_product(Product* product, Operand a, Operand b, int batch_axes, int lanes) except -1:
    """Everything but the terms. Lanes become the last batch axis."""
    cdef int axis
    for axis in range(batch_axes):
        product.batch.sizes[axis] = batch_length(a, b, axis)
    product.batch.ndim = batch_axes + (lanes > 1)
    product.batch.sizes[batch_axes] = lanes
    a.axes[batch_axes] = a.codes.dims.ndim if a.codes.dtype.lanes > 1 else NO_AXIS
    b.axes[batch_axes] = b.codes.dims.ndim if b.codes.dtype.lanes > 1 else NO_AXIS
    product.lines[0], product.lines[1] = length_of(a, LINE), length_of(b, LINE)
    product.depth = length_of(a, DEPTH)
    describe(&product.factors[0], a, product.batch.ndim)
    return describe(&product.factors[1], b, product.batch.ndim)


cdef Array real_view(Array out, int part, int batch_axes):
    """The real (0) or imaginary (1) parts, with any lanes after the batch axes."""
    if out.dtype is out.dtype.real:
        return out
    cdef Array view = alias(out)
    cdef int axis
    view.dtype, view.offset = out.dtype.real, out.offset + part * out.dtype.real.bits
    for axis in range(out.dims.ndim, batch_axes, -1):
        view.dims.sizes[axis], view.strides[axis] = out.dims.sizes[axis - 1], out.strides[axis - 1]
    view.dims.sizes[batch_axes], view.strides[batch_axes] = out.dtype.lanes, out.dtype.bits
    view.dims.ndim += 1
    return view


cdef Array contract(
    Operand a, Operand b, int batch_axes, object dtype, object precision, object allow_tf32,
    object out,
):
    """The sums over the operands' depth. The result has the batch axes, then their lines."""
    cdef Product product
    cdef Shape dims
    cdef Device device = a.codes.storage.device
    cdef DType format = result_format(a, b, dtype)
    cdef str mode = product_precision(device, precision, allow_tf32)
    check_same_device(a.codes, b.codes)
    find_shape(&dims, a, b, batch_axes)
    if out is not None:
        check_destination(out, format, &dims, a.codes)
    if count(&dims) == 0:
        return allocate(type(a.codes), format, &dims, device) if out is None else out

    start_product(&product, a, b, batch_axes, format.lanes)
    cdef Carrier wanted = accumulation(&product, a, b, format)
    cdef CastMode how = cast_mode_for(&product, a, b, format, &dims)
    if wanted != kF32 or not (is_float32(a) or is_float32(b)):
        mode = "float32"
    elif mode == "tf32" and not demands_precision(device, precision, allow_tf32):
        mode = "allow_tf32"
    cdef Array result = out
    if out is None or how.overflow == kRaise or reads(a, out) or reads(b, out):
        result = allocate(type(a.codes), format, &dims, device)
    fill_part(&product, a, b, 0, batch_axes, wanted, mode, result, how)
    if format.format.kind == kComplex:
        start_product(&product, a, b, batch_axes, format.lanes)
        how = cast_mode_for(&product, a, b, format, &dims)
        fill_part(&product, a, b, 1, batch_axes, wanted, mode, result, how)
    if out is None or result is out:
        return result
    with interrupt_deferred() if count(&dims) > LONG_WRITE else nullcontext():
        convert_into(out, result, &PLAIN)
    return out
