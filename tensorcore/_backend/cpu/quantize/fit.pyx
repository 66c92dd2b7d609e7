# kernels: fit
"""Shares super-blocks among threads, for the kernels that fit scales by least squares."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from tensorcore._backend.cpu.iterator.loaders cimport (
    Loader, Storer, load, open_input, open_output, store,
)
from tensorcore._backend.cpu.iterator.strided cimport finish_streaming
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kMaxThreads, run_chunks
from tensorcore._core.array cimport Array, count
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kNative

from functools import lru_cache

from tensorcore._backend.plans.fit import layout_of


cdef extern from "kernels/fit/table.h" namespace "tc" nogil:
    struct Grid:
        double eps
        double finest
        double lowest
        double highest

    struct FitSearch:
        double first_trial
        double trial_step
        double super_step
        int trials
        int refits
        int neighbours
        int super_trials

    struct FitParams:
        Grid element
        Grid scale
        Grid super_scale
        double tensor_scale
        double ceiling
        double product_ceiling
        double scale_limit
        double round_up_below
        FitSearch search
        int levels
        bint offset
        bint has_super_scales
        bint signed_scales
        bint both_signs

    enum:
        kValues
        kWeights
        kFitInputs
        kFitPlanes

    struct FitJob:
        FitParams params
        const void* codebook
        int64_t row_length
        int64_t block
        int64_t super_block
        bint is_long
        bint is_weighted
        const void* arrays
        const void* (*load)(const void*, int, int64_t, int64_t, void*, int) noexcept nogil
        void (*store)(const void*, int, int64_t, int64_t, const void*) noexcept nogil

    struct FitKernels:
        int64_t (*scratch_bytes)(const FitJob*) noexcept nogil
        int (*quantize)(const FitJob*, int64_t first, int64_t stop, void* scratch) noexcept nogil

    struct FitKernelsByWidth:
        FitKernels float32
        FitKernels float64

    const FitKernelsByWidth* fit_kernels(Isa isa)


cdef const FitKernelsByWidth* by_width = fit_kernels(ISA)

cdef enum:
    CHUNK = 16384  # values that a thread takes at a time
    WIDEST_VECTOR = 16


cdef struct Job:
    FitJob fit
    const FitKernels* kernels
    Loader inputs[kFitInputs]
    Storer planes[kFitPlanes]
    int64_t super_blocks
    int64_t chunk  # super-blocks
    uint8_t* scratch
    int64_t scratch_bytes  # for each thread
    int flags[kMaxThreads]


cdef const void* load_input(
    const void* job, int input, int64_t start, int64_t n, void* to, int in_place
) noexcept nogil:
    return load(&(<const Job*>job).inputs[input], start, n, to, in_place)


cdef void store_plane(
    const void* job, int plane, int64_t start, int64_t n, const void* values
) noexcept nogil:
    store(&(<const Job*>job).planes[plane], start, n, values)


cdef void fit_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t first = chunk * job.chunk, stop = min(first + job.chunk, job.super_blocks)
    cdef int flags = job.kernels.quantize(
        &job.fit, first, stop, job.scratch + worker * job.scratch_bytes
    )
    if flags:
        job.flags[worker] |= flags
    finish_streaming()


cdef dict fields_of(record):
    items = record._asdict().items()
    return {name: fields_of(value) if isinstance(value, tuple) else value for name, value in items}


cdef class _Parameters:
    """A plan in C. Converting one takes longer than quantizing a few rows."""

    cdef FitParams params
    cdef bytes codebook

    def __init__(self, plan):
        self.params, self.codebook = fields_of(plan.params), plan.codebook.tobytes()


cdef object parameters_of = lru_cache(256)(_Parameters)


def fit(Array values not None, view, plan, Array weights):
    cdef DType compute = plan.compute
    cdef _Parameters parameters = parameters_of(plan)
    cdef Job job
    cdef int index, flags = 0
    job.fit.params = parameters.params
    job.fit.codebook = <const char*>parameters.codebook
    job.fit.row_length, job.fit.block, job.fit.super_block, job.super_blocks, job.fit.is_long = (
        layout_of(values.shape, count(&values.dims), view)
    )
    job.fit.arrays, job.fit.load, job.fit.store = &job, load_input, store_plane
    job.kernels = &by_width.float32 if compute.bits == 32 else &by_width.float64
    open_input(&job.inputs[<int>kValues], values, compute)
    job.fit.is_weighted = weights is not None
    if job.fit.is_weighted:
        open_input(&job.inputs[<int>kWeights], weights, compute)
    planes = view.codes, view.scales, view.offsets, view.super_scales, view.super_offsets
    for index in range(kFitPlanes):
        if planes[index] is not None:
            open_output(&job.planes[index], planes[index], compute, kNative)

    cdef int64_t together = 1 if job.fit.is_long else WIDEST_VECTOR
    job.chunk = max(1, CHUNK // (job.fit.super_block * together)) * together
    cdef int64_t chunks = (job.super_blocks + job.chunk - 1) // job.chunk
    cdef int threads = min(setting(values.storage.device, THREADS), chunks, kMaxThreads)
    job.scratch_bytes = job.kernels.scratch_bytes(&job.fit)
    job.scratch = <uint8_t*>PyMem_Malloc(threads * job.scratch_bytes)
    if job.scratch == NULL:
        raise MemoryError
    memset(job.flags, 0, sizeof(job.flags))
    try:
        run_chunks(fit_chunk, &job, chunks, threads)
    finally:
        PyMem_Free(job.scratch)
    for index in range(threads):
        flags |= job.flags[index]
    return flags
