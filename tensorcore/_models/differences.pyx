# kernels: accuracy
"""One pass over originals and their converted values, for all the sums that `accuracy` needs."""

from libc.stdint cimport int64_t

from tensorcore._backend.cpu.runtime cimport ISA, Isa


cdef extern from "kernels/accuracy/table.h" namespace "tc" nogil:
    struct Differences:
        double lowest, highest, squares
        int64_t zeroed

    struct AccuracyKernels:
        Differences (*float32)(const float*, const float*, int64_t) noexcept nogil
        Differences (*float64)(const double*, const double*, int64_t) noexcept nogil

    const AccuracyKernels* accuracy_kernels(Isa isa)


def differences(originals, results):
    """The fields of `Differences`, for flat arrays of one float type. None stands for zeros."""
    cdef const unsigned char[::1] before = originals.view("uint8"), after = None
    cdef const void* converted = NULL
    cdef Differences found
    if results is not None:
        if (results.dtype, results.shape) != (originals.dtype, originals.shape):
            raise RuntimeError("the results differ from the originals in type or length")
        after = results.view("uint8")
        converted = &after[0]
    if originals.itemsize == sizeof(double):
        found = accuracy_kernels(ISA).float64(
            <const double*>&before[0], <const double*>converted, before.shape[0] // sizeof(double)
        )
    else:
        found = accuracy_kernels(ISA).float32(
            <const float*>&before[0], <const float*>converted, before.shape[0] // sizeof(float)
        )
    return found.lowest, found.highest, found.squares, found.zeroed
