# cython: boundscheck=False, wraparound=False
"""Calls a fused function: traces it, finds the plan for that record, and runs the plan.

A call runs the function anew, so nothing that it reads, such as a global or the policy, goes stale.
Only a `Replay` skips that, for a function that purity.py shows to read next to nothing.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.function cimport PyFunction_GetCode
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcmp

from tensorcore._backend.base cimport backend_of
from tensorcore._backend.cast_mode cimport is_default
from tensorcore._core.array cimport (
    Array, Shape, alias, copy_shape, count, is_contiguous, may_overlap, same_elements, same_shape,
)
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._ops.cast.convert cimport LONG_WRITE, cast_into, copied, resolve_cast_mode
from tensorcore._ops.devices cimport allocate
from tensorcore._ops.elementwise.outputs cimport native_if_integer
from tensorcore._ops.exchange.importing cimport operand
from tensorcore._ops.fuse.trace cimport (
    Trace, Traced, checked_output, decode, overwrite, raise_escaped,
)

import sys
from functools import lru_cache, update_wrapper
from types import MethodType

from tensorcore._core.encoded import Encoded, planes_of
from tensorcore._core.interrupts import interrupt_deferred
from tensorcore._ops.fuse import passes, purity
from tensorcore._ops.fuse.planner import make_plan
from tensorcore._ops.fuse.trace import Unfusable as _Unfusable

cdef object Unfusable = _Unfusable, UNBOUND = purity.UNBOUND

cdef enum:
    STACK_WORDS = 512
    REPLAYS = 4  # that a function keeps
    # One traced call in so many makes a replay. As it is prime, calls that take turns each get one.
    REPLAY_PERIOD = 31


@cython.final
@cython.internal
cdef class DirectPass:
    """A pass that needs no temporary, chunks or lanes, and so no Python."""

    cdef object runner
    cdef tuple shape, slots
    cdef tuple new_axes  # None if no operand has any

    def __init__(self, each, runner):
        self.runner, self.shape = runner, each.frame.shape
        self.slots, new_axes, _ = zip(*each.operands)
        self.new_axes = new_axes if any(new_axes) else None

    cdef int run(self, list slots) except -1:
        cdef list operands = [None] * len(self.slots)
        cdef Py_ssize_t index, slot
        for index in range(len(operands)):
            slot = self.slots[index]
            operands[index] = slots[slot + len(slots) if slot < 0 else slot]
            if self.new_axes is not None and self.new_axes[index]:
                operands[index] = with_new_axes(operands[index], self.new_axes[index])
        self.runner(self.shape, operands, 0)
        return 0


cdef Array with_new_axes(Array array, int new_axes):
    cdef Array view = alias(array)
    for _ in range(new_axes):
        view.dims.sizes[view.dims.ndim], view.strides[view.dims.ndim] = 1, 0
        view.dims.ndim += 1
    return view


@cython.final
@cython.internal
cdef class Compiled:
    """The plan for one record, on one device."""

    cdef bytes record
    cdef Device device
    cdef tuple passes, read_later
    cdef list runners
    cdef list direct  # None unless every pass is direct

    def __init__(self, bytes record, Device device):
        self.record, self.device = record, device
        self.passes, self.read_later = make_plan(decode(record))
        self.runners = [backend_of(device).prepare_fused(each.program) for each in self.passes]
        if not any([p.temporary or p.is_quantized or p.frame.lanes > 1 for p in self.passes]):
            self.direct = list(map(DirectPass, self.passes, self.runners))

    cdef int run(self, list slots, type cls) except -1:
        if self.direct is None:
            passes.run(self.passes, self.runners, slots, cls, self.device)
            return 0
        for each in self.direct:
            (<DirectPass>each).run(slots)
        return 0


cdef object compile_record = lru_cache(1024)(Compiled)


@cython.final
@cython.internal
cdef class Like:
    """The format, device and shape of a contiguous tensor."""

    cdef DType dtype
    cdef Device device
    cdef Shape dims

    def __init__(self, Array array not None):
        self.dtype, self.device = array.dtype, array.storage.device
        copy_shape(&self.dims, &array.dims)

    cdef bint matches(self, Array array) noexcept:
        if array.dtype is not self.dtype or array.storage.device is not self.device:
            return False
        return same_shape(&array.dims, &self.dims) and is_contiguous(array)


@cython.final
@cython.internal
cdef class Replay:
    """Repeats a call with one result, untraced. Tracing would take most of a small call's time."""

    cdef Compiled compiled
    cdef type cls
    cdef object function, code
    cdef dict namespace
    cdef tuple names, values  # of the globals
    cdef list arguments  # with a `Like` for each tensor
    cdef list slots  # with None for the tensors, which are first, and for the result, which is last
    cdef Like result
    cdef bint reads_policy

    cdef bint matches(self, tuple arguments) except -1:
        cdef Py_ssize_t index
        if len(arguments) != len(self.arguments):
            return False
        for index in range(len(arguments)):
            value, known = arguments[index], self.arguments[index]
            if type(known) is Like:
                if type(value) is not self.cls or not (<Like>known).matches(<Array>value):
                    return False
            elif value is not known:
                if type(value) is not type(known) or value != known or not known:  # 0.0 == -0.0
                    return False
        for index in range(len(self.names)):
            if self.namespace.get(self.names[index], UNBOUND) is not self.values[index]:
                return False
        if <PyObject*>self.code != PyFunction_GetCode(self.function):
            return False
        return not self.reads_policy or has_default_policy(self.compiled.device)

    cdef Array run(self, tuple arguments):
        cdef list slots = self.slots[:]
        cdef Py_ssize_t slot = 0
        for value in arguments:
            if type(value) is self.cls:
                slots[slot] = value
                slot += 1
        result = allocate(self.cls, self.result.dtype, &self.result.dims, self.compiled.device)
        slots[len(slots) - 1] = result
        self.compiled.run(slots, self.cls)
        return result


cdef inline bint has_default_policy(Device device) except -1:
    return is_default(resolve_cast_mode(device, 0, None, None, None))


cdef Replay replay_of(object function, tuple arguments, dict read, Compiled compiled, Trace trace):
    """None unless the slots are contiguous arguments, then numbers, then the result."""
    cdef Replay replay = Replay.__new__(Replay)
    cdef Py_ssize_t tensors = 0, last = len(trace.slots) - 1
    replay.arguments = []
    for value in arguments:
        if type(value) is trace.cls and is_contiguous(<Array>value):
            value = Like(value)
            tensors += 1
        elif type(value) not in purity.IMMUTABLE:
            return None
        replay.arguments.append(value)
    numbers = trace.slots[tensors:last]
    if not all([type(value) in purity.IMMUTABLE for value in numbers]):
        return None
    if trace.reads_policy and not has_default_policy(trace.device):
        return None
    replay.compiled, replay.cls, replay.reads_policy = compiled, trace.cls, trace.reads_policy
    replay.function, replay.code = function, function.__code__
    replay.namespace = function.__globals__
    replay.names, replay.values = tuple(read), tuple(read.values())
    replay.slots, replay.result = [None] * tensors + numbers + [None], Like(trace.slots[last])
    return replay


cdef bint protect_inputs(list slots, list targets, tuple read_later) except -1:
    """Copies the inputs that writing could spoil. Gives whether a large one is overwritten."""
    cdef bint overwrites_much = False
    cdef Array target
    cdef Py_ssize_t index, slot
    for index in range(len(targets)):
        target = targets[index]
        for slot in range(len(slots)):
            value = slots[slot]
            if isinstance(value, Array):
                if may_overlap(target, <Array>value):
                    overwrites_much |= count(&target.dims) > LONG_WRITE
                    if slot in read_later[index] or not same_elements(target, <Array>value):
                        slots[slot] = copied(<Array>value)
            elif type(value) is not float and isinstance(value, Encoded):
                if any([may_overlap(target, plane) for plane in planes_of(value)]):
                    slots[slot] = value.map_planes(copied)
    return overwrites_much


cdef list separate_outputs(list targets):
    """Replaces each output that may overlap an earlier one. Gives the copies that are then due."""
    cdef list copies = []
    cdef Array target
    cdef Py_ssize_t index, earlier
    for index in range(1, len(targets)):
        target = targets[index]
        for earlier in range(index):
            if may_overlap(target, targets[earlier]):
                if same_elements(target, targets[earlier]):
                    raise ValueError(f"out[{earlier}] and out[{index}] are the same memory")
                targets[index] = allocate(
                    type(target), target.dtype, &target.dims, target.storage.device
                )
                copies.append((target, targets[index]))
                break
    return copies


cdef tuple outputs_for(object out, object returned, Py_ssize_t results):
    if isinstance(out, dict) and isinstance(returned, dict):
        if not out.keys() <= returned.keys():
            raise ValueError(f"the function gives {list(returned)}, but out has {list(out)}")
        return tuple(map(out.get, returned))
    cdef tuple outs = tuple(out) if isinstance(out, (tuple, list)) else (out,)
    if len(outs) != results:
        raise ValueError(f"the function gives {results} results, but out has {len(outs)}")
    return outs


cdef object packed_like(object returned, list results):
    if isinstance(returned, dict):
        return dict(zip(returned, results))
    if isinstance(returned, tuple):
        return returned._make(results) if hasattr(returned, "_make") else tuple(results)
    return results if isinstance(returned, list) else results[0]


cdef list unpacked(object returned):
    if isinstance(returned, dict):
        return list(returned.values())
    return list(returned) if isinstance(returned, (tuple, list)) else [returned]


cdef object written(object returned, object out):
    """The results of a function that ran unfused, or inside another's trace."""
    if out is None:
        return returned
    cdef list results = unpacked(returned)
    cdef tuple outs = outputs_for(out, returned, len(results))
    cdef Array value
    if len(outs) > 1:  # a result may be an input that an earlier output overwrites
        results = [each.copy() if isinstance(each, (Array, Traced)) else each for each in results]
    for index, target in enumerate(outs):
        if target is None:
            continue
        if type(results[index]) is Traced:
            results[index] = overwrite(target, results[index])
            continue
        value = operand(results[index])
        checked_output(target, value.dtype, &value.dims, value.storage.device)
        results[index] = cast_into(target, value, None, native_if_integer(target))
    return packed_like(returned, results)


cdef Trace trace_among(object arguments):
    for value in arguments:
        if type(value) is Traced:
            return (<Traced>value).trace
        if not isinstance(value, Array) and isinstance(value, (list, tuple, dict)):
            trace = trace_among(value.values() if isinstance(value, dict) else value)
            if trace is not None:
                return trace
    return None


@cython.final
cdef class Fused:
    """What `tc.fuse` returns."""

    cdef object function
    cdef Compiled latest
    cdef int64_t traces
    cdef tuple replays
    cdef bint is_pure
    cdef dict __dict__

    def __init__(self, function, bint is_pure=False):
        """`is_pure` promises that the trace follows from the arguments and the cast mode."""
        self.function, self.is_pure, self.replays = function, is_pure, ()
        update_wrapper(self, function)

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self):
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return sys.modules["tensorcore"].fuse, (self.function,)

    def __repr__(self):
        return f"<fused {self.function!r}>"

    cpdef _replay(self, tuple arguments):
        """The result, if a call like this one is known; else None."""
        for replay in self.replays:
            if (<Replay>replay).matches(arguments):
                return (<Replay>replay).run(arguments)
        return None

    def __call__(self, *arguments, out=None, **options):
        if out is None and not options:
            result = self._replay(arguments)
            if result is not None:
                return result
        cdef Trace trace = trace_among(arguments)
        if trace is None and options:
            trace = trace_among(options.values())
        if trace is not None:
            if trace.slots is None:
                raise_escaped()
            return written(self.record(trace, arguments, options), out)
        cdef int64_t words[STACK_WORDS]
        trace = Trace.__new__(Trace)
        trace.words, trace.capacity, trace.slots = words, STACK_WORDS, []
        cdef dict read = None
        self.traces += 1
        if self.traces % REPLAY_PERIOD == 0 and out is None and not options:
            read = {} if self.is_pure else purity.pure_globals(self.function, len(arguments))
        try:
            returned = self.record(trace, arguments, options)
            if type(returned) is not Traced or out is not None:
                return self.finish(trace, returned, out)
            result = trace.output(<Traced>returned, None)
            trace.slots.append(result)
            compiled = self.compiled(trace)
            compiled.run(trace.slots, trace.cls)
            if read is not None:
                replay = replay_of(self.function, arguments, read, compiled, trace)
                if replay is not None:
                    self.replays = (replay, *self.replays[:REPLAYS - 1])
            return result
        except Unfusable:
            pass
        finally:
            trace.slots = trace.copies = None
        return written(self.function(*arguments, **options), out)

    cdef inline object record(self, Trace trace, tuple arguments, dict options):
        cdef Py_ssize_t n = len(arguments)
        if options or not 0 < n < 3:
            given = [trace.argument(value, arguments) for value in arguments]
            if options:
                options = {key: trace.argument(value, arguments) for key, value in options.items()}
            returned = self.function(*given, **options) if options else self.function(*given)
        elif n == 1:
            returned = self.function(trace.argument(arguments[0], arguments))
        else:
            first = trace.argument(arguments[0], arguments)
            returned = self.function(first, trace.argument(arguments[1], arguments))
        if trace.copies is not None:
            trace.check_copies()
        return returned

    cdef object finish(self, Trace trace, object returned, object out):
        cdef list results = unpacked(returned), targets = [], copies = None
        cdef tuple outs = None if out is None else outputs_for(out, returned, len(results))
        cdef Py_ssize_t index
        for index in range(len(results)):
            value, given = results[index], None if outs is None else outs[index]
            if given is not None and type(value) is not Traced:
                value = trace.input(operand(value, trace.device))
            if type(value) is Traced:
                results[index] = trace.output(<Traced>value, given)
                targets.append(results[index])
            elif isinstance(value, (tuple, list, dict)):
                raise TypeError("a fused function returns a tensor, or a flat tuple, list or dict")
        if not targets:
            return returned
        cdef Compiled compiled = self.compiled(trace)
        cdef bint overwrites_much = False
        if outs is not None:
            copies = separate_outputs(targets)
            overwrites_much = protect_inputs(trace.slots, targets, compiled.read_later)
        trace.slots += targets
        if overwrites_much:
            with interrupt_deferred():
                compiled.run(trace.slots, trace.cls)
        else:
            compiled.run(trace.slots, trace.cls)
        for target, value in copies or ():
            cast_into(target, value, "nearest_even", "native")
        return packed_like(returned, results)

    cdef Compiled compiled(self, Trace trace):
        cdef Compiled latest = self.latest
        cdef int64_t nbytes = 8 * trace.used
        if (
            latest is None
            or latest.device is not trace.device
            or len(latest.record) != nbytes
            or memcmp(PyBytes_AS_STRING(latest.record), trace.words, nbytes)
        ):
            record = PyBytes_FromStringAndSize(<char*>trace.words, nbytes)
            latest = self.latest = compile_record(record, trace.device)
        return latest
