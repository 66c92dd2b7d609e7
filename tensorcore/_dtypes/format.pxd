from libc.stdint cimport int64_t, uint64_t


cdef extern from "shared/format.h" namespace "tc" nogil:
    enum Kind:
        kBool
        kInteger
        kFloat
        kComplex

    enum Specials:
        kIeee
        kFn
        kFnuz
        kFinite

    enum Rounding:
        kNearestEven
        kNearestAway
        kTowardZero
        kUp
        kDown
        kStochastic

    enum Overflow:
        kNative
        kSaturate
        kRaise

    struct Format:
        Kind kind
        int bits
        bint is_signed
        int64_t lowest
        uint64_t highest
        int exponent_bits
        int mantissa_bits
        int bias
        Specials specials
        bint has_zero
        int64_t max_code
        int max_exponent
        bint fits_32

    struct Codec:
        Format format
        Rounding rounding
        Overflow overflow
