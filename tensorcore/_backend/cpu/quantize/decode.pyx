"""The loop that dequantizes, with blocks along the last axis."""

from libc.stdint cimport int64_t

from tensorcore._backend.cpu.iterator.loaders cimport load, open_input, open_output, store
from tensorcore._backend.cpu.iterator.strided cimport finish_streaming, locate
from tensorcore._backend.cpu.quantize.encode cimport (
    CHUNK, GROUP_VALUES, Buffers, Choices, Decoding, Group, Job, GroupShape, find_group, shape_of,
    start_job,
)
from tensorcore._backend.cpu.runtime cimport run_chunks
from tensorcore._core.array cimport Array
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kInteger, kNative

from tensorcore._backend.cpu.quantize.affine import dequantize_affine
from tensorcore._backend.plans.dequantize import plan_decoding
from tensorcore._quant.ranges import FLOAT32

ONE_PRODUCT = {"inner": 1, "outer": 1, "to_odd": False}


cdef void dequantize_part(
    const Job* job, const Group* group, int64_t start, int64_t stop
) noexcept nogil:
    cdef Buffers buffers
    cdef Choices loaded
    cdef int64_t n, first = group.first_block, blocks = group.shape.blocks
    cdef const void* scales = load(&job.scales, first, blocks, loaded.scales.bytes, True)
    cdef const void* zero_points = NULL
    cdef const void* codes
    cdef void* place = NULL
    cdef GroupShape shape
    if job.has_zero_points:
        zero_points = load(&job.zero_points, first, blocks, loaded.zero_points.bytes, True)
    while start < stop:
        n = min(stop - start, GROUP_VALUES)
        shape = shape_of(group, n)
        codes = load(&job.codes, start, n, buffers.loaded, False)
        if job.in_whole_vectors and not (job.values.conversion.length or job.values.streaming):
            place = locate(&job.values.iterator, start, n)
        job.kernels.dequantize(
            &job.decoding, codes, &shape, scales, zero_points, place if place else buffers.result
        )
        if place == NULL:
            store(&job.values, start, n, buffers.result)
        start += n


cdef inline int64_t chunks_per_block(const Job* job) noexcept nogil:
    return (job.row.length + CHUNK - 1) // CHUNK


cdef void dequantize_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    """A chunk is some whole blocks, or a part of a long one."""
    cdef const Job* job = <Job*>context
    cdef Group group
    cdef int64_t start, per_block = chunks_per_block(job)
    cdef int64_t block = chunk // per_block * job.chunk, stop = min(block + job.chunk, job.blocks)
    while block < stop:
        find_group(job, block, &group)
        start = group.start + chunk % per_block * CHUNK
        dequantize_part(job, &group, start, min(start + CHUNK, group.start + group.n))
        block += job.group
    finish_streaming()


def dequantize(Array values not None, view, scheme, int64_t skipped):
    if skipped:
        raise ValueError("on the CPU, a tile to dequantize must start on a block")
    if scheme.is_affine:
        dequantize_affine(values, view)
        return
    cdef Array codes = view.codes, scales = view.scales, zero_points = view.zero_points
    cdef DType compute
    cdef Decoding decoding
    cdef Job job
    points = None if zero_points is None else zero_points.dtype
    compute, products = plan_decoding(scheme, points, view.fixed_scale, values.dtype)
    # One float32 product is the affine form too, whose kernel converts integers in registers.
    is_plain = compute is FLOAT32 and points is None and products == ONE_PRODUCT
    if is_plain and codes.dtype.format.kind == kInteger and view.block % 16 == 0:
        dequantize_affine(values, view)
        return
    decoding = products
    start_job(&job, values, view.block, compute)
    open_output(&job.values, values, compute, kNative)
    open_input(&job.codes, codes, compute)
    open_input(&job.scales, scales, compute)
    job.has_zero_points, job.decoding = zero_points is not None, decoding
    if job.has_zero_points:
        open_input(&job.zero_points, zero_points, compute)
    cdef int64_t chunks = (job.blocks + job.chunk - 1) // job.chunk * chunks_per_block(&job)
    run_chunks(dequantize_chunk, &job, chunks, job.threads)
