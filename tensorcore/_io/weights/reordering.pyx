# kernels: repack
"""The loops that reorder the codes of GPTQ, AWQ and bitsandbytes."""

from libc.stdint cimport int64_t, uint8_t, uint32_t

from tensorcore._backend.cpu.runtime cimport ISA, Isa, run_chunks, usable_threads
from tensorcore._core.device cimport CPU
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting

import numpy


cdef extern from "kernels/repack/table.h" namespace "tc" nogil:
    enum:
        kStripColumns

    struct FieldGather:
        const uint8_t* words
        const int64_t* indices
        uint32_t* result
        int64_t rows, columns, count
        int bits

    struct RepackKernels:
        void (*gather_strip)(const FieldGather*, int64_t, uint32_t*) noexcept nogil
        void (*swap_nibbles)(const uint8_t*, uint8_t*, int64_t) noexcept nogil

    const RepackKernels* repack_kernels(Isa isa)


cdef enum:
    CHUNK_BYTES = 1 << 18


cdef struct GatherJob:
    FieldGather gather
    uint32_t* strips


cdef void gather_strip(void* context, int64_t strip, int worker) noexcept nogil:
    cdef const GatherJob* job = <GatherJob*>context
    cdef uint32_t* own = job.strips + worker * job.gather.rows * kStripColumns
    repack_kernels(ISA).gather_strip(&job.gather, strip * kStripColumns, own)


def gather_fields(
    const uint8_t[:, ::1] words, const int64_t[::1] indices, int bits, uint32_t[:, ::1] result
):
    """Row c of `result` gets the fields `indices` of the words' column c. None may be empty."""
    cdef GatherJob job
    cdef int64_t rows = words.shape[0], columns = words.shape[1] // 4, count = indices.shape[0]
    if not 1 <= bits <= 8 or not 0 <= numpy.min(indices) <= numpy.max(indices) < rows * 32 // bits:
        raise RuntimeError(f"{rows} words do not have these fields of {bits} bits")
    if result.shape[0] != columns or result.shape[1] != (count * bits + 31) // 32:
        raise RuntimeError("the result does not have the shape of the fields")
    cdef int threads = usable_threads(setting(CPU, THREADS))
    cdef uint32_t[::1] strips = numpy.empty(threads * rows * kStripColumns, numpy.uint32)
    job.gather = FieldGather(&words[0, 0], &indices[0], &result[0, 0], rows, columns, count, bits)
    job.strips = &strips[0]
    run_chunks(gather_strip, &job, (columns + kStripColumns - 1) // kStripColumns, threads)


cdef struct SwapJob:
    const uint8_t* source
    uint8_t* result
    int64_t count


cdef void swap_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const SwapJob* job = <SwapJob*>context
    cdef int64_t first = chunk * CHUNK_BYTES, count = min(<int64_t>CHUNK_BYTES, job.count - first)
    repack_kernels(ISA).swap_nibbles(job.source + first, job.result + first, count)


def swap_nibbles(const uint8_t[::1] source, uint8_t[::1] result):
    if source.shape[0] != result.shape[0]:
        raise RuntimeError("the result does not have the length of the source")
    cdef SwapJob job = SwapJob(&source[0], &result[0], source.shape[0])
    cdef int64_t chunks = (job.count + CHUNK_BYTES - 1) // CHUNK_BYTES
    run_chunks(swap_chunk, &job, chunks, setting(CPU, THREADS))
