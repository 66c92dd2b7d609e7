from libc.stdint cimport int64_t

from tensorcore._core.array cimport Array
from tensorcore._cpu.conversion cimport Conversion
from tensorcore._cpu.product cimport Product
from tensorcore._cpu.tiles cimport Narrowing
from tensorcore._cpu.walk cimport Walk


cdef struct Store:
    Walk walk
    int64_t columns
    int size  # of a sum
    Conversion conversion
    Conversion check
    Conversion widening  # of a sum that does not fit
    Narrowing narrowing

    # Set under kRaise: the first sum that does not fit, and its row-major index; or -1.
    int64_t misfit_index
    double misfit
    char lock


cdef void start_store(Store* store, Product* product, Array out, const Narrowing* how) noexcept
