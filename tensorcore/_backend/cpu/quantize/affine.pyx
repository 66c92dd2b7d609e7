# kernels: dequantize
"""The loop that dequantizes codebooks, offsets and quantized scales, along the last axis."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer
from tensorcore._backend.cpu.iterator.loaders cimport (
    Loader, Storer, load, open_input, open_output, store,
)
from tensorcore._backend.cpu.iterator.strided cimport finish_streaming, gather, locate, read
from tensorcore._backend.cpu.runtime cimport ISA, Isa, run_chunks
from tensorcore._core.array cimport Array, count
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.format cimport kInteger, kNative

from tensorcore._quant.ranges import FLOAT32


cdef extern from "kernels/dequantize/table.h" namespace "tc" nogil:
    enum CodeKind:
        kUnsignedCodes
        kSignedCodes
        kCodebookCodes
        kFloatCodes

    struct CodeFormat:
        CodeKind kind
        int bits
        float codebook[256]
        uint8_t codebook_bytes[4][16]

    struct BlockRun:
        int64_t n
        int64_t left
        int64_t length
        const float* scales
        const float* offsets

    struct AffineKernels:
        void (*dequantize)(
            const CodeFormat*, const void* codes, const BlockRun*, float* to
        ) noexcept nogil

    const AffineKernels* affine_kernels(Isa isa)


cdef const AffineKernels* kernels = affine_kernels(ISA)

cdef enum:
    CHUNK = 32 * TILE  # values that a thread takes at a time
    WIDEST_VECTOR = 16


# The scales or the offsets.
cdef struct PerBlock:
    Loader numbers
    Loader supers


cdef struct Job:
    Storer values
    Loader codes
    CodeFormat format
    PerBlock scales
    PerBlock offsets
    bint has_offsets
    bint in_whole_vectors
    int64_t size
    int64_t row_length
    int64_t block
    int64_t blocks_per_row
    int64_t blocks_per_super  # 0 if the scales are not quantized
    int64_t supers_per_row


cdef const float* load_per_block(
    const Job* job, const PerBlock* plane, int64_t row, int64_t first, int64_t n, TileBuffer* to
) noexcept nogil:
    """The numbers of `n` blocks of a row, times their super-scales."""
    cdef TileBuffer numbers, supers
    cdef CodeFormat floats
    cdef int64_t per_super = job.blocks_per_super, start = row * job.blocks_per_row + first
    if per_super == 0:
        return <const float*>load(&plane.numbers, start, n, to.bytes, True)
    cdef int64_t first_super = row * job.supers_per_row + first // per_super
    cdef int64_t super_count = (first + n - 1) // per_super - first // per_super + 1
    cdef BlockRun run = BlockRun(n, per_super - first % per_super, per_super, NULL, NULL)
    run.scales = <const float*>load(&plane.supers, first_super, super_count, supers.bytes, True)
    load(&plane.numbers, start, n, numbers.bytes, False)
    floats.kind = kFloatCodes
    kernels.dequantize(&floats, numbers.bytes, &run, <float*>to.bytes)
    return <const float*>to.bytes


cdef void dequantize_tile(const Job* job, int64_t start, const BlockRun* run) noexcept nogil:
    cdef TileBuffer loaded, result
    cdef const void* codes = loaded.bytes
    cdef void* place = NULL
    if job.format.kind == kFloatCodes:
        codes = load(&job.codes, start, run.n, loaded.bytes, job.in_whole_vectors)
    elif job.in_whole_vectors:
        codes = read(&job.codes.iterator, start, run.n, loaded.bytes)
    else:
        gather(&job.codes.iterator, start, run.n, loaded.bytes)
    if job.in_whole_vectors and not (job.values.conversion.length or job.values.streaming):
        place = locate(&job.values.iterator, start, run.n)
    kernels.dequantize(&job.format, codes, run, <float*>(place if place else result.bytes))
    if place == NULL:
        store(&job.values, start, run.n, result.bytes)


cdef int64_t dequantize_blocks(const Job* job, int64_t start, int64_t stop) noexcept nogil:
    """Fills up to TILE blocks of one row, from value `start`. Returns where it stopped."""
    cdef TileBuffer scale_buffer, offset_buffer
    cdef int64_t row = start // job.row_length, row_start = row * job.row_length
    cdef int64_t column = start - row_start, end = min(stop - row_start, job.row_length)
    cdef int64_t first = column // job.block, n = (end - 1) // job.block + 1 - first
    if n > TILE:
        n, end = TILE, (first + TILE) * job.block
    cdef const float* scales = load_per_block(job, &job.scales, row, first, n, &scale_buffer)
    cdef const float* offsets = NULL
    if job.has_offsets:
        offsets = load_per_block(job, &job.offsets, row, first, n, &offset_buffer)
    cdef BlockRun run
    run.length = job.block
    while column < end:
        run.n, run.left = min(end - column, 2 * TILE), job.block - column % job.block
        run.scales = scales + (column // job.block - first)
        run.offsets = offsets + (column // job.block - first) if offsets else NULL
        dequantize_tile(job, row_start + column, &run)
        column += run.n
    return row_start + end


cdef void dequantize_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef int64_t start = chunk * CHUNK, stop = min(start + CHUNK, job.size)
    while start < stop:
        start = dequantize_blocks(job, start, stop)
    finish_streaming()


cdef int describe_codes(CodeFormat* format, Array codes, tuple codebook) except -1:
    cdef int code, byte
    memset(format, 0, sizeof(CodeFormat))
    format.bits = codes.dtype.format.bits
    if codebook is not None:
        format.kind = kCodebookCodes
        for code in range(min(len(codebook), 256)):
            format.codebook[code] = codebook[code]
        for code in range(16):
            for byte in range(4):
                format.codebook_bytes[byte][code] = (<uint8_t*>&format.codebook[code])[byte]
    elif codes.dtype.format.kind != kInteger or format.bits > 8:
        format.kind = kFloatCodes
    else:
        format.kind = kSignedCodes if codes.dtype.format.is_signed else kUnsignedCodes
    return 0


cdef void open_per_block(PerBlock* plane, Array numbers, Array supers) noexcept:
    open_input(&plane.numbers, numbers, FLOAT32)
    if supers is not None:
        open_input(&plane.supers, supers, FLOAT32)


def dequantize_affine(Array values not None, view):
    """`view.block` is the length of a row at most, unless it is the size of the whole array."""
    cdef Job job
    cdef int64_t length = values.dims.sizes[values.dims.ndim - 1], block = view.block
    cdef bint is_nested = view.super_scales is not None
    cdef int64_t period = min(view.super_block, length) if is_nested else block
    job.size, job.block = count(&values.dims), block
    job.blocks_per_super = (period + block - 1) // block if is_nested else 0
    # Rows of whole blocks are one long row.
    if block > length or (length % period == 0 and period % block == 0):
        length = job.size
    job.row_length, job.blocks_per_row = length, (length + block - 1) // block
    job.supers_per_row = (length + period - 1) // period
    job.in_whole_vectors = (block | length) % WIDEST_VECTOR == 0
    job.has_offsets = view.offsets is not None
    describe_codes(&job.format, view.codes, view.codebook)
    open_output(&job.values, values, FLOAT32, kNative)
    open_input(&job.codes, view.codes, FLOAT32)
    open_per_block(&job.scales, view.scales, view.super_scales)
    if job.has_offsets:
        open_per_block(&job.offsets, view.offsets, view.super_offsets)
    cdef int threads = setting(values.storage.device, THREADS) if job.size > 2 * CHUNK else 1
    run_chunks(dequantize_chunk, &job, (job.size + CHUNK - 1) // CHUNK, threads)
