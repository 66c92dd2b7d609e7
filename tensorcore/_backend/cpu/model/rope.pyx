# kernels: model/rope
"""Rotary embeddings. A task finds the angles of a run of positions once, for many heads."""

from libc.math cimport M_PI, pow
from libc.stdint cimport int64_t, uintptr_t

from tensorcore._backend.base cimport backend_of
from tensorcore._backend.cpu.iterator.loaders cimport (
    Loader, Storer, load, open_input, open_output, store,
)
from tensorcore._backend.cpu.iterator.strided cimport finish_streaming
from tensorcore._backend.cpu.runtime cimport (
    ISA, Isa, kBlock, run_briefly, run_chunks, usable_threads,
)
from tensorcore._core.array cimport Array, Shape, count
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kNative
from tensorcore._dtypes.registry cimport FLOAT64

from functools import lru_cache
from struct import pack


cdef extern from "kernels/model/rope/table.h" namespace "tc" nogil:
    struct RotationKernels:
        void (*find_cosines)(const double*, int64_t, void*, void*) noexcept nogil
        void (*rotate)(
            const void*, const void*, const void*, int64_t, int64_t, bint, void*
        ) noexcept nogil

    struct RopeKernels:
        RotationKernels float32, float64

    const RopeKernels* rope_kernels(Isa isa)


cdef const RopeKernels* kernels = rope_kernels(ISA)

cdef enum:
    RUN_VALUES = 2048
    TASK_VALUES = 1 << 16


cdef struct Job:
    Loader x, positions
    Storer out
    const RotationKernels* kernels
    int64_t half
    int64_t length, run, runs  # of positions: in all, in a task, and the number of such runs
    int64_t heads, task_heads  # rows that share each position: in all, and in a task
    bint interleaved, aligned
    const double* frequencies  # in turns
    double* scratch
    int64_t tile_size  # each worker has three tiles


cdef void rotate(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef int64_t row, pair, head, start, first = task % job.runs * job.run
    cdef int64_t rows = min(job.run, job.length - first), n = 2 * rows * job.half
    cdef int64_t first_head = task // job.runs * job.task_heads
    cdef double* cosines = job.scratch + 3 * worker * job.tile_size
    cdef double* sines = cosines + job.tile_size // 2
    cdef double* tile = cosines + job.tile_size
    cdef double* result = tile + job.tile_size
    cdef const void* found
    load(&job.positions, first, rows, result, False)
    for row in range(rows):
        for pair in range(job.half):
            tile[row * job.half + pair] = result[row] * job.frequencies[pair]
    job.kernels.find_cosines(tile, rows * job.half, cosines, sines)
    for head in range(first_head, min(first_head + job.task_heads, job.heads)):
        start = (head * job.length + first) * 2 * job.half
        found = load(&job.x, start, n, tile, job.aligned)
        job.kernels.rotate(found, cosines, sines, rows, job.half, job.interleaved, result)
        store(&job.out, start, n, result)
    if job.out.streaming:
        finish_streaming()


@lru_cache(16)
def _frequencies(double base, int64_t half):
    return pack(f"{half}d", *[pow(base, -<double>i / half) / (2 * M_PI) for i in range(half)])


def rope(Array out, Array x, Array positions, double base, bint interleaved, DType compute):
    cdef Job job
    cdef Shape dims
    cdef int64_t pair, width = x.dims.sizes[x.dims.ndim - 1]
    cdef uintptr_t bits = 8 * <uintptr_t>x.storage.data + x.offset
    for pair in range(x.dims.ndim):
        bits |= x.strides[pair]
    open_input(&job.x, x, compute)
    open_input(&job.positions, positions, FLOAT64)
    open_output(&job.out, out, compute, kNative)
    job.kernels = &kernels.float64 if compute is FLOAT64 else &kernels.float32
    job.half, job.length, job.interleaved = width // 2, count(&positions.dims), interleaved
    job.aligned = bits % compute.bits == 0
    job.heads = count(&x.dims) // (job.length * width)
    job.run = min(max(RUN_VALUES // width, 1), job.length)
    job.runs = (job.length + job.run - 1) // job.run
    job.task_heads = max(TASK_VALUES // (job.run * width), 1)
    job.tile_size = ((job.run * width) // (2 * kBlock) + 1) * 2 * kBlock
    cdef int64_t tasks = job.runs * ((job.heads + job.task_heads - 1) // job.task_heads)
    cdef int threads = 1
    if count(&x.dims) > TASK_VALUES:
        threads = min(usable_threads(setting(out.storage.device, THREADS)), tasks)
    dims.ndim, dims.sizes[0] = 1, 3 * threads * job.tile_size
    cdef Array scratch = backend_of(x.storage.device).allocate(type(x), FLOAT64, &dims, False)
    job.scratch = <double*>scratch.storage.data
    cdef bytes frequencies = _frequencies(base, job.half)
    job.frequencies = <const double*><const char*>frequencies
    if tasks == 1 and count(&x.dims) <= RUN_VALUES:
        run_briefly(rotate, &job)
    else:
        run_chunks(rotate, &job, tasks, threads)
