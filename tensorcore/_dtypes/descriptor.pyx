"""The dtype object. Each is made once, lives for ever, and equals its own spellings."""

cimport cython
from libc.stdint cimport uint64_t

from tensorcore._dtypes.fitting cimport always_fits
from tensorcore._dtypes.format cimport (
    Format, Specials, kBool, kComplex, kFloat, kFn, kIeee, kInteger,
)

from operator import index

from tensorcore._dtypes.catalog import BOOL_CODE, INT_CODE

SPECIALS = ("ieee", "fn", "fnuz", "finite")
MAX_LANES = 65535

cdef dict by_key = {}
cdef object PRIVATE = object()


@cython.final
@cython.no_gc
cdef class DType:
    """A number format and a count of lanes. Get one from `tc.dtype`.

    `name` is its full name. `code`, `bits` (of one lane) and `lanes` are DLPack's triple.
    `scalar` is the same format with one lane.
    """

    def __cinit__(self, token=None):
        if token is not PRIVATE:
            raise TypeError("use tc.dtype(name) to get a DType")

    @property
    def key(self):
        """DLPack's code, bits and lanes, in the 32 bits of its C struct."""
        return self.code | self.bits << 8 | <uint64_t>self.lanes << 16

    @staticmethod
    def from_key(key):
        """The dtype whose `key` this is."""
        key = index(key)
        cdef DType scalar = by_key.get(key & 0xFFFF | 1 << 16)
        if scalar is None or not 0 < key >> 16 <= MAX_LANES:
            raise ValueError(
                f"no dtype has the key {key} (code {key & 255}, {key >> 8 & 255} bits, "
                f"{key >> 16} lanes)"
            )
        return scalar.with_lanes(key >> 16)

    cpdef DType with_lanes(self, object lanes):
        """The same scalar format, with this many lanes."""
        lanes = index(lanes)
        if not 0 < lanes <= MAX_LANES:
            raise ValueError(f"a dtype has 1 to {MAX_LANES} lanes, not {lanes}")
        cdef DType laned = by_key.get(self.code | self.bits << 8 | lanes << 16)
        if laned is not None:
            return laned
        laned = describe(f"{self.scalar.name}x{lanes}", self.code, self.format, lanes)
        laned.scalar, laned.real, laned._definition = self.scalar, self.real, self._definition
        return by_key.setdefault(laned.key, laned)

    @property
    def __numpy_dtype__(self):
        """What NumPy takes this for, from its version 2.4."""
        from tensorcore._dtypes.registry import numpy_twin  # it imports this module
        twin = numpy_twin(self) if self.lanes == 1 else None
        if twin is None:
            raise AttributeError(f"NumPy has no type for {self}")
        return twin

    def __eq__(self, other):
        if type(other) is DType:
            return self is other
        from tensorcore._dtypes.registry import stands_for  # it imports this module
        return stands_for(other, self) or NotImplemented

    def __hash__(self):
        return hash(self.name)

    def __str__(self):
        return self.name

    def __format__(self, spec):
        return format(str(self), spec)

    def __repr__(self):
        return f"tensorcore.dtype({self.name!r})"


def format_fields(DType dtype not None):
    """The C++ record of a format, by field name."""
    return dtype.format


def may_overflow(DType source not None, DType target not None):
    """Whether a cast under overflow="raise" must look for a value that does not fit."""
    return not always_fits(&source.format, &target.format)


cdef DType describe(str name, int code, Format format, int lanes):
    cdef DType dtype = DType(PRIVATE)
    dtype.name, dtype.code, dtype.bits, dtype.lanes = name, code, format.bits, lanes
    dtype.format = format
    dtype.item_bits = format.bits * lanes
    dtype.scalar = dtype.real = dtype
    return dtype


cdef DType define(str name, int code, Format format):
    cdef DType dtype = describe(name, code, format, 1)
    by_key[dtype.key] = dtype
    return dtype


cdef Format BLANK


cdef DType define_integer(str name, int code, int bits):
    cdef Format format = BLANK
    format.kind = kBool if code == BOOL_CODE else kInteger
    format.bits = bits
    format.is_signed = code == INT_CODE
    values = <object>2 ** <object>(1 if format.kind == kBool else bits)
    lowest = -(values >> 1) if format.is_signed else 0
    format.lowest, format.highest = lowest, lowest + values - 1
    format.fits_32 = bits - format.is_signed < 32
    return define(name, code, format)


cdef DType define_float(str name, int code, object definition):
    cdef Format format = BLANK
    format.kind = kFloat
    format.exponent_bits = definition.exponent_bits
    format.mantissa_bits = definition.mantissa_bits
    format.bias = definition.bias
    format.specials = <Specials><int>SPECIALS.index(definition.specials)
    format.is_signed = definition.signed
    format.has_zero = definition.has_zero
    format.bits = format.is_signed + format.exponent_bits + format.mantissa_bits

    format.max_code = (<uint64_t>1 << (format.bits - format.is_signed)) - 1
    if format.specials == kIeee:
        format.max_code -= <uint64_t>1 << format.mantissa_bits
    elif format.specials == kFn:
        format.max_code -= 1
    format.max_exponent = max(format.max_code >> format.mantissa_bits, 1) - format.bias
    format.fits_32 = format.bias <= 127 and format.max_exponent <= 127

    cdef DType dtype = define(name, code, format)
    dtype._definition = definition
    return dtype


cdef DType define_complex(str name, int code, DType part):
    cdef Format format = BLANK
    format.kind = kComplex
    format.bits = 2 * part.bits
    format.is_signed = True
    cdef DType dtype = define(name, code, format)
    dtype.real = part
    return dtype
