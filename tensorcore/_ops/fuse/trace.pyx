# cython: boundscheck=False, wraparound=False
"""Stand-ins for a fused function's tensors, which record what it does with them.

The record holds shapes, formats and modes, but no values. Those are in the trace's slots.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.elementwise cimport WHERE, Operation, Step
from tensorcore._core.array cimport (
    Array, Shape, check_ndim, check_writable, copy_shape, count, is_contiguous, parse_shape,
    same_shape, shape_tuple,
)
from tensorcore._core.counters cimport ROUNDING_BITS
from tensorcore._core.device cimport Device
from tensorcore._core.policy.resolve cimport current_stream
from tensorcore._core.symbolic cimport Symbolic
from tensorcore._core.views cimport broadcast_into
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.float_mode cimport enter_default_float_mode, restore_float_mode
from tensorcore._dtypes.format cimport (
    kBool, kComplex, kFloat, kInteger, kNative, kNearestEven, kStochastic,
)
from tensorcore._dtypes.promotion cimport compute_dtype, promote
from tensorcore._dtypes.registry cimport BOOL, FLOAT32, FLOAT64, INT64, dtype as as_dtype
from tensorcore._ops.cast.convert cimport PLAIN, resolve_cast_mode
from tensorcore._ops.devices cimport allocate
from tensorcore._ops.elementwise.apply cimport is_operand
from tensorcore._ops.elementwise.operands cimport is_number
from tensorcore._ops.elementwise.outputs cimport make_output
from tensorcore._ops.elementwise.resolve cimport TypeRules, common_dtype, in_range, resolve
from tensorcore._ops.exchange.importing cimport as_array, device_among, operand

from copy import copy as shallow_copy
from operator import is_

from tensorcore._backend.plans.fuse import Method
from tensorcore._core.encoded import Encoded, planes_of
from tensorcore._ops.elementwise import functions
from tensorcore._ops.exchange.ufuncs import counterpart
from tensorcore._ops.fuse import reductions
from tensorcore._ops.fuse.nodes import Node, Number, Role

cdef TypeRules ADD = functions.add, SUBTRACT = functions.subtract
cdef TypeRules MULTIPLY = functions.multiply, DIVIDE = functions.divide
cdef TypeRules NEXTAFTER = functions.nextafter
cdef int SUM = Method.SUM

# As `Role`.
cdef enum:
    INPUT
    QUANTIZED
    MAP
    CAST
    REDUCE
    EXPAND
    RESULT

cdef enum:
    NONE = -1  # as an argument. Below it, NONE - 1 - slot is a Python number


class Unfusable(BaseException):
    """Ends a trace that meets complex values or reduces lanes, whatever the function catches."""


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class Trace:
    def __dealloc__(self):
        free(self.allocated)

    cdef Entry* add(self, int role, const Shape* dims, DType held, DType format) except NULL:
        cdef int64_t size = sizeof(Entry) // 8 + dims.ndim
        cdef int64_t* grown
        cdef int axis
        if self.slots is None:
            raise_escaped()
        if self.used + size > self.capacity:
            grown = <int64_t*>malloc(16 * self.capacity)
            if grown == NULL:
                raise MemoryError
            memcpy(grown, self.words, 8 * self.used)
            free(self.allocated)
            self.words = self.allocated = grown
            self.capacity *= 2
        cdef Entry* entry = <Entry*>(self.words + self.used)
        entry.held, entry.format = <void*>held, <void*>format
        entry.compute = entry.operation = NULL
        entry.arguments[0] = entry.arguments[1] = entry.arguments[2] = entry.slot = NONE
        entry.role, entry.method, entry.ndim = role, 0, dims.ndim
        entry.rounding, entry.overflow = kNearestEven, kNative
        for axis in range(dims.ndim):
            (<int64_t*>(entry + 1))[axis] = dims.sizes[axis]
        self.used += size
        self.nodes += 1
        return entry

    cdef CastMode cast_mode(self, int64_t values, rounding, overflow, rng) except *:
        self.reads_policy = True
        return resolve_cast_mode(self.device, values, rounding, overflow, rng)

    cdef int keep(self, object value) except -1:
        self.slots.append(value)
        return len(self.slots) - 1

    cdef Traced latest(self, const Shape* dims, DType held, DType format):
        """A stand-in for the node that was added last."""
        cdef Traced value = Traced.__new__(Traced)
        cdef CastMode mode
        value.trace, value.node, value._held, value.dtype = self, self.nodes - 1, held, format
        copy_shape(&value.dims, dims)
        if format.bits < 32 and held is not format.scalar and format.format.kind == kFloat:
            mode = self.cast_mode(0, None, None, None)
            value.rounding, value.overflow = mode.rounding, mode.overflow
        return value

    cdef Traced input(self, object source):
        cdef Shape own
        cdef const Shape* dims = &own
        cdef DType format = FLOAT32
        cdef Array array
        cdef bint is_plain = isinstance(source, Array)
        if is_plain:
            array = <Array>source
            dims, format = &array.dims, array.dtype
        else:
            array = planes_of(source)[0]
            parse_shape(source.shape, &own)
        if self.device is None:
            self.device, self.cls = array.storage.device, type(array)
        elif array.storage.device is not self.device:
            raise ValueError(
                f"the tensors of a fused function are on {self.device} and {array.storage.device}; "
                "move one with to_device"
            )
        if format.format.kind == kComplex:
            raise Unfusable
        cdef int slot = self.keep(source)
        self.add(INPUT if is_plain else QUANTIZED, dims, format.scalar, format).slot = slot
        cdef Traced value = self.latest(dims, format.scalar, format)
        value.is_input = True
        return value

    cdef object argument(self, object value, object others):
        """What the function is given in place of one of its arguments."""
        if isinstance(value, Array):
            return self.input(value)
        cdef type kind = type(value)
        if kind is float or kind is int or value is None or kind is Traced:
            return value
        if isinstance(value, Encoded):
            return self.input(value)
        if isinstance(value, (dict, list)):
            return self.container(value, others)
        if kind is tuple:
            return tuple([self.argument(item, others) for item in value])
        if isinstance(value, tuple) and hasattr(kind, "_make"):
            return kind._make([self.argument(item, others) for item in value])
        if hasattr(kind, "__dlpack__"):
            return self.input(operand(value, self.device or device_among(others)))
        return value

    cdef object container(self, object value, object others):
        """A list or a dict; or if it holds tensors, a copy with stand-ins."""
        keys, items = contents(value)
        cdef list given = [self.argument(item, others) for item in items]
        if all(map(is_, given, items)):
            return value
        value = shallow_copy(value)
        for key, item in zip(keys, given):
            value[key] = item
        if self.copies is None:
            self.copies = []
        self.copies.append((value, keys, given))
        return value

    cdef int check_copies(self) except -1:
        """The caller would never see a change to one."""
        for value, first_keys, first_items in self.copies:
            keys, items = contents(value)
            if keys != first_keys or not all(map(is_, items, first_items)):
                raise TypeError(
                    f"a fused function cannot change a {type(value).__name__} of tensors that it "
                    "is given; return the new values, or write them with out="
                )
        return 0

    cdef object term(self, object value):
        """An operand of an operation, as a stand-in or a Python number."""
        if type(value) is Traced:
            if (<Traced>value).trace is not self or self.slots is None:
                raise_escaped()
            return value
        if self.slots is None:
            raise_escaped()
        if type(value) is float or is_number(value):
            return value
        return self.input(value if isinstance(value, Encoded) else operand(value, self.device))

    cdef Traced cast(self, Traced x, DType format, const CastMode* mode, int role=CAST):
        if format.format.kind == kComplex:
            raise Unfusable
        cdef Entry* entry = self.add(role, &x.dims, format.scalar, format)
        entry.arguments[0], entry.rounding, entry.overflow = x.node, mode.rounding, mode.overflow
        if mode.rounding == kStochastic:
            entry.slot = self.keep(
                (mode.random_bits.key, mode.random_bits.first, mode.random_bits.domain)
            )
        return self.latest(&x.dims, format.scalar, format) if role == CAST else None

    cdef object as_bools(self, object term):
        if type(term) is not Traced:
            return bool(term)
        if (<Traced>term).dtype.format.kind == kBool:
            return term
        return self.cast(term, BOOL.with_lanes((<Traced>term).dtype.lanes), &PLAIN)

    cdef Traced apply(self, TypeRules rules, object x, object y, object z):
        """An elementwise function. Operands that it does not take are `...`."""
        cdef DType format = None
        x = self.term(x)
        if y is not ...:
            y = self.term(y)
        if z is ... and rules.takes_floats and rules.by_number is None and rules is not NEXTAFTER:
            if not rules.operation.is_predicate:
                format = shared_float(x, y)
        if format is not None:
            compute = FLOAT32 if format is FLOAT32 else compute_dtype(format)
            return self.map(rules.operation, format, compute, x, y, z)
        cdef list terms = [x] if y is ... else [x, y] if z is ... else [x, y, self.term(z)]
        if rules.makes_bools:
            terms = [self.as_bools(term) for term in terms]
        elif rules is NEXTAFTER:  # it steps between the values of a format
            terms = [
                self.cast(term, term.dtype, &PLAIN) if type(term) is Traced else term
                for term in terms
            ]
        cdef Step step
        cdef uint64_t mode = enter_default_float_mode()
        try:
            step = resolve(rules, formats_of(terms))
        finally:
            restore_float_mode(mode)
        terms = [self.fitted(term, step.dtype, step.compute_type) for term in terms]
        x, y, z = (terms[:step.operation.arity] + [..., ...])[:3]
        return self.map(step.operation, step.dtype, step.compute_type, x, y, z)

    cdef Traced where(self, object condition, object x, object y):
        condition = self.term(condition)
        if type(condition) is not Traced:
            condition = self.term(operand(condition, self.device))
        cdef Traced mask = self.as_bools(condition)
        cdef list terms = [self.term(x), self.term(y)], formats = formats_of(terms)
        if type(terms[0]) is not Traced and type(terms[1]) is not Traced:
            # The number of the higher kind becomes a tensor, in the policy's default format.
            side = isinstance(terms[1], (float, complex)) or type(terms[0]) is bool
            terms[side] = self.term(operand(terms[side], self.device))
            formats = formats_of(terms)
        cdef DType format = common_dtype(formats)
        if mask.dtype.lanes != 1:
            format = format.with_lanes(promote(format, mask.dtype).lanes)
        cdef DType compute = format.scalar
        # Values that are already in the format move as codes, and so are not rounded again.
        if format.format.kind == kFloat and not all(
            [type(term) is Traced and term._held is compute for term in terms]
        ):
            compute = compute_dtype(format)
        x, y = [self.fitted(term, format, compute) for term in terms]
        return self.map(WHERE, format, compute, mask, x, y)

    cdef object fitted(self, object term, DType format, DType compute):
        """Treats a Python integer that the format cannot hold as the plain function does."""
        if format.format.kind == kComplex:
            raise Unfusable
        if type(term) is Traced or format.format.kind == kFloat or in_range(term, format):
            return term
        if compute.format.kind != kFloat:
            as_array(self.cls, term, format.scalar, self.device)  # raises
        return (INFINITY if term > 0 else -INFINITY) if format.format.kind == kInteger else term

    cdef Traced map(self, Operation operation, DType format, DType compute, x, y, z):
        cdef Shape dims
        dims.ndim = 0
        cdef int first = self.refer(x, &dims), second = self.refer(y, &dims)
        cdef int third = self.refer(z, &dims)
        cdef DType held = compute if format.format.kind == kFloat else format.scalar
        cdef Entry* entry = self.add(MAP, &dims, BOOL if operation.is_predicate else held, format)
        entry.operation, entry.compute = <void*>operation, <void*>compute
        entry.arguments[0], entry.arguments[1], entry.arguments[2] = first, second, third
        if operation.is_predicate:
            return self.latest(&dims, BOOL, BOOL.with_lanes(format.lanes))
        return self.latest(&dims, held, format)

    cdef int refer(self, object term, Shape* dims) except? -1:
        if type(term) is not Traced:
            return NONE if term is ... else NONE - 1 - self.keep(term)
        if dims.ndim == 0:
            copy_shape(dims, &(<Traced>term).dims)
        elif not same_shape(dims, &(<Traced>term).dims):
            broadcast_into(dims, &(<Traced>term).dims)
        return (<Traced>term).node

    cdef Array output(self, Traced x, object out):
        """Records a result. Gives the array that it goes to."""
        cdef CastMode mode = PLAIN
        cdef Array target
        self.term(x)
        if out is None:
            target = self.new_output(x)
        else:
            target = checked_output(out, x.dtype, &x.dims, self.device)
        cdef DType format = target.dtype
        if format is x.dtype:
            mode.rounding, mode.overflow = x.rounding, x.overflow
        elif format.format.kind == kFloat and (format.bits < 32 or x.dtype.format.kind != kFloat):
            mode = self.cast_mode(0, None, None, None)
        if mode.rounding == kStochastic:
            mode.random_bits = current_stream(self.device)._counters.reserve(
                ROUNDING_BITS, count(&x.dims) * format.lanes
            )
        self.cast(x, format, &mode, RESULT)
        return target

    cdef Array new_output(self, Traced x):
        """Laid out like the inputs of its shape, so that nothing is transposed on the way."""
        cdef list alike = None
        if x.dims.ndim < 2:
            return allocate(self.cls, x.dtype, &x.dims, self.device)
        for value in self.slots:
            if isinstance(value, Array) and same_shape(&(<Array>value).dims, &x.dims):
                if is_contiguous(<Array>value):
                    alike = None
                    break
                alike = [value] if alike is None else [*alike, value]
        if alike is not None:
            return make_output(alike, x.dtype, None)
        return allocate(self.cls, x.dtype, &x.dims, self.device)


cdef tuple contents(object container):
    """The keys and the values of a list or a dict."""
    if isinstance(container, dict):
        return list(container), list(container.values())
    return range(len(container)), list(container)


cdef int raise_escaped() except -1:
    raise RuntimeError(
        "a value from inside a fused function was used outside that call, and has no values there; "
        "return it from the function, or pass it as an argument"
    )


cdef inline DType shared_float(object x, object y):
    """The float format of both operands, if there is nothing to promote. Else None."""
    if type(x) is not Traced:
        x, y = y, x
        if type(x) is not Traced:
            return None
    cdef DType format = (<Traced>x).dtype
    if format.format.kind != kFloat or not (format.format.fits_32 or format is FLOAT64):
        return None
    if type(y) is Traced:
        return format if (<Traced>y).dtype is format else None
    return format if y is ... or type(y) is float or type(y) is int else None


cdef list formats_of(list terms):
    return [(<Traced>term).dtype if type(term) is Traced else term for term in terms]


cdef Array checked_output(object out, DType format, const Shape* dims, Device device):
    if not isinstance(out, Array):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    cdef Array given = <Array>out
    check_writable(given)
    if given.storage.device is not device:
        raise ValueError(f"out is on {given.storage.device}, and the inputs are on {device}")
    check_target(given.dtype, &given.dims, format, dims)
    return given


cdef int check_target(DType own, const Shape* room, DType format, const Shape* dims) except -1:
    if own.format.kind < format.format.kind or own.lanes != format.lanes:
        raise TypeError(f"cannot write a result of {format} into a tensor of {own}")
    if not same_shape(dims, room):
        raise ValueError(
            f"cannot write a result of shape {shape_tuple(dims)} "
            f"into a tensor of {shape_tuple(room)}"
        )
    return 0


cdef object needs_values(str what):
    return TypeError(
        f"{what} cannot be fused: inside a fused function a tensor has no values yet. Only "
        "elementwise functions, astype and reductions over the last axis take one"
    )


cdef inline object operate(object rules, object x, object y, Traced self):
    return self.trace.apply(<TypeRules>rules, x, y, ...)


@cython.final
@cython.no_gc
cdef class Traced(Symbolic):
    """What a fused function sees in place of a tensor: a shape and a format, but no values."""

    def __init__(self):
        raise TypeError("only tc.fuse makes these")

    cdef object record(self, object rules, tuple arguments, object out):
        cdef Py_ssize_t n = len(arguments)
        cdef Traced result
        x, y, z = arguments[0], arguments[1] if n > 1 else ..., arguments[2] if n > 2 else ...
        if rules is None:
            result = self.trace.where(x, y, z)
        else:
            if out is not None and type(x) is not Traced and is_number(x):
                x = operand(x, self.trace.device) if type(y) is not Traced else x
            result = self.trace.apply(<TypeRules>rules, x, y, z)
        return result if out is None else overwrite(out, result)

    @property
    def shape(self):
        return shape_tuple(&self.dims)

    @property
    def ndim(self):
        return self.dims.ndim

    @property
    def size(self):
        return count(&self.dims)

    @property
    def device(self):
        return self.trace.device

    def astype(self, dtype, *, rounding=None, overflow=None, rng=None, copy=True, out=None):
        cdef Traced result = self._cast(dtype, rounding, overflow, rng, out)
        if not copy and out is None and result.dtype is self.dtype:
            result.is_input = self.is_input  # the plain cast gives the tensor itself
        return result

    def _cast(self, dtype, rounding, overflow, rng, out):
        cdef DType target = as_dtype(dtype)
        if target.lanes != self.dtype.lanes:
            raise TypeError(f"a cast keeps its lanes, so {self.dtype} cannot go to {target}")
        if rounding is None and self.dtype.format.kind == kFloat and target.format.kind == kInteger:
            rounding = "toward_zero"
        cdef CastMode mode = self.trace.cast_mode(
            count(&self.dims) * target.lanes, rounding, overflow, rng
        )
        result = self.trace.cast(self, target, &mode)
        return result if out is None else overwrite(out, result)

    def dequantize(self, dtype="float32"):
        return self.trace.cast(self, as_dtype(dtype), &PLAIN)

    def copy(self):
        return self._labelled(self.dtype)

    def _converted(self, DType format not None):
        """A cast to nearest even, whatever the policy. The lanes stay."""
        if format.lanes != self.dtype.lanes:
            format = format.with_lanes(self.dtype.lanes)
        if format is self.dtype and format is self._held:
            return self
        return self.trace.cast(self, format, &PLAIN)

    cpdef Traced _labelled(self, DType format):
        """The same unrounded values, as those of an operation whose result has this format."""
        self.trace.term(self)
        if format.format.kind != kFloat or format.bits >= 32:
            return self.trace.cast(self, format, &PLAIN)
        cdef Traced value = self.trace.latest(&self.dims, self._held, format)
        value.node = self.node
        return value

    def _reduce(self, name, /, **options):
        """The commonest calls skip reductions.py, which would take most of a small one's time."""
        axis, keepdims = options.get("axis"), options.get("keepdims")
        if not (
            (name == "sum" or name == "mean")
            and self.dtype.format.kind == kFloat
            and 16 <= self.dtype.bits <= 32
            and self.dtype.format.fits_32
            and self.dims.ndim > 0
            and type(axis) is int
            and axis == -1
            and len(options) == 1 + (keepdims is not None)
        ):
            return reductions.record(name, self, options)
        cdef Traced total = self._reduce_rows(SUM, FLOAT32, keepdims)
        if name == "mean":
            total = self.trace.apply(DIVIDE, total, self.dims.sizes[self.dims.ndim - 1], ...)
        return total._labelled(self.dtype)

    cpdef Traced _reduce_rows(self, int method, DType compute, bint keepdims, Traced centre=None):
        """A `Method` of the values, converted to `compute`. It gives float64 or int64."""
        cdef Shape dims
        cdef DType wide = FLOAT64 if compute.format.kind == kFloat else INT64
        self.trace.term(self)
        if self.dtype.lanes != 1:
            raise Unfusable
        copy_shape(&dims, &self.dims)
        dims.sizes[dims.ndim - 1] = 1
        dims.ndim -= not keepdims
        cdef Entry* entry = self.trace.add(REDUCE, &dims, wide, wide)
        entry.method, entry.compute, entry.arguments[0] = method, <void*>compute, self.node
        entry.arguments[1] = NONE if centre is None else centre.node
        return self.trace.latest(&dims, wide, wide)

    def __getitem__(self, key):
        cdef Shape dims
        cdef tuple parts = key if type(key) is tuple else (key,)
        cdef Py_ssize_t n = len(parts) - 1
        whole = [type(part) is slice and part == slice(None) for part in parts[:n]]
        if n < 0 or parts[n] is not None or not (
            (n == 1 and parts[0] is ...) or (n == self.dims.ndim and all(whole))
        ):
            raise needs_values("indexing, other than x[..., None],")
        self.trace.term(self)
        copy_shape(&dims, &self.dims)
        check_ndim(dims.ndim + 1)
        dims.sizes[dims.ndim] = 1
        dims.ndim += 1
        cdef Traced view = self.trace.latest(&dims, self._held, self.dtype)
        view.is_input = True  # writing to it would have to change `self`
        view.point_to(self)
        self.views = [*(self.views or ()), view]
        return view

    cdef int point_to(self, Traced base) except -1:
        """Makes this `base[..., None]`, as `base` is now."""
        self.trace.add(EXPAND, &self.dims, base._held, base.dtype).arguments[0] = base.node
        self.node, self._held = self.trace.nodes - 1, base._held
        self.rounding, self.overflow = base.rounding, base.overflow
        for view in self.views or ():
            (<Traced>view).point_to(self)
        return 0

    def __setitem__(self, key, value):
        raise needs_values("assigning to an index")

    def __len__(self):
        if self.dims.ndim == 0:
            raise TypeError("a 0-d tensor has no length")
        return self.dims.sizes[0]

    def __bool__(self):
        raise TypeError(
            "a fused function cannot branch on a tensor's value, which is not known yet; "
            "use tc.where, or pass a Python number"
        )

    def __float__(self):
        raise needs_values("converting a tensor to a Python number")

    def __int__(self):
        raise needs_values("converting a tensor to a Python number")

    def __index__(self):
        raise needs_values("converting a tensor to a Python number")

    def __complex__(self):
        raise needs_values("converting a tensor to a Python number")

    def __iter__(self):
        raise needs_values("this function, or iterating over a tensor,")

    def __array__(self, dtype=None, copy=None):
        raise needs_values("this function")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        function = counterpart(ufunc) if method == "__call__" and not options else None
        if function is None:
            raise needs_values(f"this call of numpy.{ufunc.__name__}")
        return function(*inputs)

    def __matmul__(self, other):
        raise needs_values("a matrix product")

    def __rmatmul__(self, other):
        raise needs_values("a matrix product")

    def __getattr__(self, name):
        if name in reductions.METHODS:
            return lambda axis=None, **options: self._reduce(name, axis=axis, **options)
        if name[:1] != "_" and hasattr(self.trace.cls, name):
            raise Refused(*needs_values(f"Tensor.{name}").args)
        raise AttributeError(f"a tensor in a fused function has no attribute {name!r}")

    def __repr__(self):
        return f"<{self.dtype} of shape {self.shape}, in a fused function>"

    def __add__(self, other):
        return operate(ADD, self, other, self)

    def __radd__(self, other):
        return operate(ADD, other, self, self)

    def __iadd__(self, other):
        return overwrite(self, operate(ADD, self, other, self))

    def __sub__(self, other):
        return operate(SUBTRACT, self, other, self)

    def __rsub__(self, other):
        return operate(SUBTRACT, other, self, self)

    def __isub__(self, other):
        return overwrite(self, operate(SUBTRACT, self, other, self))

    def __mul__(self, other):
        return operate(MULTIPLY, self, other, self)

    def __rmul__(self, other):
        return operate(MULTIPLY, other, self, self)

    def __imul__(self, other):
        return overwrite(self, operate(MULTIPLY, self, other, self))

    def __truediv__(self, other):
        return operate(DIVIDE, self, other, self)

    def __rtruediv__(self, other):
        return operate(DIVIDE, other, self, self)

    def __itruediv__(self, other):
        return overwrite(self, operate(DIVIDE, self, other, self))

    def __floordiv__(self, other):
        return operate(functions.floor_divide, self, other, self)

    def __rfloordiv__(self, other):
        return operate(functions.floor_divide, other, self, self)

    def __ifloordiv__(self, other):
        return overwrite(self, operate(functions.floor_divide, self, other, self))

    def __mod__(self, other):
        return operate(functions.remainder, self, other, self)

    def __rmod__(self, other):
        return operate(functions.remainder, other, self, self)

    def __imod__(self, other):
        return overwrite(self, operate(functions.remainder, self, other, self))

    def __pow__(self, other):
        return operate(functions.pow, self, other, self)

    def __rpow__(self, other):
        return operate(functions.pow, other, self, self)

    def __ipow__(self, other):
        return overwrite(self, operate(functions.pow, self, other, self))

    def __lshift__(self, other):
        return operate(functions.bitwise_left_shift, self, other, self)

    def __rlshift__(self, other):
        return operate(functions.bitwise_left_shift, other, self, self)

    def __ilshift__(self, other):
        return overwrite(self, operate(functions.bitwise_left_shift, self, other, self))

    def __rshift__(self, other):
        return operate(functions.bitwise_right_shift, self, other, self)

    def __rrshift__(self, other):
        return operate(functions.bitwise_right_shift, other, self, self)

    def __irshift__(self, other):
        return overwrite(self, operate(functions.bitwise_right_shift, self, other, self))

    def __and__(self, other):
        return operate(functions.bitwise_and, self, other, self)

    def __rand__(self, other):
        return operate(functions.bitwise_and, other, self, self)

    def __iand__(self, other):
        return overwrite(self, operate(functions.bitwise_and, self, other, self))

    def __or__(self, other):
        return operate(functions.bitwise_or, self, other, self)

    def __ror__(self, other):
        return operate(functions.bitwise_or, other, self, self)

    def __ior__(self, other):
        return overwrite(self, operate(functions.bitwise_or, self, other, self))

    def __xor__(self, other):
        return operate(functions.bitwise_xor, self, other, self)

    def __rxor__(self, other):
        return operate(functions.bitwise_xor, other, self, self)

    def __ixor__(self, other):
        return overwrite(self, operate(functions.bitwise_xor, self, other, self))

    def __lt__(self, other):
        return operate(functions.less, self, other, self)

    def __le__(self, other):
        return operate(functions.less_equal, self, other, self)

    def __eq__(self, other):
        if not is_operand(other):
            return NotImplemented
        return operate(functions.equal, self, other, self)

    def __ne__(self, other):
        if not is_operand(other):
            return NotImplemented
        return operate(functions.not_equal, self, other, self)

    def __gt__(self, other):
        return operate(functions.greater, self, other, self)

    def __ge__(self, other):
        return operate(functions.greater_equal, self, other, self)

    def __neg__(self):
        return operate(functions.negative, self, ..., self)

    def __pos__(self):
        return operate(functions.positive, self, ..., self)

    def __abs__(self):
        return operate(functions.abs, self, ..., self)

    def __invert__(self):
        return operate(functions.bitwise_invert, self, ..., self)

    def __divmod__(self, other):
        return self // other, self % other


class Refused(TypeError, AttributeError):
    """For a method of `Tensor` that cannot be fused. `hasattr` takes it for a missing one."""


cdef Traced overwrite(object out, Traced result):
    """`x += y` or `out=`, which may change only a value that the function itself computed."""
    if type(out) is not Traced or (<Traced>out).is_input:
        raise TypeError(
            "a fused function cannot write to a tensor or a view, by an in-place operator or "
            "out=; return the new value, and pass out= to the fused function"
        )
    cdef Traced target = result.trace.term(out)
    check_target(target.dtype, &target.dims, result.dtype, &result.dims)
    if result.dtype is not target.dtype:
        result = result._labelled(target.dtype)
    target.node, target._held = result.node, result._held
    target.rounding, target.overflow = result.rounding, result.overflow
    for view in target.views or ():
        (<Traced>view).point_to(target)
    return target


cdef list decode(bytes record):
    cdef const int64_t* words = <const int64_t*>PyBytes_AS_STRING(record)
    cdef const int64_t* end = words + len(record) // 8
    cdef const Entry* entry
    cdef list nodes = []
    while words < end:
        entry = <const Entry*>words
        words += sizeof(Entry) // 8
        arguments = [entry.arguments[k] for k in range(3) if entry.arguments[k] != NONE]
        nodes.append(Node(
            Role(entry.role),
            tuple([words[axis] for axis in range(entry.ndim)]),
            <object>entry.held,
            <object>entry.format,
            tuple([index if index >= 0 else Number(NONE - 1 - index) for index in arguments]),
            <object>entry.compute if entry.compute else None,
            entry.slot,
            entry.rounding,
            entry.overflow,
            <object>entry.operation if entry.operation else None,
            Method(entry.method) if entry.role == REDUCE else None,
        ))
        words += entry.ndim
    return nodes
