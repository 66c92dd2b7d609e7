# kernels: gguf
"""GGUF's loops: between blocks and planes, and over the strings of a vocabulary."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tensorcore._backend.cpu.runtime cimport ISA, Isa, run_chunks
from tensorcore._core.device cimport CPU
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting


cdef extern from "kernels/gguf/table.h" namespace "tc" nogil:
    enum:
        kPlaneCount
        kTypeCount

    struct Repacking:
        uint8_t* blocks
        uint8_t* planes[5]
        const uint8_t* grid

    ctypedef void (*RepackKernel)(const Repacking*, int64_t, int64_t) noexcept nogil

    struct BlockType:
        int block_bytes, grid_bytes
        int plane_bytes[5]
        RepackKernel to_planes, to_blocks

    struct GgufKernels:
        BlockType* by_number

    const GgufKernels* gguf_kernels(Isa isa)


cdef enum:
    CHUNK_BYTES = 1 << 18


cdef struct Job:
    Repacking memory
    RepackKernel kernel
    int64_t blocks, chunk


cdef void repack_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef int64_t first = chunk * job.chunk
    job.kernel(&job.memory, first, min(job.chunk, job.blocks - first))


cdef uint8_t* start_of(const uint8_t[::1] buffer, int64_t nbytes) except? NULL:
    if buffer.shape[0] != nbytes:
        raise RuntimeError(f"a buffer has {buffer.shape[0]} bytes, where the type needs {nbytes}")
    return <uint8_t*>&buffer[0] if nbytes else NULL


cdef int repack(int number, blocks, planes, grid, bint to_planes) except -1:
    cdef const BlockType* kind = NULL
    cdef Job job
    job.kernel = NULL
    if 0 <= number < kTypeCount:
        kind = &gguf_kernels(ISA).by_number[number]
        job.kernel = kind.to_planes if to_planes else kind.to_blocks
    if job.kernel == NULL:
        raise RuntimeError(f"no kernel repacks the type {number}")
    job.blocks, job.chunk = len(blocks) // kind.block_bytes, CHUNK_BYTES // kind.block_bytes
    job.memory.blocks = start_of(blocks, job.blocks * kind.block_bytes)
    job.memory.grid = start_of(grid, kind.grid_bytes)
    for at in range(kPlaneCount):
        job.memory.planes[at] = start_of(planes[at], job.blocks * kind.plane_bytes[at])
    cdef int64_t chunks = (job.blocks + job.chunk - 1) // job.chunk
    return run_chunks(repack_chunk, &job, chunks, setting(CPU, THREADS))


def to_planes(int number, blocks, planes, grid):
    """Fills the planes, which are in the order of `kPlaneCount`. One that is absent is empty."""
    repack(number, blocks, planes, grid, True)


def to_blocks(int number, planes, blocks):
    repack(number, blocks, planes, b"", False)


def skip_strings(const uint8_t[::1] data, int64_t position, int64_t count):
    """The position after these strings, each a length and that many bytes; -1 if they overrun."""
    cdef uint64_t length
    cdef int64_t _
    for _ in range(count):
        if data.shape[0] - position < 8:
            return -1
        memcpy(&length, &data[position], 8)
        position += 8
        if length > <uint64_t>(data.shape[0] - position):
            return -1
        position += length
    return position


def split_strings(const uint8_t[::1] data):
    """The strings that fill `data`. Bytes that are not UTF-8 become lone surrogates."""
    cdef uint64_t length, position = 0, end = data.shape[0]
    cdef list strings = []
    while end - position >= 8:
        memcpy(&length, &data[position], 8)
        length = min(length, end - position - 8)
        strings.append(
            PyUnicode_DecodeUTF8(<const char*>&data[position] + 8, length, "surrogateescape")
        )
        position += 8 + length
    return strings
