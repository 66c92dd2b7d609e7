"""DLPack, both ways: the versioned capsule and the legacy one."""

cimport cython
from cpython.pycapsule cimport (
    PyCapsule_CheckExact, PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyCapsule_SetName,
)
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from tensorcore._core.array cimport (
    MAX_AXES, MAX_DIMS, Array, Shape, alias, check_ndim, checked_bits, count, parse_shape,
    wrap_memory,
)
from tensorcore._core.device cimport CPU, Device, device as as_device
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._ops.cast.convert cimport copied
from tensorcore._ops.devices cimport on_gpu, require_backend

from tensorcore._core.deferred import Deferred
from tensorcore._ops.exchange.importing import get_tensor_class
from tensorcore._ops.cast.transfers import moved

cdef object cuda_exchange = Deferred("tensorcore._backend.cuda.runtime.exchange")


cdef extern from "Python.h":
    bint Py_IsInitialized() nogil
    PyObject* PyEval_GetGlobals()


# The layouts of dlpack.h, with its device and dtype structs written in line.
cdef struct Description:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides  # in elements
    uint64_t byte_offset

ctypedef void (*Deleter)(void* managed) noexcept nogil

cdef struct Legacy:
    Description tensor
    void* context
    Deleter deleter

cdef struct Versioned:
    uint32_t major
    uint32_t minor
    void* context
    Deleter deleter
    uint64_t flags
    Description tensor

cdef union Managed:
    Legacy legacy
    Versioned versioned

# All that one export owns. The consumer's pointer is to its first field.
cdef struct Export:
    Managed managed
    void* storage
    int64_t shape[MAX_DIMS]
    int64_t strides[MAX_DIMS]

cdef enum:
    MAJOR = 1
    MINOR = 4
    READ_ONLY = 1
    COPIED = 2
    PADDED = 4
    HOST = 1
    CUDA = 2
    PINNED_HOST = 3
    CUDA_MANAGED = 13
    LEGACY_STREAM = 1
    OPAQUE_HANDLE = 3
    LAST_CODE = 18  # ours above it mean nothing to others

GPU_KINDS = (CUDA, CUDA_MANAGED)
DEVICE_NAMES = {
    2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 9: "VPI", 10: "ROCm", 11: "ROCm host",
    12: "extension", 13: "CUDA managed", 14: "oneAPI", 15: "WebGPU", 16: "Hexagon", 17: "MAIA",
    18: "Trainium", 19: "TPU", 20: "TPU host", 21: "Ascend",
}


cdef str device_name(object kind):
    return f"{DEVICE_NAMES.get(kind, 'unknown')} memory (DLPack device type {int(kind)})"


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
    tensor.device_type = CUDA if on_gpu(array.storage.device) else HOST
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
    cdef Device device = array.storage.device
    return HOST if device is CPU else CUDA if on_gpu(device) else PINNED_HOST, device.index


cdef int order_stream(Array array, object stream) except -1:
    if not on_gpu(array.storage.device):
        if stream is not None and stream != -1:
            raise ValueError(f"a tensor on the CPU takes stream=None, not {stream!r}")
    elif stream is not None and (type(stream) is not int or stream == 0 or stream < -1):
        raise ValueError(f"stream is None, -1 or a CUDA stream's handle (never 0), not {stream!r}")
    elif stream == -1:
        cuda_exchange.lend_unordered(array)
    else:
        cuda_exchange.lend(array, stream or LEGACY_STREAM)
    return 0


cdef bint consumer_is_torch() except -1:
    """torch ignores the read-only flag, and asks as NumPy does, so only its frame tells."""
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
    cdef bint downloads = wanted == (HOST, 0) and on_gpu(array.storage.device)
    obstacle = f"is on {array.device}" if downloads else obstacle_to_sharing(array, versioned)
    if obstacle and copy is not None and not copy:
        raise BufferError(f"copy=False, but this tensor {obstacle}")
    if downloads:
        return new_capsule(moved(array, CPU), versioned, COPIED)
    if copy is None and array.readonly:
        copy = consumer_is_torch()
    if obstacle or copy:
        array = copied(array)
    order_stream(array, stream)
    flags = COPIED if obstacle or copy else READ_ONLY if array.readonly else 0
    return new_capsule(array, versioned, flags)


@cython.final
@cython.no_gc
cdef class Loan:
    """Another library's memory, which goes back when the last array over it does."""

    cdef void* managed
    cdef Deleter deleter

    def __dealloc__(self):
        if self.deleter != NULL:
            self.deleter(self.managed)


cdef int check_device(object kind) except -1:
    if kind != HOST and kind != PINNED_HOST and kind not in GPU_KINDS:
        raise BufferError(
            f"cannot read {device_name(kind)}; from_dlpack(x, device='cpu') asks for a copy"
        )
    return 0


cdef DType dtype_of(const Description* tensor):
    if tensor.code == OPAQUE_HANDLE:
        raise BufferError("a DLPack tensor of opaque handles holds no numbers")
    if tensor.code <= LAST_CODE:
        try:
            return DType.from_key(tensor.code | tensor.bits << 8 | <uint64_t>tensor.lanes << 16)
        except ValueError:
            pass
    raise BufferError(
        f"no format has DLPack's type code {<int>tensor.code} with {<int>tensor.bits} bits and "
        f"{tensor.lanes} lanes"
    )


cdef int read_layout(
    const Description* tensor, DType dtype, bint padded, Shape* dims, int64_t* strides
) except -1:
    """Fills in the shape, and the strides in bits."""
    cdef int axis
    if tensor.ndim < 0 or (tensor.ndim and tensor.shape == NULL):
        raise ValueError("it has no shape")
    check_ndim(tensor.ndim)
    parse_shape([tensor.shape[axis] for axis in range(tensor.ndim)], dims)
    if checked_bits(dims, dtype) == 0:
        return 0
    if tensor.data == NULL:
        raise ValueError("it has no data")
    # Python's integers, so that nothing overflows before it is checked.
    cdef object step = (dtype.item_bits + 7) // 8 * 8 if padded else dtype.item_bits
    cdef object packed = step, reach = 0, stride
    for axis in reversed(range(dims.ndim)):
        stride = packed if tensor.strides == NULL else step * tensor.strides[axis]
        packed *= dims.sizes[axis]
        reach += abs(stride) * (dims.sizes[axis] - 1)
        if reach >> 62:
            raise ValueError("its strides reach beyond any memory")
        strides[axis] = stride if dims.sizes[axis] > 1 else 0
    return 0


cdef tuple consume(type cls, object capsule, Device host=CPU, object stream=LEGACY_STREAM):
    """The array, and whether it shares the producer's own memory. A refused capsule is unused.

    Host memory counts as `host`'s. On a GPU, the values are ready on `stream`.
    """
    cdef Managed* managed
    cdef const Description* tensor
    cdef bint versioned = PyCapsule_IsValid(capsule, "dltensor_versioned")
    # A legacy capsule cannot say whether writing is allowed, and for JAX it is not.
    cdef uint64_t flags = READ_ONLY
    if versioned:
        managed = <Managed*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if managed.versioned.major != MAJOR:
            raise BufferError(f"cannot read DLPack version {managed.versioned.major}, only {MAJOR}")
        tensor, flags = &managed.versioned.tensor, managed.versioned.flags
    elif PyCapsule_IsValid(capsule, "dltensor"):
        managed = <Managed*>PyCapsule_GetPointer(capsule, "dltensor")
        tensor = &managed.legacy.tensor
    else:
        raise BufferError(f"expected a DLPack capsule that is not yet used, not {capsule!r:.80}")

    check_device(tensor.device_type)
    cdef DType dtype = dtype_of(tensor)
    cdef bint padded = flags & PADDED and dtype.item_bits % 8
    cdef Shape dims
    cdef int64_t strides[MAX_AXES]
    try:
        read_layout(tensor, dtype, padded, &dims, strides)
    except ValueError as error:
        raise BufferError(f"cannot read this DLPack tensor: {error}") from None

    cdef Loan loan = Loan()
    cdef uint8_t* first = <uint8_t*>tensor.data + tensor.byte_offset
    cdef Device device = host
    cdef object owner = loan
    if tensor.device_type in GPU_KINDS:
        address = <uint64_t>first if count(&dims) else 0
        device, owner = cuda_exchange.adopt(loan, address, tensor.device_id, stream)
    cdef Array array = wrap_memory(
        cls, first, dtype, &dims, strides, device, flags & READ_ONLY, owner
    )
    if versioned:
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
    else:
        PyCapsule_SetName(capsule, "used_dltensor")
    loan.managed = managed
    loan.deleter = managed.versioned.deleter if versioned else managed.legacy.deleter
    return (copied(array), False) if padded else (array, not flags & COPIED)


cdef object capsule_of(source, dict request):
    try:
        return source.__dlpack__(**request)
    except TypeError:  # a producer from before the other keywords
        if "stream" in request:
            return source.__dlpack__(stream=request["stream"])
        return source.__dlpack__()


def borrow(type cls, source, Device target=None, copy=None):
    """An array from a producer or a bare capsule, and whether the two share memory.

    If the `target` device is the CPU, a producer elsewhere is asked for a copy.
    """
    if PyCapsule_CheckExact(source):
        return consume(cls, source)
    if not hasattr(source, "__dlpack__"):
        raise AttributeError(f"{type(source).__name__} has no __dlpack__; try tc.asarray")
    # torch exports such a view with the wrong sign, and says nothing.
    if hasattr(source, "is_neg") and source.is_neg():
        raise BufferError("this tensor's negation is pending; pass its .resolve_neg()")
    request = {"max_version": (MAJOR, MINOR)}
    if copy is not None and not copy:
        request["copy"] = False
    kind, index = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else (HOST, 0)
    if target is CPU and kind != HOST and kind != PINNED_HOST:
        request["dl_device"] = (HOST, 0)
    elif kind in GPU_KINDS:
        with cuda_exchange.asking_on(index) as stream:
            request["stream"] = stream
            capsule = capsule_of(source, request)
        return consume(cls, capsule, CPU, request["stream"])
    else:
        check_device(kind)
    stays_pinned = kind == PINNED_HOST and target is not None and target.type == "cuda_host"
    return consume(cls, capsule_of(source, request), target if stays_pinned else CPU)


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
