"""Real scalars as unsigned integers of their container's width, which any array library can move
and order without widening them.
"""

from tensorcore._core.array cimport Array, Shape, copy_shape
from tensorcore._core.views cimport reinterpreted
from tensorcore._backend.cpu.sort.keys cimport (
    KeyLayout, find_first, key_kernel, key_layout, sort_by_counting,
)
from tensorcore._backend.cpu.elementwise.tiles cimport TileJob, add_input, run_job, start_job
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFinite
from tensorcore._dtypes.registry cimport INT64, UINT8, UINT16, UINT32, UINT64
from tensorcore._ops.cast.convert cimport PLAIN
from tensorcore._ops.devices cimport allocate, on_gpu, threads_for

from tensorcore._core.deferred import Deferred
from tensorcore._core.interrupts import run_interruptibly

cdef object gpu_keys = Deferred("tensorcore._backend.cuda.sort.keys")
cdef object gpu_selection = Deferred("tensorcore._backend.cuda.sort.selection")


cdef DType container(DType format):
    cdef int bits = format.bits
    return UINT8 if bits <= 8 else UINT16 if bits <= 16 else UINT32 if bits == 32 else UINT64


cdef Array map_into(Array out, Array source, const KeyLayout* layout, bint inverse=False):
    """Maps codes to keys, or keys to codes if `inverse`. With no layout it moves their bits."""
    cdef TileJob job
    if on_gpu(out.storage.device):
        gpu_keys.recode(out, source, <object>layout[0] if layout else None, inverse)
        return out
    start_job(&job, out, out.dtype, &PLAIN)
    job.kernel = key_kernel(source.dtype.bits, inverse) if layout else NULL
    job.parameters = layout
    add_input(&job, source, source.dtype)
    run_job(&job, threads_for(out.storage.device))
    return out


cdef Array blank_like(Array array, DType format):
    return allocate(type(array), format, &array.dims, array.storage.device)


cdef Array recoded(Array array, DType format):
    if format.bits == array.dtype.bits:
        return reinterpreted(array, format)
    return map_into(blank_like(array, format), array, NULL)


def to_codes(Array array not None):
    """Shared if the format fills its container."""
    return recoded(array, container(array.dtype))


def from_codes(Array codes not None, DType format not None):
    """Undoes `to_codes`."""
    return recoded(codes, format)


def to_keys(Array array not None, bint descending=False):
    """New packed keys, ordered as the values are. NaN is the largest value."""
    cdef KeyLayout layout = key_layout(&array.dtype.format, descending)
    keys = blank_like(array, container(array.dtype))
    return map_into(keys, array, &layout)


def keys_to_codes(Array keys not None, DType format not None, bint descending):
    """In place. The caller must restore the codes of `shared_keys`."""
    cdef KeyLayout layout = key_layout(&format.format, descending)
    return map_into(keys, keys, &layout, True)


def shared_keys(DType format not None, bint descending):
    """The keys that may stand for more than one code: those of zero, and of NaN if there is one."""
    cdef KeyLayout layout = key_layout(&format.format, descending)
    if not layout.is_float:
        return ()
    zero, nan = layout.zero_key ^ layout.flip, layout.nan_key ^ layout.flip
    # An unsigned format with no NaN gives the highest key to its largest value.
    if format.format.specials == kFinite:
        return (zero,)
    return zero, nan


def count_into_order(Array keys not None, DType format not None):
    """Sorts the fresh keys of a format of up to 16 bits along the last axis, in place."""
    cdef int threads = threads_for(keys.storage.device)
    # The pool looks for Ctrl-C only between rows.
    run_interruptibly(lambda: sort_by_counting(keys, format.bits, threads), keys.shape[-1] // 16)


def first_indices(Array array not None, k, bint descending):
    """The first `k` of a stable argsort along the last axis, which is at least that long.

    On a GPU, `k` is at most `selection.MOST`.
    """
    cdef KeyLayout layout = key_layout(&array.dtype.format, descending)
    cdef Shape dims
    if on_gpu(array.storage.device):
        return gpu_selection.first_indices(array, k, layout)
    copy_shape(&dims, &array.dims)
    dims.sizes[dims.ndim - 1] = k
    cdef Array indices = allocate(type(array), INT64, &dims, array.storage.device)
    cdef int threads = threads_for(array.storage.device)
    work = array.shape[-1] // 8 + 4 * k  # of one row
    run_interruptibly(lambda: find_first(indices, array, &layout, threads), work)
    return indices
