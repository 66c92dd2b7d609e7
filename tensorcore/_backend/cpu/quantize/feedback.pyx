# kernels: feedback
"""Shares rows among threads, for the kernel that rounds with error feedback."""

from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cpu.runtime cimport ISA, Isa, kMaxThreads, run_chunks
from tensorcore._core.array cimport Array
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting


cdef extern from "kernels/feedback/table.h" namespace "tc" nogil:
    struct Grid:
        double eps
        double finest
        double lowest
        double highest

    struct FeedbackParams:
        Grid element
        Grid scale
        int levels
        int block
        int trials
        int wide_trials
        bint offset
        bint zero_point

    struct FeedbackJob:
        FeedbackParams params
        int64_t rows
        int columns
        float* codes
        float* errors
        float* blocks
        const float* shares
        const float* trials
        const float* codebook

    struct FeedbackKernels:
        void (*round_rows)(const FeedbackJob*, int64_t first, int64_t stop) noexcept nogil

    const FeedbackKernels* feedback_kernels(Isa isa)


cdef const FeedbackKernels* kernels = feedback_kernels(ISA)

cdef enum:
    CHUNK = 32  # rows that a thread takes at a time


cdef void round_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const FeedbackJob* job = <const FeedbackJob*>context
    kernels.round_rows(job, chunk * CHUNK, min((chunk + 1) * CHUNK, job.rows))


cdef float* floats(Array array) noexcept:
    return <float*>(<uint8_t*>array.storage.data + array.offset // 8)


def round_with_feedback(panel, params):
    cdef Array codes = panel.codes
    cdef FeedbackJob job
    grids = {"element": params.element._asdict(), "scale": params.scale._asdict()}
    job.params = params._asdict() | grids
    job.columns, job.rows = codes.shape
    job.codes, job.errors, job.blocks = floats(codes), floats(panel.errors), floats(panel.blocks)
    job.shares, job.trials = floats(panel.shares), floats(panel.trials)
    job.codebook = floats(panel.codebook)
    cdef int64_t chunks = (job.rows + CHUNK - 1) // CHUNK
    cdef int threads = min(setting(codes.storage.device, THREADS), chunks, kMaxThreads)
    run_chunks(round_chunk, &job, chunks, threads)
