from libc.stdint cimport uint64_t


cdef extern from "runtime/processor.h" namespace "tc" nogil:
    uint64_t enter_default_float_mode()
    void restore_float_mode(uint64_t saved)


cdef inline bint is_float32_value(double value) noexcept nogil:
    # Volatile, so that the cast stays between the changes of mode.
    cdef volatile double wide = value
    cdef uint64_t mode = enter_default_float_mode()
    cdef volatile bint exact = <float>wide == wide
    restore_float_mode(mode)
    return exact
