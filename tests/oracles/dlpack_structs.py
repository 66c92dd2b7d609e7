"""DLPack in ctypes: a producer of any capsule, right or wrong, and a reader of ours."""

import ctypes as c

Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Description(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", Description), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Description),
    )


def _api(name, *types):
    return c.PYFUNCTYPE(*types)((name, c.pythonapi))


_new = _api("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
_pointer = _api("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)
_rename = _api("PyCapsule_SetName", c.c_int, c.py_object, c.c_char_p)
name_of = _api("PyCapsule_GetName", c.c_char_p, c.py_object)

# A capsule points to its name and does not own it, so these must outlive every capsule.
NAMES = {Legacy: b"dltensor", Versioned: b"dltensor_versioned"}
USED = b"used"


def contents(capsule):
    """The struct in a capsule, which it keeps alive."""
    kind = Legacy if name_of(capsule) == NAMES[Legacy] else Versioned
    managed = kind.from_address(_pointer(capsule, NAMES[kind]))
    managed.capsule = capsule
    return managed


def take(capsule):
    """The struct, whose deleter the caller must now call."""
    managed = contents(capsule)
    _rename(capsule, USED)
    return managed


def _integers(values):
    return None if values is None else (c.c_int64 * len(values))(*values)


class Producer:
    """Offers bytes as uint8, unless `fields` say otherwise. It must outlive what imports it."""

    def __init__(self, content, shape, strides=None, *, legacy=False, flags=0, major=1, **fields):
        self.memory, self.deletions = (c.c_uint8 * len(content))(*content), 0
        usual = {"data": c.addressof(self.memory), "device_type": 1, "ndim": len(shape or ())}
        usual |= {"code": 1, "bits": 8, "lanes": 1}
        tensor = Description(shape=_integers(shape), strides=_integers(strides), **usual | fields)
        common = {"tensor": tensor, "deleter": Deleter(self._delete)}
        self.managed = Legacy(**common) if legacy else Versioned(major, flags=flags, **common)

    def _delete(self, address):
        self.deletions += address == c.addressof(self.managed)

    def __dlpack__(self, **request):
        self.request = request
        self.capsule = _new(c.addressof(self.managed), NAMES[type(self.managed)], None)
        return self.capsule
