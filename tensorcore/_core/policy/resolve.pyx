# cython: boundscheck=False, wraparound=False
"""Streams, and the rule that picks each field's value from the layers."""

from cpython.ref cimport PyObject

from tensorcore._core.counters cimport Counters
from tensorcore._core.device cimport CPU, Device, device as as_device
from tensorcore._core.policy.layer cimport (
    ALLOCATOR, ALLOW_TF32, DEVICE, DIRECT, FIELD_COUNT, FLOAT_DTYPE, INT_DTYPE, OVERFLOW, PRECISION,
    ROUNDING, Field, Layer, checked_value, has, new_layer, public_value, value_in,
)
from tensorcore._core.policy.scope cimport Frame, Scope, innermost_frame, new_scope

import copyreg
from functools import partial

from tensorcore._core.deferred import Deferred
from tensorcore._core.policy import environment
from tensorcore._core.policy.layer import DEVICE_FIELDS, FIELDS


cdef extern from "Python.h":
    # Python clears it when the thread ends. It maps each device to the thread's default stream.
    PyObject* PyThreadState_GetDict()


cdef Layer fixed_layer(str label, dict fields):
    cdef Layer layer = new_layer(None, label)
    layer.update(fields)
    return layer


cdef Layer built_in = fixed_layer("built in", {
    "device": CPU,
    "float_dtype": "float32",
    "int_dtype": "int64",
    "rounding": "nearest_even",
    "overflow": "native",
    "allow_tf32": False,
    "allocator": "cached",
    "threads": environment.USABLE_CORES,
})
cdef Layer device_choice = fixed_layer("set_default_device", {})
cdef list process_layers = [device_choice]
if environment.THREADS:
    process_layers.append(fixed_layer(environment.THREADS[0], {"threads": environment.THREADS[1]}))
if environment.TF32_BY_DEFAULT:
    process_layers.append(fixed_layer("NVIDIA_TF32_OVERRIDE", {"allow_tf32": True}))


# While this is false no default stream sets a field, so `deciding_layer` skips that look-up.
cdef bint any_stream_changed = False
cdef str DEFAULT_STREAM = "the thread's default stream"
# The one look-up of a higher layer here: a stream's work is done by its device's back end.
cdef object backends = Deferred("tensorcore._backend.base")
# Wrapped streams are never freed, so that their policy lasts and CUDA cannot reuse their handles.
cdef set external_streams = set()


cdef class Stream(Scope):
    """An ordered queue of work on one device, with its own policy fields and random generator.

    `with stream:` brings both to whichever thread or task enters it. `device` is where it works.
    """

    def __cinit__(self):
        self.device = CPU
        self.layer = new_layer(CPU, "an entered stream")
        self.layers = (self.layer,)
        self._counters = Counters()

    def __init__(self, device=None, **fields):
        self.layer.device = self.device = chosen_device(device)
        self.layer.update(fields)

    def set_policy(self, **fields):
        """Sets fields on this stream, for everyone who is in it. None unsets a field."""
        global any_stream_changed
        any_stream_changed = True
        self.layer.update(fields)

    def reset_policy(self):
        """Unsets all of this stream's fields."""
        self.layer.update(dict.fromkeys(DEVICE_FIELDS))

    def synchronize(self):
        """Waits for the stream's work. On the CPU that is done when its call returns."""
        backends.backend_of(self.device).synchronize(self)

    def wait(self, other, /):
        """Makes this stream's later work follow all that another has been given so far.

        Between streams on GPUs it returns at once. The other may be torch's or CuPy's.
        """
        if not isinstance(other, Stream):
            gpu = self.device if self.device.type == "cuda" else None
            other = backends.cuda_backend().wrap_stream(other, gpu, False)
        backends.backend_of(self.device).wait_for_stream(self, other)

    @staticmethod
    def from_external(stream, /, device=None):
        """The stream over another library's, which has `__cuda_stream__`.

        One real stream gives one object, and so has one policy; both last as long as the process.
        `device` is the GPU that it belongs to, by default CUDA's current one.
        """
        if isinstance(stream, Stream):
            return stream
        gpu = None if device is None else as_device(device)
        stream = backends.cuda_backend().wrap_stream(stream, gpu, False)
        external_streams.add(stream)
        return stream

    def __cuda_stream__(self):
        return 0, backends.backend_of(self.device).stream_handle(self)

    @property
    def _is_default(self):
        return self.layer.label is DEFAULT_STREAM

    def __repr__(self):
        fields = [
            f", {name}={value if isinstance(value, int) else str(value)!r}"
            for name, value in fields_of(self.layer).items()
        ]
        return f"tensorcore.Stream({str(self.device)!r}{''.join(fields)})"


cdef dict fields_of(Layer layer):
    return {
        name: public_value(<Field><int>number, value_in(layer, <Field><int>number))
        for number, name in enumerate(FIELDS)
        if has(layer, <Field><int>number)
    }


cpdef Stream entered_stream(Device place):
    cdef Frame frame = innermost_frame()
    while frame is not None:
        if isinstance(frame.scope, Stream) and (<Stream>frame.scope).device is place:
            return <Stream>frame.scope
        frame = frame.outer
    return None


cpdef Stream current_stream(object device=None):
    """The innermost entered stream of a device, or else this thread's default stream there."""
    cdef Device place = chosen_device(device)
    cdef Stream stream = entered_stream(place)
    if stream is not None:
        return stream
    cdef dict own = <dict>PyThreadState_GetDict()
    stream = own.get(place)
    if stream is None:
        own[place] = stream = Stream(place)
        stream.layer.label = DEFAULT_STREAM
    return stream


cdef inline bint decides(Layer layer, Field field) noexcept:
    """Setting either of `precision` and `allow_tf32` decides both."""
    if field == PRECISION or field == ALLOW_TF32:
        return has(layer, PRECISION) or has(layer, ALLOW_TF32)
    return has(layer, field)


cdef inline Layer deciding_layer(Device device, Field field):
    cdef Layer layer
    cdef Frame frame = innermost_frame()
    while frame is not None:
        for entry in frame.scope.layers:
            layer = <Layer>entry
            if (layer.device is None or layer.device is device) and decides(layer, field):
                return layer
        frame = frame.outer
    if field != DEVICE:
        own = (<dict>PyThreadState_GetDict()).get(device) if any_stream_changed else None
        if own is not None and decides((<Stream>own).layer, field):
            return (<Stream>own).layer
        if decides(device.defaults, field):
            return device.defaults
    for entry in process_layers:
        if decides(<Layer>entry, field):
            return <Layer>entry
    return built_in


cdef object setting(Device device, Field field):
    """A field's value here and now, as a layer stores it."""
    value = value_in(deciding_layer(device, field), field)
    return value_in(built_in, field) if value is None else value


cdef object argument_or_setting(object argument, Device device, Field field):
    return setting(device, field) if argument is None else checked_value(field, argument)


cdef Device chosen_device(object argument):
    return <Device>setting(CPU, DEVICE) if argument is None else as_device(argument)


def default_device(device=None):
    """The device named, or else the policy's."""
    return chosen_device(device)


def default_dtype(device=None, bint integer=False):
    return setting(chosen_device(device), INT_DTYPE if integer else FLOAT_DTYPE)


def allocates_directly(Device device not None):
    return <int>setting(device, ALLOCATOR) == DIRECT


def cast_modes(Device device not None):
    """The names of the rounding and the overflow rule."""
    rounding, overflow = setting(device, ROUNDING), setting(device, OVERFLOW)
    return public_value(ROUNDING, rounding), public_value(OVERFLOW, overflow)


def policy(**fields):
    """A scope that sets these fields for every device."""
    cdef Layer layer = new_layer(None, "a scope")
    layer.update(fields)
    if decides(layer, DEVICE):
        layer.store(DEVICE, as_device(value_in(layer, DEVICE)))
    return new_scope((layer,))


def _reduce_scope(Scope scope):
    """cloudpickle sends a decorated function's scope with it. The pickle holds public names."""
    cdef Layer layer = scope.layers[0]
    return partial(policy if layer.device is None else layer.device.policy, **fields_of(layer)), ()


copyreg.pickle(Scope, _reduce_scope)


def set_default_device(device):
    """Sets where tensors are created, for every thread. None restores the CPU."""
    device_choice.update({"device": None if device is None else as_device(device)})


def resolve(device=None):
    """The device meant, and each field's name, value and source there."""
    cdef Device place = chosen_device(device)
    cdef int field
    return place, [
        (
            FIELDS[field],
            public_value(<Field>field, setting(place, <Field>field)),
            deciding_layer(place, <Field>field).label,
        )
        for field in range(FIELD_COUNT)
    ]


def snapshot_scope(Device device not None, dict fields not None):
    """A scope that sets the default device, and the other fields for one device."""
    cdef Layer layer = new_layer(device, "a snapshot")
    layer.update({name: value for name, value in fields.items() if name != "device"})
    return new_scope((layer, fixed_layer("a snapshot", {"device": as_device(fields["device"])})))


def precision_scheme(Device device not None, precision=None, allow_tf32=None):
    """The scheme that a product with these arguments quantizes its operands to, or None."""
    if allow_tf32 is not None:
        checked_value(ALLOW_TF32, allow_tf32)
        if precision is None:
            return None
    value = argument_or_setting(precision, device, PRECISION)
    return None if type(value) is int else value


def product_precision(Device device not None, precision=None, allow_tf32=None):
    """The name of the precision in which a call with these arguments forms float32 products.

    Under a scheme, those that it leaves are exact.
    """
    if allow_tf32 is not None:
        checked_value(ALLOW_TF32, allow_tf32)
    if precision is not None:
        precision = public_value(PRECISION, checked_value(PRECISION, precision))
    elif allow_tf32 is None:
        precision = public_value(PRECISION, setting(device, PRECISION))
        allow_tf32 = setting(device, ALLOW_TF32)
    if precision is not None and type(precision) is not str:
        return "float32"
    if device.type != "cuda":
        return precision or "float32"
    precision = precision or ("tf32" if allow_tf32 else "float32")
    return "float32" if environment.TF32_FORBIDDEN and "tf32" in precision else precision
