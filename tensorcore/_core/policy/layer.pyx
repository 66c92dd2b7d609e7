# cython: boundscheck=False, wraparound=False
"""One layer of the policy: a value, or none, for each field."""

cimport cython
from cpython.ref cimport Py_XDECREF, Py_XINCREF, PyObject

from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFloat, kInteger
from tensorcore._dtypes.registry cimport dtype

from functools import lru_cache
from operator import index

from tensorcore._core.deferred import Deferred
from tensorcore._core.policy import environment
from tensorcore._dtypes.registry import stands_for
from tensorcore._dtypes.spellings import normalise


cdef extern from *:
    const int __ATOMIC_ACQ_REL
    PyObject* __atomic_exchange_n(PyObject** place, PyObject* value, int order)


FIELDS = (
    "device",
    "float_dtype",
    "int_dtype",
    "rounding",
    "overflow",
    "precision",
    "allow_tf32",
    "allocator",
    "threads",
)
# Those that a device or a stream may set.
DEVICE_FIELDS = FIELDS[1:]
# Each in the order of its C enum.
CHOICES = {
    "rounding": ("nearest_even", "nearest_away", "toward_zero", "up", "down", "stochastic"),
    "overflow": ("native", "saturate", "raise"),
    "precision": ("float32", "tf32x3", "tf32", "bfloat16"),
    "allocator": ("cached", "direct"),
}

cdef dict field_numbers = {name: number for number, name in enumerate(FIELDS)}
cdef tuple choices = tuple(CHOICES.get(name) for name in FIELDS)
cdef object schemes = Deferred("tensorcore._quant.schemes")
# Threads read a shared layer with no lock, so a scheme that one has stored is never freed.
cdef dict stored_schemes = {}


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Layer:
    def __dealloc__(self):
        cdef int number
        for number in range(<int>FIELD_COUNT):
            Py_XDECREF(self.values[number])

    cdef void store(self, Field field, object value) noexcept:
        cdef PyObject* new = <PyObject*>NULL if value is None else <PyObject*>value
        Py_XINCREF(new)
        Py_XDECREF(__atomic_exchange_n(&self.values[<int>field], new, __ATOMIC_ACQ_REL))

    cdef int update(self, dict fields) except -1:
        """Sets all of these fields, or raises and sets none. None unsets a field."""
        # With one field there is nothing to undo.
        cdef list checked = None if len(fields) == 1 else []
        cdef int number
        for name, value in fields.items():
            number = field_numbers.get(name, -1)
            if number < 0:
                raise TypeError(f"{name!r} is not a policy field; they are {', '.join(FIELDS)}")
            if number == DEVICE and self.device is not None:
                raise ValueError(
                    "the field 'device' belongs to no one device: "
                    "use tc.policy(device=...) or tc.set_default_device"
                )
            value = None if value is None else checked_value(<Field>number, value)
            if number == PRECISION and value is not None and type(value) is not int:
                value = stored_schemes.setdefault(value, value)
            if checked is None:
                self.store(<Field>number, value)
                return 0
            checked.append((number, value))
        for number, value in checked:
            self.store(<Field>number, value)
        return 0


cdef Layer new_layer(object device, str label):
    cdef Layer layer = Layer.__new__(Layer)
    layer.device, layer.label = device, label
    return layer


cdef bint spells(object value, str name, Field field) except -1:
    """A precision that is a format has all of the format's spellings, and its object."""
    if isinstance(value, str) and normalise(value) == name:
        return True
    return field == PRECISION and not name.startswith("tf32") and stands_for(value, dtype(name))


cdef object choice_of(Field field, object value):
    """Its index among the field's choices, or None."""
    for number, name in enumerate(choices[<int>field]):
        if spells(value, name, field):
            return number
    return None


cdef object checked_precision(object value):
    """A choice's index, or a `Scheme`."""
    if not isinstance(value, schemes.Scheme):
        number = choice_of(PRECISION, value)
        if number is not None:
            return number
        if not (isinstance(value, str) and (":" in value or normalise(value) in schemes.NAMED)):
            raise ValueError(
                f"precision must be one of {', '.join(choices[<int>PRECISION])}, or a scheme "
                f"such as int8:32 or mxfp8_e4m3; not {value!r}"
            )
        value = schemes.scheme(value)
    if value.flat_scales:
        raise ValueError("nothing is quantized to a scheme with flat_scales, so it is no precision")
    return value


@lru_cache(256)
def _named_precision(str name):
    """Parsing a scheme's name takes longer than a small product."""
    return checked_precision(name)


cdef object checked_value(Field field, object value):
    """A field's value as a layer stores it. A device is for the caller to check.

    What a layer stores lives for ever, so threads read a shared layer with no lock.
    """
    cdef DType format
    cdef tuple names = choices[<int>field]
    if field == PRECISION:
        return _named_precision(value) if type(value) is str else checked_precision(value)
    if names is not None:
        if type(value) is str and value in names:
            return names.index(value)
        number = choice_of(field, value)
        if number is not None:
            return number
        raise ValueError(f"{FIELDS[field]} must be one of {', '.join(names)}; not {value!r}")
    if field == FLOAT_DTYPE or field == INT_DTYPE:
        format = dtype(value)
        if format.lanes > 1 or format.format.kind != (kInteger if field == INT_DTYPE else kFloat):
            kind = "integer" if field == INT_DTYPE else "real float"
            raise ValueError(f"{FIELDS[field]} must be a scalar {kind} format, not {format}")
        return format
    if field == ALLOW_TF32 and value is not True and value is not False:
        raise TypeError(f"allow_tf32 is True or False, not {value!r}")
    if field == THREADS:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"threads is an integer, not {value!r}")
        value = index(value)
        if not 1 <= value <= environment.MAX_THREADS:
            raise ValueError(f"threads must be 1 to {environment.MAX_THREADS}, not {value}")
    return value


cdef object public_value(Field field, object value):
    return choices[field][value] if type(value) is int and choices[field] is not None else value


cdef dict dtype_field(object spec):
    """The default that a format is for."""
    cdef DType format = dtype(spec)
    return {"int_dtype" if format.format.kind == kInteger else "float_dtype": format}
