"""Applies an elementwise operation: promotes, broadcasts, picks a kernel and runs the tiles."""

cimport cython
from libc.math cimport INFINITY, floor, frexp, isinf, ldexp
from libc.stdint cimport int64_t, uint64_t

from tensorcore._core.array cimport (
    Array, Shape, count, is_contiguous, may_overlap, parse_shape, same_elements, same_shape,
    shape_tuple,
)
from tensorcore._core.device cimport CPU
from tensorcore._core.views cimport broadcast_into, split_lanes, split_parts, subview
from tensorcore._backend.cpu.elementwise.kernels cimport (
    cost_of, find_op, is_small, kernel_for, run_small, where_kernel,
)
from tensorcore._backend.cpu.runtime cimport TileKernel
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.elementwise.tiles cimport TileJob, add_input, start_job
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.float_mode cimport enter_default_float_mode, restore_float_mode
from tensorcore._dtypes.format cimport (
    kBool, kComplex, kFloat, kInteger, kNative, kNearestEven, kRaise, kStochastic,
)
from tensorcore._dtypes.promotion cimport compute_dtype, floating, promote, promote_python
from tensorcore._dtypes.registry cimport (
    BOOL, COMPLEX128, FLOAT64, INT8, INT32, INT64, UINT8, UINT64,
)
from tensorcore._ops.elementwise.outputs cimport (
    as_input, make_output, native_if_integer, takes_directly,
)
from tensorcore._ops.cast.convert cimport (
    LONG_WRITE, PLAIN, cast_into, converted, resolve_cast_mode, run_on_gpu, run_or_raise,
)
from tensorcore._ops.devices cimport allocate, on_gpu
from tensorcore._ops.exchange.importing cimport as_array, device_among, operand

from functools import partial
from inspect import Parameter, Signature

from numpy import generic

from tensorcore._core.deferred import Deferred
from tensorcore._core.encoded import Encoded
from tensorcore._core.interrupts import interrupt_deferred
from tensorcore._ops.elementwise.chunks import PIECE_VALUES, in_pieces, piece_values
from tensorcore._ops.delegate import delegate_arithmetic, write_result

cdef object gpu = Deferred("tensorcore._backend.cuda.elementwise.functors")
cdef object gpu_maps = Deferred("tensorcore._backend.cuda.elementwise.maps")

# These treat the two parts of a complex number alike, and apart.
cdef frozenset BY_PARTS = frozenset(["add", "subtract", "negative", "positive"])


cdef inline bint is_number(object value) except -1:
    """A Python number. NumPy's scalars have a format, and count as arrays."""
    return isinstance(value, (int, float, complex)) and not isinstance(value, generic)


cdef int number_kind(object number) noexcept:
    if isinstance(number, int):
        return kBool if isinstance(number, bool) else kInteger
    return kFloat if isinstance(number, float) else kComplex


cpdef bint is_operand(object value) except -1:
    """Whether an operator should take this, rather than leave it to the other side."""
    if isinstance(value, (Array, int, float, complex, list, tuple, generic, Encoded)):
        return True
    return hasattr(value, "__dlpack__") and not isinstance(value, type)


cdef list gather_operands(tuple arguments, object beside):
    """Arrays, and Python numbers as they are; but at least one array. `beside` may be a tensor."""
    cdef list operands = list(arguments)
    cdef bint has_array = False
    cdef int i
    for i in range(len(operands)):
        if not isinstance(operands[i], Array):
            if is_number(operands[i]):
                continue
            operands[i] = operand(operands[i], device_among((*arguments, beside)))
        has_array = True
    if not has_array:
        kinds = [number_kind(number) for number in operands]
        i = kinds.index(max(kinds))
        operands[i] = operand(operands[i], device_among((beside,)))
    return operands


cdef DType common_dtype(list operands):
    cdef DType dtype = None
    for value in operands:
        if isinstance(value, Array):
            dtype = (<Array>value).dtype if dtype is None else promote(dtype, (<Array>value).dtype)
    for value in operands:
        if not isinstance(value, Array):
            dtype = promote_python(dtype, value)
    return dtype


cdef inline bint in_range(object integer, DType dtype) except -1:
    return dtype.format.lowest <= integer <= dtype.format.highest


cdef Array number_input(object number, DType dtype, DType computed, Array out):
    """A Python number, in 64 bits on the CPU. `dtype` is the operation's format."""
    cdef Shape scalar
    cdef DType wide = FLOAT64
    scalar.ndim = 0
    if computed.format.kind != kFloat:
        wide = INT64 if dtype.format.is_signed else UINT64
        if not in_range(number, dtype):
            as_array(type(out), number, dtype.scalar, out.storage.device)  # raises
    elif dtype.format.kind == kInteger and not in_range(number, dtype):
        number = INFINITY if number > 0 else -INFINITY
    cdef Array array = allocate(type(out), wide, &scalar, CPU)
    if wide is FLOAT64:
        (<double*>array.storage.data)[0] = number
    elif wide is INT64:
        (<int64_t*>array.storage.data)[0] = number
    else:
        (<uint64_t*>array.storage.data)[0] = number
    return array


cdef Array number_as(object number, DType dtype, Array out):
    """A Python number in a scalar format. The policy has a say only in floats under 32 bits."""
    if dtype.format.kind < kFloat or dtype.real.bits < 32:
        return as_array(type(out), number, dtype, out.storage.device)
    cdef DType wide = FLOAT64 if dtype.format.kind == kFloat else COMPLEX128
    return converted(as_array(type(out), number, wide, out.storage.device), dtype)


@cython.final
cdef class Elementwise:
    # `takes` lists the kinds of format that the kernel serves: bool, integer, float, complex.
    # `integers` and `bools` are operations that stand in for those kinds. With neither, a
    # function of floats converts integers and bools, and a function of bools converts anything.
    # `numbers` has functions of one float that stand in where the second argument is that number.
    def __init__(self, str name, str doc, str takes, integers=None, bools=None, numbers=None):
        kinds = takes.split()
        self.kernels = find_op(name)
        self.takes_floats, self.takes_complex = "float" in kinds, "complex" in kinds
        self.takes_bools = "bool" in kinds
        self.makes_bools = kinds == ["bool"]
        self.makes_floats = "integer" not in kinds and integers is None and self.takes_floats
        self.on_integers, self.on_bools, self.by_number = integers, bools, numbers
        vars(self).update(__name__=name, __qualname__=name, __doc__=doc, __module__="tensorcore")

    @property
    def __signature__(self):
        arity = self.kernels.arity
        names = ["x"] if arity == 1 else [f"x{number + 1}" for number in range(arity)]
        inputs = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]
        return Signature([*inputs, Parameter("out", Parameter.KEYWORD_ONLY, default=None)])

    def __call__(self, *arguments, out=None):
        if len(arguments) != self.kernels.arity:
            raise TypeError(f"{self.__name__}{self.__signature__} got {len(arguments)} inputs")
        return self.apply(arguments, out)

    def __reduce__(self):
        return self.__name__

    def __repr__(self):
        return f"<tensorcore.{self.__name__}>"

    cdef object apply(self, tuple arguments, object out):
        cdef Array target = None if out is not None else apply_if_alike(self, arguments)
        if target is not None:
            return target
        # Python numbers are compared and converted on the way to the kernel.
        cdef uint64_t mode = enter_default_float_mode()
        try:
            if not overwrites_much(arguments, out):
                return self.promote_and_run(arguments, out)
            with interrupt_deferred():
                return self.promote_and_run(arguments, out)
        finally:
            restore_float_mode(mode)

    cdef object promote_and_run(self, tuple arguments, object out):
        cdef Array target
        if copies_much(arguments, False):
            target = apply_in_pieces(self, arguments, out)
            if target is not None:
                return target
        cdef list operands = gather_operands(arguments, out)
        if self.makes_bools:
            if out is None and copies_much(tuple(operands), True):
                return apply_in_pieces(self, tuple(operands), None)
            operands = [as_bools(value) for value in operands]
        cdef DType dtype = common_dtype(operands)
        cdef int kind = dtype.format.kind
        if kind < kFloat and self.makes_floats:
            dtype = floating(dtype)
        elif kind == kBool and self.on_bools is not None:
            return self.on_bools.apply(arguments, out)
        elif kind == kInteger and self.on_integers is not None:
            return self.on_integers.apply(arguments, out)
        elif kind == kFloat and self.by_number is not None and has_stand_in(self, operands, dtype):
            return (<Elementwise>self.by_number[operands[1]]).apply((operands[0],), out)
        elif kind == kComplex and self.takes_complex:
            return apply_complex(self, operands, dtype, out)
        elif kind == kComplex or not (
            self.takes_bools if kind == kBool else self.takes_floats or kind == kInteger
        ):
            raise TypeError(f"{self.__name__} is not defined for {dtype}")

        cdef DType result = dtype
        if self.kernels.predicate:
            result = BOOL if dtype.lanes == 1 else BOOL.with_lanes(dtype.lanes)
        target = make_output(operands, result, out)
        if takes_directly(target.dtype, result):
            return run(self, operands, dtype, target)
        cdef Array whole = self.apply(tuple(operands), None)
        return cast_into(target, whole, None, native_if_integer(target))


cdef bint overwrites_much(tuple arguments, object out) except -1:
    """Whether stopping halfway would leave an input neither old nor new."""
    if not isinstance(out, Array) or count(&(<Array>out).dims) <= LONG_WRITE:
        return False
    for value in arguments:
        if isinstance(value, Array) and may_overlap(<Array>out, <Array>value):
            return True
    return False


cdef bint has_stand_in(Elementwise op, list operands, DType dtype) except -1:
    x, y = operands
    if isinstance(y, Array) or y not in op.by_number:
        return False
    return dtype is (floating(x.dtype) if (<Elementwise>op.by_number[y]).makes_floats else x.dtype)


cdef bint copies_much(tuple arguments, bint to_bools) except -1:
    """Whether a large input would be dequantized, or converted to bools."""
    for value in arguments:
        if isinstance(value, Array):
            if not to_bools or (<Array>value).dtype.format.kind == kBool:
                continue
        elif not isinstance(value, Encoded):
            continue
        if value.size > PIECE_VALUES and value.size > piece_values(value.device):
            return True
    return False


cdef Array apply_in_pieces(object function, tuple arguments, object out):
    """None if `out` must be written in one go."""
    cdef Shape dims, own
    cdef list operands = []
    device = device_among(arguments)
    dims.ndim = 0
    for value in arguments:
        if not is_number(value):
            value = value if isinstance(value, Encoded) else operand(value, device)
            parse_shape(value.shape, &own)
            broadcast_into(&dims, &own)
        operands.append(value)
    if out is not None and not (isinstance(out, Array) and takes_pieces(out, operands, &dims)):
        return None
    return in_pieces(function, operands, shape_tuple(&dims), device, out)


cdef bint takes_pieces(Array out, list operands, const Shape* dims) except -1:
    """Not if a piece could change a later one's input, or if the modes count the values."""
    cdef CastMode how = resolve_cast_mode(out.storage.device, 0, None, None, None)
    if how.rounding == kStochastic or how.overflow == kRaise or not same_shape(&out.dims, dims):
        return False
    for value in operands:
        if isinstance(value, Encoded):
            for part in (value.codes, value.scales, value.zero_points, value.tensor_scale):
                if part is not None and may_overlap(out, part):
                    return False
        elif isinstance(value, Array) and may_overlap(out, value):
            if not same_elements(out, value):
                return False
    return True


cdef inline bint is_default(CastMode cast_mode) noexcept:
    """Whether these are the modes of the fused kernels."""
    return cast_mode.rounding == kNearestEven and cast_mode.overflow == kNative


cdef Array apply_if_alike(Elementwise op, tuple arguments):
    """The result, if the arguments are packed tensors with nothing to promote or broadcast."""
    if not isinstance(arguments[0], Array):
        return None
    cdef Array out, first = <Array>arguments[0]
    cdef DType dtype = first.dtype
    cdef TileKernel kernel = kernel_for(op.kernels, dtype)
    cdef bint of_floats = dtype.format.kind == kFloat and op.takes_floats
    if dtype.lanes != 1 or not (of_floats or (dtype.format.kind == kInteger and kernel)):
        return None
    for value in arguments:
        if not (
            isinstance(value, Array)
            and (<Array>value).dtype is dtype
            and (<Array>value).storage.device is CPU
            and same_shape(&(<Array>value).dims, &first.dims)
            and is_contiguous(<Array>value)
        ):
            return None
    cdef bint directly = kernel and is_small(op.kernels, first) and dtype.bits & 7 == 0
    if not (directly or of_floats):
        return None
    if directly and of_floats and dtype.bits < 32:
        directly = is_default(resolve_cast_mode(CPU, 0, None, None, None))
    out = allocate(type(first), BOOL if op.kernels.predicate else dtype, &first.dims, CPU)
    if not directly:
        return run(op, list(arguments), dtype, out)
    run_small(kernel, out, arguments)
    return out


cdef object as_bools(object value):
    if not isinstance(value, Array):
        return bool(value)
    cdef Array array = <Array>value
    if array.dtype.format.kind == kBool:
        return array
    return converted(array, BOOL.with_lanes(array.dtype.lanes))


cdef bint float32_blurs(list operands) except -1:
    """Whether a threshold would become zero or infinite, or be rounded beside integers."""
    cdef bint has_floats = False, rounded = False
    cdef double wide
    cdef float narrow
    for value in operands:
        if isinstance(value, Array):
            has_floats |= (<Array>value).dtype.format.kind == kFloat
            continue
        wide = value
        narrow = <float>wide
        if narrow != wide and (narrow == 0 or isinf(narrow)):
            return True
        rounded |= narrow != wide
    return rounded and not has_floats


cdef DType computed_in(Elementwise op, list operands, DType dtype):
    """The scalar format that the kernel reads."""
    cdef DType own
    if dtype.format.kind == kFloat:
        for value in operands:
            if isinstance(value, Array):
                own = (<Array>value).dtype
                if own.format.kind == kFloat and not own.format.fits_32:
                    return FLOAT64
                if own.format.kind == kInteger and own.bits >= 32 and op.kernels.predicate:
                    return FLOAT64
        return FLOAT64 if op.kernels.predicate and float32_blurs(operands) else compute_dtype(dtype)
    if op.kernels.predicate:
        for value in operands:
            if not isinstance(value, Array) and not in_range(value, dtype):
                return FLOAT64
    if kernel_for(op.kernels, dtype.scalar) and (dtype.format.kind != kBool or op.makes_bools):
        return dtype.scalar
    own = INT8 if dtype.format.is_signed else UINT8
    return own if dtype.format.kind == kInteger and kernel_for(op.kernels, own) else INT32


cdef bint holds_exactly(DType dtype, double number) noexcept:
    """Whether the number is zero or a normal value of a float format."""
    cdef int exponent
    cdef double significand = ldexp(frexp(number, &exponent), dtype.format.mantissa_bits + 1)
    if significand != floor(significand) or isinf(number):
        return False
    return -dtype.format.bias < exponent - 1 <= dtype.format.max_exponent


cdef bint all_have_format(list operands, Array out) except -1:
    """On the CPU, so does a Python number that 16 bits hold. Fewer bits gain more by a table."""
    for value in operands:
        if isinstance(value, Array):
            if (<Array>value).dtype is not out.dtype:
                return False
        elif on_gpu(out.storage.device) or out.dtype.bits != 16:
            return False
        elif not holds_exactly(out.dtype, value):
            return False
    return True


cdef Array run(Elementwise op, list operands, DType dtype, Array out):
    cdef DType computed = computed_in(op, operands, dtype)
    cdef CastMode cast_mode = PLAIN
    if out.dtype.format.kind == kFloat and out.dtype.bits < 32:
        cast_mode = resolve_cast_mode(
            out.storage.device, count(&out.dims) * out.dtype.lanes, None, None, None
        )
        if (
            is_default(cast_mode)
            and kernel_for(op.kernels, out.dtype.scalar)
            and all_have_format(operands, out)
        ):
            computed = out.dtype.scalar

    cdef int i
    for i in range(len(operands)):
        if isinstance(operands[i], Array):
            operands[i] = as_input(<Array>operands[i], out)
        else:
            operands[i] = number_input(operands[i], dtype, computed, out)
    cdef Array scalars = split_lanes(out)
    if on_gpu(out.storage.device):
        launch(op, operands, dtype, computed, scalars, &cast_mode)
        return out
    cdef TileJob job
    cdef DType result = BOOL if op.kernels.predicate else computed
    start_job(&job, scalars, result, &cast_mode)
    job.kernel = kernel_for(op.kernels, computed)
    job.parameters, job.cost = &dtype.format, cost_of(op.kernels, computed)
    for array in operands:
        add_input(&job, <Array>array, computed)
    run_or_raise(&job, scalars, result)
    return out


cdef int launch(
    Elementwise op, list inputs, DType dtype, DType computed, Array out, const CastMode* cast_mode
) except -1:
    name = op.kernels.name.decode()
    if computed.format.kind == kFloat and computed.bits == 16:
        if gpu.run_in_halves(name, out, inputs):
            return 0
    lanes = gpu.lane_format(computed)
    functor = gpu.functor_for(name, lanes, dtype)
    result = BOOL if op.kernels.predicate else lanes
    return run_on_gpu(out, result, [(array, lanes) for array in inputs], functor, cast_mode)


def call_library(name, library, *views):
    values = getattr(library, name)(*views)
    if name == "expm1":  # NumPy's departs from the standard at zero, infinities and NaN
        ordinary = library.isfinite(views[0]) & (views[0] != 0)
        return library.where(ordinary, values, library.exp(views[0]) - 1)
    if name == "tanh":  # at infinity NumPy's zero has the sign of sin(2y), and the standard's of y
        values, z = library.asarray(values), views[0]
        at_infinity = library.isinf(z.real) & library.isfinite(z.imag)
        values.imag[...] = library.where(at_infinity, z.imag * 0.0, values.imag)
    return values


cdef Array apply_complex(Elementwise op, list operands, DType dtype, object out):
    cdef DType computed = compute_dtype(dtype)
    cdef DType result = dtype.real if op.__name__ == "abs" else dtype.scalar
    result = (BOOL if op.kernels.predicate else result).with_lanes(dtype.lanes)
    cdef Array target = make_output(operands, result, out)
    if op.__name__ in BY_PARTS and target.dtype is dtype and all_have_format(operands, target):
        inputs = [split_parts(as_input(value, target)) for value in operands]
        run(op, inputs, dtype.real, split_parts(split_lanes(target)))
        return target
    inputs = [
        as_array(type(target), as_input(value, target), computed, target.storage.device)
        if isinstance(value, Array)
        else number_as(value, computed, target)
        for value in operands
    ]
    values = delegate_arithmetic(partial(call_library, op.__name__), *inputs, work=target.size)
    write_result(split_lanes(target), values)
    return target


def where(condition, x1, x2, /, *, out=None):
    """Elements of `x1` where `condition` is true, and of `x2` elsewhere."""
    if not overwrites_much((condition, x1, x2), out):
        return choose(condition, x1, x2, out)
    with interrupt_deferred():
        return choose(condition, x1, x2, out)


cdef object choose(condition, x1, x2, out):
    if copies_much((condition, x1, x2), False):
        result = apply_in_pieces(where, (condition, x1, x2), out)
        if result is not None:
            return result
    device = device_among((condition, x1, x2, out))
    cdef Array mask = as_bools(operand(condition, device))
    cdef list operands = gather_operands((x1, x2), mask)
    cdef DType dtype = common_dtype(operands)
    if mask.dtype.lanes != 1:
        dtype = dtype.with_lanes(promote(dtype, mask.dtype).lanes)
    cdef Array array, target = make_output([mask, *operands], dtype, out)
    if target.dtype is not dtype:
        return cast_into(target, where(mask, x1, x2), None, native_if_integer(target))

    # The kernel moves codes, so values pass through untouched.
    cdef bint has_parts = dtype.format.kind == kComplex
    cdef Array scalars = split_parts(split_lanes(target))
    cdef list inputs = [as_input(mask, target)]
    cdef TileJob job
    if has_parts:
        inputs[0] = subview(inputs[0], (Ellipsis, None))
    for value in operands:
        if not isinstance(value, Array):
            value = number_as(value, dtype.scalar, target)
        elif has_parts and value.dtype.scalar is not dtype.scalar:
            value = converted(value, dtype.with_lanes(value.dtype.lanes))
        inputs.append(split_parts(as_input(value, target)))
    if on_gpu(target.storage.device):
        seen = list(zip(inputs, (BOOL, dtype.real, dtype.real)))
        run_on_gpu(scalars, dtype.real, seen, gpu_maps.WHERE, &PLAIN)
        return target
    start_job(&job, scalars, dtype.real, &PLAIN)
    job.kernel = where_kernel(dtype.real)
    add_input(&job, inputs[0], BOOL)
    for array in inputs[1:]:
        add_input(&job, array, dtype.real)
    run_or_raise(&job, scalars, dtype.real)
    return target
