"""Real scalars as unsigned integers of their container's width, which any array library can move
and order without widening them.
"""

from tensorcore._backend.base cimport backend_of
from tensorcore._core.array cimport Array, Shape, copy_shape
from tensorcore._core.views cimport reinterpreted
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.registry cimport INT64, UINT8, UINT16, UINT32, UINT64
from tensorcore._ops.devices cimport allocate

from tensorcore._backend.plans.sort import key_layout


cdef DType container(DType format):
    cdef int bits = format.bits
    return UINT8 if bits <= 8 else UINT16 if bits <= 16 else UINT32 if bits == 32 else UINT64


cdef Array map_into(Array out, Array source, layout, bint inverse=False):
    backend_of(out.storage.device).recode(out, source, layout, inverse)
    return out


cdef Array blank_like(Array array, DType format):
    return allocate(type(array), format, &array.dims, array.storage.device)


cdef Array recoded(Array array, DType format):
    if format.bits == array.dtype.bits:
        return reinterpreted(array, format)
    return map_into(blank_like(array, format), array, None)


def to_codes(Array array not None):
    """The raw codes: a view if the format fills its container, and else a copy."""
    return recoded(array, container(array.dtype))


def from_codes(Array codes not None, DType format not None):
    """Undoes `to_codes`."""
    return recoded(codes, format)


def to_keys(Array array not None, bint descending=False):
    """New contiguous keys, ordered as the values are. NaN is the largest value."""
    keys = blank_like(array, container(array.dtype))
    return map_into(keys, array, key_layout(array.dtype, descending))


def keys_to_codes(Array keys not None, DType format not None, bint descending):
    """In place. The caller must restore the codes of `shared_keys`."""
    return map_into(keys, keys, key_layout(format, descending), True)


def first_indices(Array array not None, k, bint descending):
    """The first `k <= Backend.max_selection` of a stable argsort along the last axis."""
    cdef Shape dims
    copy_shape(&dims, &array.dims)
    dims.sizes[dims.ndim - 1] = k
    cdef Array indices = allocate(type(array), INT64, &dims, array.storage.device)
    layout = key_layout(array.dtype, descending)
    backend_of(array.storage.device).select_first(indices, array, layout)
    return indices
