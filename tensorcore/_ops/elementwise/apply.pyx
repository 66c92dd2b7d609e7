"""Applies an elementwise operation: resolves its types, makes the output, calls the back end."""

cimport cython
from libc.stdint cimport uint64_t

from tensorcore._backend.base cimport backend_of
from tensorcore._backend.cast_mode cimport CastMode, is_default
from tensorcore._backend.plans.elementwise cimport WHERE, Operation, Step, has_domain, new_step
from tensorcore._core.array cimport (
    Array, Shape, count, is_contiguous, parse_shape, same_shape, shape_tuple,
)
from tensorcore._core.device cimport Device
from tensorcore._core.symbolic cimport Symbolic
from tensorcore._core.views cimport broadcast_into, split_lanes, split_parts, subview
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.float_mode cimport enter_default_float_mode, restore_float_mode
from tensorcore._dtypes.format cimport kBool, kComplex, kFloat, kInteger
from tensorcore._dtypes.promotion cimport promote
from tensorcore._dtypes.registry cimport BOOL
from tensorcore._ops.cast.convert cimport (
    PLAIN, cast_into, check_overflow, converted, resolve_cast_mode,
)
from tensorcore._ops.devices cimport allocate
from tensorcore._ops.elementwise.operands cimport (
    as_bools, gather_operands, is_number, number_as, number_input,
)
from tensorcore._ops.elementwise.outputs cimport (
    as_input, make_output, native_if_integer, overwrites_much, takes_chunks, takes_directly,
)
from tensorcore._ops.elementwise.resolve cimport TypeRules, common_dtype, resolve
from tensorcore._ops.exchange.importing cimport as_array, device_among, operand

from functools import partial
from inspect import Parameter, Signature

from numpy import generic

from tensorcore._core.encoded import Encoded
from tensorcore._core.interrupts import interrupt_deferred
from tensorcore._ops.delegate import delegate_arithmetic, write_result
from tensorcore._ops.elementwise.chunks import CHUNK_VALUES, chunk_values, in_chunks

# These act on the real and imaginary parts separately, so the real kernels serve.
cdef frozenset BY_PARTS = frozenset(["add", "subtract", "negative", "positive"])


cpdef bint is_operand(object value) except -1:
    """Whether an operator should take this, rather than leave it to the other side."""
    if isinstance(value, (Array, int, float, complex, list, tuple, generic, Encoded, Symbolic)):
        return True
    return hasattr(value, "__dlpack__") and not isinstance(value, type)


cdef inline Symbolic symbol_among(tuple arguments, object out):
    for value in arguments:
        if isinstance(value, Symbolic):
            return <Symbolic>value
    return <Symbolic>out if isinstance(out, Symbolic) else None


@cython.final
cdef class Elementwise(TypeRules):
    def __init__(self, str name, str doc, str takes, integers=None, bools=None, numbers=None):
        TypeRules.__init__(self, name, takes, integers, bools, numbers)
        vars(self).update(__name__=name, __qualname__=name, __doc__=doc, __module__="tensorcore")

    @property
    def __signature__(self):
        arity = self.operation.arity
        names = ["x"] if arity == 1 else [f"x{number + 1}" for number in range(arity)]
        inputs = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]
        return Signature([*inputs, Parameter("out", Parameter.KEYWORD_ONLY, default=None)])

    def __call__(self, *arguments, out=None):
        if len(arguments) != self.operation.arity:
            raise TypeError(f"{self.__name__}{self.__signature__} got {len(arguments)} inputs")
        return self.apply(arguments, out)

    def __get__(self, instance, owner):
        """With this, `inspect` and `help` take the object for a function."""
        return self

    def __reduce__(self):
        return self.__name__

    def __repr__(self):
        return f"<tensorcore.{self.__name__}>"

    cdef object apply(self, tuple arguments, object out):
        cdef Array target = None if out is not None else apply_if_alike(self, None, arguments)
        if target is not None:
            return target
        cdef Symbolic symbol = symbol_among(arguments, out)
        if symbol is not None:
            return symbol.record(self, arguments, out)
        # Python numbers are converted below, which another library's flush-to-zero would spoil.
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
            target = apply_in_chunks(self, arguments, out)
            if target is not None:
                return target
        cdef list operands = gather_operands(arguments, out)
        if self.makes_bools:
            if out is None and copies_much(tuple(operands), True):
                return apply_in_chunks(self, tuple(operands), None)
            operands = [as_bools(value) for value in operands]
        cdef Step step = resolve(self, operands)
        if step.dtype.format.kind == kComplex:
            return apply_complex(self, step, operands, out)
        if step.operation is not self.operation:
            if step.operation.arity < len(operands):
                operands.pop()
                arguments = (operands[0],)
            target = None if out is not None else apply_if_alike(self, step, arguments)
            if target is not None:
                return target
        cdef DType result = step.dtype
        if step.operation.is_predicate:
            result = BOOL if result.lanes == 1 else BOOL.with_lanes(result.lanes)
        target = make_output(operands, result, out)
        if takes_directly(target.dtype, result):
            return run(step, operands, target)
        cdef Array whole = run(step, operands, make_output(operands, result, None))
        return cast_into(target, whole, None, native_if_integer(target))


cdef bint copies_much(tuple arguments, bint to_bools) except -1:
    """Whether a large input would be dequantized, or converted to bools."""
    for value in arguments:
        if isinstance(value, Array):
            if not to_bools or (<Array>value).dtype.format.kind == kBool:
                continue
        elif type(value) is float or type(value) is int or not isinstance(value, Encoded):
            continue
        if value.size > CHUNK_VALUES and value.size > chunk_values(value.device):
            return True
    return False


cdef Array apply_in_chunks(object function, tuple arguments, object out):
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
    if out is not None and not (isinstance(out, Array) and takes_chunks(out, operands, &dims)):
        return None
    return in_chunks(function, operands, shape_tuple(&dims), device, out)


@cython.boundscheck(False)
@cython.wraparound(False)
cdef Array apply_if_alike(TypeRules rules, Step step, tuple arguments):
    """The result, if the arguments are contiguous tensors with nothing to promote or broadcast.

    `step` may be None. It is then resolved only if the back end has no shortcut.
    """
    if not isinstance(arguments[0], Array):
        return None
    cdef Operation operation = rules.operation if step is None else step.operation
    cdef Array out, first = <Array>arguments[0]
    cdef DType dtype = first.dtype
    cdef Device device = first.storage.device
    cdef bint of_floats = dtype.format.kind == kFloat and rules.takes_floats
    if dtype.lanes != 1:
        return None
    if not (of_floats or (dtype.format.kind == kInteger and has_domain(operation, dtype))):
        return None
    cdef Array other
    cdef Py_ssize_t i
    for i in range(1, len(arguments)):
        if not isinstance(arguments[i], Array):
            return None
        other = <Array>arguments[i]
        if other.dtype is not dtype or other.storage.device is not device:
            return None
        if not (same_shape(&other.dims, &first.dims) and is_contiguous(other)):
            return None
    if not is_contiguous(first):
        return None
    out = allocate(type(first), BOOL if operation.is_predicate else dtype, &first.dims, device)
    cdef bint follows_policy = of_floats and dtype.bits < 32
    if not follows_policy or is_default(resolve_cast_mode(device, 0, None, None, None)):
        if backend_of(device).map_small(operation, out, arguments):
            return out
    cdef list operands = list(arguments)
    return run(resolve(rules, operands) if step is None else step, operands, out)


cdef Array run(Step step, list operands, Array out):
    """Replaces each of `operands` by the array that the back end reads."""
    cdef Device device = out.storage.device
    cdef CastMode mode = PLAIN
    if out.dtype.format.kind == kFloat and out.dtype.bits < 32:
        mode = resolve_cast_mode(device, count(&out.dims) * out.dtype.lanes, None, None, None)
    cdef int i
    for i in range(len(operands)):
        if isinstance(operands[i], Array):
            operands[i] = as_input(<Array>operands[i], out)
        else:
            operands[i] = number_input(operands[i], step, out)
    cdef Array scalars = split_lanes(out)
    overflowed = backend_of(device).map((step,), scalars, operands, &mode)
    check_overflow(overflowed, step.compute_type, scalars)
    return out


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


cdef Array apply_complex(Elementwise op, Step step, list operands, object out):
    cdef DType dtype = step.dtype, result = dtype.real if op.__name__ == "abs" else dtype.scalar
    result = (BOOL if step.operation.is_predicate else result).with_lanes(dtype.lanes)
    cdef Array target = make_output(operands, result, out)
    if op.__name__ in BY_PARTS and all(
        [isinstance(value, Array) and value.dtype is dtype for value in (target, *operands)]
    ):
        inputs = [split_parts(as_input(value, target)) for value in operands]
        run(resolve(op, inputs), inputs, split_parts(split_lanes(target)))
        return target
    inputs = [
        as_array(type(target), as_input(value, target), step.compute_type, target.storage.device)
        if isinstance(value, Array)
        else number_as(value, step.compute_type, target)
        for value in operands
    ]
    values = delegate_arithmetic(partial(call_library, op.__name__), *inputs, work=target.size)
    write_result(split_lanes(target), values)
    return target


def where(condition, x1, x2, /, *, out=None):
    """Elements of `x1` where `condition` is true, and of `x2` elsewhere."""
    cdef Symbolic symbol = symbol_among((condition, x1, x2), out)
    if symbol is not None:
        return symbol.record(None, (condition, x1, x2), out)
    if not overwrites_much((condition, x1, x2), out):
        return choose(condition, x1, x2, out)
    with interrupt_deferred():
        return choose(condition, x1, x2, out)


cdef object choose(condition, x1, x2, out):
    if copies_much((condition, x1, x2), False):
        result = apply_in_chunks(where, (condition, x1, x2), out)
        if result is not None:
            return result
    device = device_among((condition, x1, x2, out))
    cdef Array mask = as_bools(operand(condition, device))
    cdef list operands = gather_operands((x1, x2), mask)
    cdef DType dtype = common_dtype(operands)
    if mask.dtype.lanes != 1:
        dtype = dtype.with_lanes(promote(dtype, mask.dtype).lanes)
    cdef Array target = make_output([mask, *operands], dtype, out)
    if target.dtype is not dtype:
        return cast_into(target, where(mask, x1, x2), None, native_if_integer(target))

    # The kernel moves codes, so values pass through untouched.
    cdef bint has_parts = dtype.format.kind == kComplex
    cdef Array scalars = split_parts(split_lanes(target))
    cdef list inputs = [as_input(mask, target)]
    if has_parts:
        inputs[0] = subview(inputs[0], (Ellipsis, None))
    for value in operands:
        if not isinstance(value, Array):
            value = number_as(value, dtype.scalar, target)
        elif has_parts and value.dtype.scalar is not dtype.scalar:
            value = converted(value, dtype.with_lanes(value.dtype.lanes))
        inputs.append(split_parts(as_input(value, target)))
    cdef Step step = new_step(WHERE, dtype, dtype.real)
    backend_of(target.storage.device).map((step,), scalars, inputs, &PLAIN)
    return target
