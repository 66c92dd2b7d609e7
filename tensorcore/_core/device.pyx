"""Devices. There is one object for each, and naming one needs no hardware."""

cimport cython

from tensorcore._core.policy.layer cimport Layer, dtype_field, new_layer
from tensorcore._core.policy.scope cimport new_scope
from tensorcore._dtypes.registry cimport dtype as as_dtype

import re

from tensorcore._core.policy.layer import DEVICE_FIELDS

cdef dict by_name = {}
cdef dict dtype_scopes = {}  # a scope never changes, so one serves each device and format
cdef object PRIVATE = object()


@cython.final
@cython.no_gc
cdef class Device:
    """A place for tensors, with default policy fields of its own. Get one from `tc.device`.

    `type` is "cpu", "cuda" or "cuda_host", and `index` is the number of a GPU.
    """

    def __cinit__(self, token=None):
        if token is not PRIVATE:
            raise TypeError("use tc.device(name) to get a Device")

    def policy(self, **fields):
        """A scope that sets these fields for this device."""
        return scope_for(self, fields)

    def set_policy(self, **fields):
        """Sets this device's defaults, for every thread. None unsets a field."""
        self.defaults.update(fields)

    def reset_policy(self):
        """Unsets all of this device's defaults."""
        self.defaults.update(dict.fromkeys(DEVICE_FIELDS))

    def dtype_global(self, dtype):
        """Sets this device's `float_dtype`, or its `int_dtype` if given an integer format."""
        self.defaults.update(dtype_field(dtype))

    def with_dtype(self, dtype, function=None):
        """A scope in which `dtype` is the default; or, given a function, its result in one."""
        key = self, as_dtype(dtype)
        scope = dtype_scopes.get(key)
        if scope is None:
            scope = dtype_scopes.setdefault(key, scope_for(self, dtype_field(dtype)))
        if function is None:
            return scope
        return scope(function)()

    def __eq__(self, other):
        if not isinstance(other, str):
            return self is other or NotImplemented
        try:
            return self is device(other)
        except ValueError:
            return False

    def __hash__(self):
        return hash(str(self))

    def __str__(self):
        return f"cuda:{self.index}" if self.type == "cuda" else self.type

    def __format__(self, spec):
        return format(str(self), spec)

    def __repr__(self):
        return f"tensorcore.device({str(self)!r})"


cdef object scope_for(Device device, dict fields):
    cdef Layer layer = new_layer(device, "a scope for this device")
    layer.update(fields)
    return new_scope((layer,))


cpdef Device device(object name):
    """The device called "cpu", "cuda" (which is "cuda:0"), "cuda:N" or "cuda_host".

    A `torch.device` stands for its name.
    """
    if type(name) is Device:
        return <Device>name
    if not isinstance(name, str):
        if type(name).__module__ == "torch" and type(name).__name__ == "device":
            return device(str(name))
        raise TypeError(f"expected a device or the name of one, not {type(name).__name__}")
    cdef Device found = by_name.get("cuda:0" if name == "cuda" else name)
    if found is not None:
        return found
    match = re.fullmatch(r"(cpu|cuda_host)(?::0)?|cuda(?::([0-9]{1,4}))?", name.strip().lower())
    if match is None:
        raise ValueError(f"unknown device {name[:80]!r}; use cpu, cuda, cuda:N or cuda_host")
    found = Device(PRIVATE)
    found.type, found.index = match[1] or "cuda", int(match[2] or 0)
    found.defaults = new_layer(found, "the device's default")
    return by_name.setdefault(str(found), found)


CPU = device("cpu")
