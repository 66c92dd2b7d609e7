"""Exports a DLPack capsule, versioned or legacy, and offers `from_dlpack`."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free

from tensorcore._backend.base cimport backend_of
from tensorcore._core.array cimport MAX_DIMS, Array, alias, check_ndim, count
from tensorcore._core.device cimport CPU, Device, device as as_device
from tensorcore._ops.cast.convert cimport copied
from tensorcore._ops.devices cimport require_backend
from tensorcore._ops.exchange.dlpack_abi cimport (
    COPIED, CUDA, HOST, LAST_CODE, MAJOR, MINOR, READ_ONLY, Description, Managed, Versioned,
)

from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.exchange.dlpack_import import borrow, device_name
from tensorcore._ops.exchange.importing import get_tensor_class


cdef extern from "Python.h":
    bint Py_IsInitialized() nogil
    PyObject* PyEval_GetGlobals()


# All that one export owns. The consumer's pointer is to its first field.
cdef struct Export:
    Managed managed
    void* storage
    int64_t shape[MAX_DIMS]
    int64_t strides[MAX_DIMS]


cdef void release_storage(void* storage) noexcept with gil:
    Py_DECREF(<object>storage)


cdef void delete_export(void* export) noexcept nogil:
    """Runs on any thread. Once the interpreter has shut down, the storage is left alone."""
    if Py_IsInitialized():
        release_storage((<Export*>export).storage)
    free(export)


cdef void delete_unused(object capsule) noexcept:
    """A consumer renames the capsule, and so takes over the duty to delete."""
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        delete_export(PyCapsule_GetPointer(capsule, "dltensor_versioned"))
    elif PyCapsule_IsValid(capsule, "dltensor"):
        delete_export(PyCapsule_GetPointer(capsule, "dltensor"))


cdef str obstacle_to_sharing(Array array, bint versioned):
    cdef int axis
    if count(&array.dims) == 0:
        return None
    if array.readonly and not versioned:
        return "is read-only, which a legacy capsule cannot say"
    if array.offset % 8:
        return "starts inside a byte"
    for axis in range(array.dims.ndim):
        if array.dims.sizes[axis] > 1 and array.strides[axis] < 0:
            return "has a negative stride, which aborts torch"
        if array.dims.sizes[axis] > 1 and array.strides[axis] % array.dtype.item_bits:
            return "has a stride that is no whole number of elements"
    return None


cdef void describe(Array array, Export* export, Description* tensor) noexcept:
    cdef bint empty = count(&array.dims) == 0
    cdef int64_t packed = 1, size
    cdef int axis
    tensor.data = NULL if empty else array.storage.data + array.offset // 8
    # Pinned memory goes as the host's, as torch's does: consumers refuse a capsule that says more.
    tensor.device_type = HOST if backend_of(array.storage.device).host_readable else CUDA
    tensor.device_id, tensor.ndim = array.storage.device.index, array.dims.ndim
    tensor.code, tensor.bits, tensor.lanes = array.dtype.code, array.dtype.bits, array.dtype.lanes
    tensor.shape, tensor.strides = export.shape, export.strides
    for axis in reversed(range(array.dims.ndim)):
        export.shape[axis] = size = array.dims.sizes[axis]
        # A stride that is never taken may hold anything here, but consumers check it.
        export.strides[axis] = (
            packed if empty or size == 1 else array.strides[axis] // array.dtype.item_bits
        )
        packed *= max(size, 1)


cdef object new_capsule(Array array, bint versioned, uint64_t flags):
    cdef Export* export = <Export*>calloc(1, sizeof(Export))
    if export == NULL:
        raise MemoryError()
    Py_INCREF(array.storage)
    export.storage = <void*>array.storage
    if not versioned:
        describe(array, export, &export.managed.legacy.tensor)
        export.managed.legacy.deleter = delete_export
        return PyCapsule_New(export, "dltensor", delete_unused)
    cdef Versioned* managed = &export.managed.versioned
    describe(array, export, &managed.tensor)
    managed.major, managed.minor, managed.flags = MAJOR, MINOR, flags
    managed.deleter = delete_export
    return PyCapsule_New(export, "dltensor_versioned", delete_unused)


def device_of(Array array not None):
    return backend_of(array.storage.device).dlpack_type, array.storage.device.index


cdef bint consumer_is_torch() except -1:
    """torch ignores the read-only flag. It passes NumPy's arguments, so check the caller."""
    cdef PyObject* caller = PyEval_GetGlobals()
    return caller != NULL and str((<dict>caller).get("__name__")).startswith("torch.")


def export(Array array not None, stream, max_version, dl_device, copy):
    wanted = device_of(array) if dl_device is None else tuple(dl_device)
    if wanted != device_of(array) and wanted != (HOST, 0):
        raise BufferError(f"cannot export to {device_name(dl_device[0])}, number {dl_device[1]}")
    if array.dtype.code > LAST_CODE:
        raise BufferError(
            f"DLPack has no type code for {array.dtype}; cast the tensor, or view it as integers"
        )
    check_ndim(array.dims.ndim)
    cdef bint versioned = max_version is not None and max_version[0] >= MAJOR
    cdef bint downloads = wanted == (HOST, 0) and not backend_of(array.storage.device).host_readable
    obstacle = f"is on {array.device}" if downloads else obstacle_to_sharing(array, versioned)
    if obstacle and copy is not None and not copy:
        raise BufferError(f"copy=False, but this tensor {obstacle}")
    if downloads:
        return new_capsule(moved(array, CPU), versioned, COPIED)
    if copy is None and array.readonly:
        copy = consumer_is_torch()
    if obstacle or copy:
        array = copied(array)
    backend_of(array.storage.device).order_export(array, stream)
    flags = COPIED if obstacle or copy else READ_ONLY if array.readonly else 0
    return new_capsule(array, versioned, flags)


def from_dlpack(x, /, *, device=None, copy=None):
    """A tensor that shares the memory of any array with `__dlpack__`, or of a DLPack capsule.

    `copy=True` always copies; `copy=False` raises `BufferError` where sharing is impossible.
    """
    cdef Device target = None if device is None else as_device(device)
    if target is not None:
        require_backend(target)
    cdef Array array
    if isinstance(x, Array):
        array, shared = alias(x), True
    else:
        array, shared = borrow(get_tensor_class(), x, target, copy)
    if target is not None and target is not array.storage.device:
        if copy is not None and not copy:
            raise BufferError(f"copy=False, but going from {array.device} to {target} needs a copy")
        return moved(array, target)
    if copy is not None and not copy and not shared:
        raise BufferError("copy=False, but the producer's values are padded, or were copied")
    return copied(array) if copy and (shared or array.readonly) else array
