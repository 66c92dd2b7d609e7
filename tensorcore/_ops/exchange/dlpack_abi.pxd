from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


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
