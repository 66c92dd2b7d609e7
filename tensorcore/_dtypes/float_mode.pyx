"""IEEE arithmetic for Python's and NumPy's floats, which follow the thread's floating-point mode.

Another library may have left flush-to-zero or a rounding mode on. Kernels reset it themselves.
"""

from functools import wraps


def in_default_float_mode(function):
    """Wraps a function so that it keeps subnormals and rounds to nearest even."""

    @wraps(function)
    def call(*arguments, **options):
        cdef uint64_t mode = enter_default_float_mode()
        try:
            return function(*arguments, **options)
        finally:
            restore_float_mode(mode)

    return call
