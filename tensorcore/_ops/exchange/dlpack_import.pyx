"""Imports a DLPack capsule, versioned or legacy."""

cimport cython
from cpython.pycapsule cimport (
    PyCapsule_CheckExact, PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName,
)
from libc.stdint cimport int64_t, uint8_t, uint64_t

from tensorcore._backend.base cimport backend_of
from tensorcore._core.array cimport (
    MAX_AXES, Array, Shape, check_ndim, checked_bits, count, parse_shape, wrap_memory,
)
from tensorcore._core.device cimport CPU, Device
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._ops.cast.convert cimport copied
from tensorcore._ops.exchange.dlpack_abi cimport (
    COPIED, CUDA, CUDA_MANAGED, HOST, LAST_CODE, LEGACY_STREAM, MAJOR, MINOR, OPAQUE_HANDLE, PADDED,
    PINNED_HOST, READ_ONLY, Deleter, Description, Managed,
)

from tensorcore._backend.base import cuda_backend

GPU_KINDS = (CUDA, CUDA_MANAGED)
DEVICE_NAMES = {
    2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 9: "VPI", 10: "ROCm", 11: "ROCm host",
    12: "extension", 13: "CUDA managed", 14: "oneAPI", 15: "WebGPU", 16: "Hexagon", 17: "MAIA",
    18: "Trainium", 19: "TPU", 20: "TPU host", 21: "Ascend",
}


def device_name(kind):
    return f"{DEVICE_NAMES.get(kind, 'unknown')} memory (DLPack device type {int(kind)})"


@cython.final
@cython.no_gc
cdef class _ManagedTensor:
    """Calls the producer's deleter when the last array over its memory is freed."""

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

    cdef _ManagedTensor held = _ManagedTensor()
    cdef uint8_t* first = <uint8_t*>tensor.data + tensor.byte_offset
    cdef Device device = host
    cdef object owner = held
    if tensor.device_type in GPU_KINDS:
        address = <uint64_t>first if count(&dims) else 0
        device, owner = cuda_backend().adopt(held, address, tensor.device_id, stream)
    cdef Array array = wrap_memory(
        cls, first, dtype, &dims, strides, device, flags & READ_ONLY, owner
    )
    if versioned:
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
    else:
        PyCapsule_SetName(capsule, "used_dltensor")
    held.managed = managed
    held.deleter = managed.versioned.deleter if versioned else managed.legacy.deleter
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
    cdef int wanted = 0 if target is None else backend_of(target).dlpack_type
    if wanted == HOST and kind != HOST and kind != PINNED_HOST:
        request["dl_device"] = (HOST, 0)
    elif kind in GPU_KINDS:
        with cuda_backend().importing(index) as stream:
            request["stream"] = stream
            capsule = capsule_of(source, request)
        return consume(cls, capsule, CPU, request["stream"])
    else:
        check_device(kind)
    stays_pinned = kind == PINNED_HOST and wanted == PINNED_HOST
    return consume(cls, capsule_of(source, request), target if stays_pinned else CPU)
