"""Formats by name."""

from tensorcore._dtypes.descriptor cimport DType, define_complex, define_float, define_integer

import numpy

from tensorcore._dtypes import catalog, spellings

FIRST_REGISTERED_CODE = 128

cdef dict scalars = {}  # by name in lower case
cdef dict numpy_twins = {}
cdef dict by_numpy_dtype = {}


cdef define_built_ins():
    scalars["bool"] = define_integer("bool", catalog.BOOL_CODE, 8)
    for prefix, code in (("int", catalog.INT_CODE), ("uint", catalog.UINT_CODE)):
        for bits in catalog.INTEGER_WIDTHS:
            scalars[f"{prefix}{bits}"] = define_integer(f"{prefix}{bits}", code, bits)
    for name, (code, definition) in catalog.FLOATS.items():
        scalars[name] = define_float(name, code, definition)
    for name, (code, part) in catalog.COMPLEX.items():
        scalars[name] = define_complex(name, code, scalars[part])


define_built_ins()
cdef dict built_in = {alias: scalars[name] for alias, name in spellings.ALIASES.items()} | scalars

BOOL, INT8, UINT8, UINT16 = scalars["bool"], scalars["int8"], scalars["uint8"], scalars["uint16"]
INT32, UINT32 = scalars["int32"], scalars["uint32"]
INT64, UINT64 = scalars["int64"], scalars["uint64"]
FLOAT16, BFLOAT16 = scalars["float16"], scalars["bfloat16"]
FLOAT32, FLOAT64 = scalars["float32"], scalars["float64"]
COMPLEX64, COMPLEX128 = scalars["complex64"], scalars["complex128"]


def dtypes():
    """Every scalar format, built in or registered."""
    return tuple(scalars.copy().values())  # another thread may be registering


cpdef DType dtype(object spec):
    """The dtype for a name, or for a NumPy, ml_dtypes, JAX or torch dtype."""
    if type(spec) is DType:
        return <DType>spec
    if isinstance(spec, str):
        return built_in.get(spec) or from_spelling(str(spec))
    if type(spec).__module__ == "torch" and type(spec).__name__ == "dtype":
        return from_spelling(str(spec))
    if isinstance(spec, (type, numpy.dtype)):
        return from_numpy_dtype(numpy.dtype(spec))
    raise spellings.not_a_dtype(spec)


cdef DType find_scalar(str name):
    return built_in.get(name) or scalars.get(name)


cdef DType find_spelling(str spelling):
    name = spellings.normalise(spelling)
    cdef DType found = find_scalar(name)
    if found is not None:
        return found
    laned = spellings.split_lanes(name)
    found = find_scalar(laned[0]) if laned else None
    return None if found is None else found.with_lanes(laned[1])


cdef DType from_spelling(str spelling):
    cdef DType found = find_spelling(spelling)
    if found is not None:
        return found
    known = {key: value.name for key, value in (built_in | scalars).items()}
    raise spellings.unknown_name(spelling, known)


cpdef DType from_numpy_dtype(object spec):
    cdef DType found = by_numpy_dtype.get(spec)
    if found is None:
        found = built_in.get(spec.name)
        if found is None or found.name != spec.name:
            raise TypeError(f"NumPy's dtype {spec} has no tensorcore format")
        by_numpy_dtype[spec] = found
    return found


cpdef object numpy_twin(DType dtype):
    """The NumPy or ml_dtypes dtype with a scalar format's name, or None."""
    if dtype not in numpy_twins:
        twin = None
        if dtype.code < FIRST_REGISTERED_CODE:
            twin = getattr(numpy, dtype.name, None)
            if twin is None:
                import ml_dtypes  # only now, for the sake of import time
                twin = getattr(ml_dtypes, dtype.name, None)
        numpy_twins[dtype] = twin and numpy.dtype(twin)
    return numpy_twins[dtype]


def stands_for(spec, DType format):
    """Whether `dtype(spec)` is this format."""
    try:
        return (find_spelling(str(spec)) if isinstance(spec, str) else dtype(spec)) is format
    except (TypeError, ValueError):
        return False


def stored_dtype(spec):
    """`dtype`, for reading raw bytes: there the byte order matters."""
    if isinstance(spec, numpy.dtype) and not spec.isnative:
        raise ValueError(
            f"tensors are little-endian, and {spec.str!r} is not; "
            "read the bytes with NumPy, and pass its array to tc.asarray"
        )
    return dtype(spec)


def find(str name):
    """The scalar format with this name or built-in spelling, in any case; else None."""
    return find_scalar(name.lower())


def add_float(str name, definition):
    """Gives a checked definition, under a name that is free, the next type code of its width."""
    bits = definition.signed + definition.exponent_bits + definition.mantissa_bits
    taken = [other.code for other in scalars.values() if other.bits == bits]
    code = max(taken + [FIRST_REGISTERED_CODE - 1]) + 1
    if code > 255:
        raise ValueError(f"cannot register {name!r}: a process takes 128 formats of {bits} bits")
    scalars[name.lower()] = added = define_float(name, code, definition)
    return added
