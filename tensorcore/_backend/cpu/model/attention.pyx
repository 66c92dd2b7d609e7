# kernels: model/attention
"""Attention in float32. A task takes a block of the query rows that share one head of keys."""

from libc.math cimport INFINITY, exp
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from tensorcore._backend.base cimport backend_of
from tensorcore._backend.cpu.cast.conversion cimport TileBuffer
from tensorcore._backend.cpu.iterator.loaders cimport (
    Loader, Storer, load, open_input, open_output, store,
)
from tensorcore._backend.cpu.matmul.batches cimport move_to_item
from tensorcore._backend.cpu.matmul.operand_plan cimport set_compute_type, set_scales, start_operand
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, Matrix, Operand, Region, Rows, divide_up, first_matrix, kF32, kUnrounded,
    read_k_groups, round_up,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock, run_chunks, usable_threads
from tensorcore._backend.plans.matmul_axes cimport NO_AXIS
from tensorcore._core.array cimport Array, Shape, copy_shape, count
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.float_mode cimport is_float32_value
from tensorcore._dtypes.format cimport kBool, kNative
from tensorcore._dtypes.registry cimport FLOAT32, FLOAT64

from tensorcore._dtypes.limits import holds


cdef extern from "kernels/model/attention/table.h" namespace "tc" nogil:
    enum:
        kQueryBlock
        kKeyBlock

    struct AttentionState:
        int64_t rows, width, value_width
        float scale
        float* queries
        float* weights
        float* sums
        float* peaks
        float* totals
        float* factors

    struct KeyBlock:
        int64_t count
        const int32_t* visible
        const float* mask
        bint mask_is_bool

    struct AttentionSteps:
        void (*start)(const AttentionState*, const float*) noexcept nogil
        void (*weigh)(const AttentionState*, const KeyBlock*, const float*, int64_t) noexcept nogil
        void (*add_values)(
            const AttentionState*, const KeyBlock*, const float*, int64_t
        ) noexcept nogil
        void (*finish)(const AttentionState*, float*) noexcept nogil

    struct AttentionKernels:
        AttentionSteps panels, dots
        int lanes

    const AttentionKernels* attention_kernels(Isa isa)


cdef const AttentionKernels* kernels = attention_kernels(ISA)

cdef enum:
    ENOUGH_TASKS = 32  # with fewer, the keys are split. It is fixed, so threads change no result
    SHORTEST_SPLIT = 1024  # keys
    THREADED_WORK = 1 << 14  # multiply-adds
    DOT_KEY_BLOCK = 64  # so that converted keys stay in the first-level cache


# The keys or the values. Matmul's readers decode quantized ones.
cdef struct Source:
    bint is_quantized
    Loader loader
    Operand operand
    int64_t width, stride


cdef struct Job:
    Loader queries, mask
    Source keys, values
    Shape heads  # the batch axes, and that of the keys' heads
    Storer out
    const AttentionSteps* steps
    int64_t rows  # of queries, for each head of keys
    int64_t tokens, length, width, value_width
    int64_t diagonal  # token t sees the keys up to t + diagonal
    int64_t row_blocks, key_block, splits, split_length
    float scale
    bint has_mask, mask_is_bool
    float* statistics  # NULL, or a peak and a total for each row
    float* scratch
    int64_t scratch_size  # for each worker
    float* partials  # for each task of a split job: rows of means, their peaks and their totals
    int64_t partial_size


cdef const float* read_rows(
    const Job* job, const Source* source, int64_t head, int64_t first, int64_t rows, float* room,
    bint in_place,
) noexcept nogil:
    """Some keys or values of one head, `source.stride` floats apart."""
    cdef int64_t start = (head * job.length + first) * source.width
    if not source.is_quantized:
        return <const float*>load(&source.loader, start, rows * source.width, room, in_place)
    cdef Matrix matrix = first_matrix(&source.operand, kUnrounded)
    cdef Rows to = Rows(<uint8_t*>room, source.stride * sizeof(float))
    move_to_item(&matrix, &job.heads, head)
    read_k_groups(&matrix, K_AXIS, Region(first, rows, 0, source.width), to, True)
    return room


cdef bint load_mask(
    const Job* job, int64_t first_row, int64_t rows, int64_t first_key, int64_t keys, float* mask
) noexcept nogil:
    """False if it hides all of these keys from all of these rows."""
    cdef int64_t row, key
    cdef float hidden = 0 if job.mask_is_bool else -INFINITY
    cdef bint shows = False
    for row in range(rows):
        load(&job.mask, (first_row + row) * job.length + first_key, keys, mask, False)
        if not shows:
            for key in range(keys):
                shows |= mask[key] != hidden
        mask += kKeyBlock
    return shows


cdef void attend(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef AttentionState state
    cdef KeyBlock block
    cdef int32_t visible[kQueryBlock]
    cdef int64_t ends[kQueryBlock]
    cdef int64_t row, split = task % job.splits, stop = 0
    cdef int64_t head = task // job.splits // job.row_blocks
    # The last rows see the most keys, so they go first.
    cdef int64_t start = (job.row_blocks - 1 - task // job.splits % job.row_blocks) * kQueryBlock
    state.rows, state.scale = min(job.rows - start, <int64_t>kQueryBlock), job.scale
    state.width, state.value_width = job.width, job.value_width
    state.peaks = job.scratch + worker * job.scratch_size
    state.totals, state.factors = state.peaks + kQueryBlock, state.peaks + 2 * kQueryBlock
    state.weights = state.factors + kQueryBlock
    cdef float* mask = state.weights + kQueryBlock * kKeyBlock
    state.queries = mask + kQueryBlock * kKeyBlock
    state.sums = state.queries + kQueryBlock * job.width
    cdef float* tile = state.sums + kQueryBlock * job.value_width
    block.visible, block.mask_is_bool = visible, job.mask_is_bool
    block.mask = mask if job.has_mask else NULL
    memset(visible, 0, sizeof(visible))
    for row in range(state.rows):
        ends[row] = (start + row) % job.tokens + job.diagonal + 1
        stop = max(stop, ends[row])
    stop = min(stop, job.length, (split + 1) * job.split_length)

    start += head * job.rows
    cdef const float* rows = <const float*>load(
        &job.queries, start * job.width, state.rows * job.width, tile, True
    )
    job.steps.start(&state, rows)
    cdef int64_t key = split * job.split_length
    while key < stop:
        block.count = min(stop - key, job.key_block)
        if not job.has_mask or load_mask(job, start, state.rows, key, block.count, mask):
            for row in range(state.rows):
                visible[row] = max(min(ends[row] - key, block.count), 0)
            rows = read_rows(job, &job.keys, head, key, block.count, tile, block.count % 16 == 0)
            job.steps.weigh(&state, &block, rows, job.keys.stride)
            rows = read_rows(job, &job.values, head, key, block.count, tile, True)
            job.steps.add_values(&state, &block, rows, job.values.stride)
        key += block.count

    if job.splits == 1:
        job.steps.finish(&state, tile)
        store(&job.out, start * job.value_width, state.rows * job.value_width, tile)
        for row in range(state.rows if job.statistics else 0):
            job.statistics[2 * (start + row)] = state.peaks[row]
            job.statistics[2 * (start + row) + 1] = state.totals[row]
        return
    tile = job.partials + task * job.partial_size
    job.steps.finish(&state, tile)
    tile += state.rows * job.value_width
    for row in range(state.rows):
        tile[row], tile[state.rows + row] = state.peaks[row], state.totals[row]


cdef void merge_splits(void* context, int64_t head, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef int64_t row, split, column, size = job.rows * job.value_width
    cdef float* partials = job.partials + head * job.splits * job.partial_size
    cdef float* means = job.scratch + worker * job.scratch_size
    cdef float* partial
    cdef float* peak
    cdef float greatest, share
    cdef double total
    memset(means, 0, size * sizeof(float))
    for row in range(job.rows):
        greatest, total = -INFINITY, 0
        for split in range(job.splits):
            greatest = max(greatest, partials[split * job.partial_size + size + row])
        for split in range(job.splits):
            peak = partials + split * job.partial_size + size + row
            if peak[job.rows] != 0:
                peak[job.rows] *= exp(<double>peak[0] - greatest)
            total += peak[job.rows]
        if job.statistics:
            job.statistics[2 * (head * job.rows + row)] = greatest
            job.statistics[2 * (head * job.rows + row) + 1] = total
        for split in range(job.splits if total != 0 else 0):
            partial = partials + split * job.partial_size
            share = partial[size + job.rows + row] / total
            for column in range(row * job.value_width, (row + 1) * job.value_width):
                means[column] += share * partial[column]
    store(&job.out, head * size, size, means)


cdef Array new_floats(Array like, int64_t size):
    cdef Shape dims
    dims.ndim, dims.sizes[0] = 1, size
    return backend_of(like.storage.device).allocate(type(like), FLOAT32, &dims, False)


cdef bytes open_source(Source* source, object x, const Shape* heads):
    """`x` is an array or a `BlockView`. The result must outlive the source."""
    cdef int axes[K_AXIS + 1]
    cdef Loader loader
    cdef TileBuffer tile
    source.is_quantized = not isinstance(x, Array)
    cdef Array codes = x.codes if source.is_quantized else x
    source.width = source.stride = codes.dims.sizes[codes.dims.ndim - 1]
    if not source.is_quantized:
        open_input(&source.loader, codes, FLOAT32)
        return None
    cdef int axis, shift = codes.dims.ndim - 2 - heads.ndim
    for axis in range(heads.ndim):
        axes[axis] = axis + shift if axis + shift >= 0 else NO_AXIS
    axes[MN_AXIS], axes[K_AXIS] = codes.dims.ndim - 2, codes.dims.ndim - 1
    cdef double scale = x.fixed_scale
    if x.tensor_scale is not None:
        open_input(&loader, x.tensor_scale, FLOAT64)
        scale = (<const double*>load(&loader, 0, 1, tile.bytes, False))[0]
    source.stride = round_up(source.width, kBlock)
    start_operand(&source.operand, codes, axes, heads.ndim)
    cdef bytes codebook = set_scales(&source.operand, x, scale, axes, heads.ndim)
    set_compute_type(&source.operand, kF32, True)
    return codebook


def can_read(view):
    """Whether the readers decode a `BlockView` row by row, with float32 holding every plane."""
    if view.axis != view.codes.ndim - 1 or view.permutation is not None:
        return False
    for field in view:
        if isinstance(field, Array) and not holds(FLOAT32, (<Array>field).dtype):
            return False
    return is_float32_value(view.fixed_scale)


def attention(Array out, Array statistics, Array q, k, v, Array mask, double scale, diagonal):
    cdef Job job
    cdef int last = q.dims.ndim - 1
    open_input(&job.queries, q, FLOAT32)
    cdef Array keys = k if isinstance(k, Array) else k.codes
    copy_shape(&job.heads, &q.dims)
    job.heads.ndim = last - 1
    job.heads.sizes[last - 2] = keys.dims.sizes[keys.dims.ndim - 3] if keys.dims.ndim > 2 else 1
    _codebooks = open_source(&job.keys, k, &job.heads), open_source(&job.values, v, &job.heads)
    open_output(&job.out, out, FLOAT32, kNative)
    job.out.streaming = False
    job.statistics = <float*>NULL if statistics is None else <float*>statistics.storage.data
    job.has_mask = mask is not None
    job.mask_is_bool = job.has_mask and mask.dtype.format.kind == kBool
    if job.has_mask:
        open_input(&job.mask, mask, FLOAT32)
    job.tokens, job.length = q.dims.sizes[last - 1], keys.dims.sizes[keys.dims.ndim - 2]
    job.width, job.value_width = job.keys.width, job.values.width
    job.scale, job.diagonal = scale, diagonal
    cdef int64_t heads = count(&job.heads)
    job.rows = count(&q.dims) // (heads * job.width)
    job.row_blocks = divide_up(job.rows, kQueryBlock)
    job.steps, job.key_block = &kernels.panels, kKeyBlock
    if job.rows < kernels.lanes and (job.width | job.value_width) % kernels.lanes == 0:
        job.steps, job.key_block = &kernels.dots, DOT_KEY_BLOCK

    job.splits = 1
    if job.row_blocks == 1:
        job.splits = max(min(ENOUGH_TASKS // heads, job.length // SHORTEST_SPLIT), 1)
    job.split_length = divide_up(job.length, job.splits * kKeyBlock) * kKeyBlock
    cdef int64_t tasks = heads * job.row_blocks * job.splits
    cdef int threads = min(usable_threads(setting(out.storage.device, THREADS)), tasks)
    if <double>count(&q.dims) * job.length < THREADED_WORK:
        threads = 1
    cdef int64_t widths = job.width + job.value_width + max(job.keys.stride, job.values.stride)
    job.scratch_size = kQueryBlock * (3 + 2 * kKeyBlock + widths) + kBlock
    job.partial_size = job.rows * (job.value_width + 2) if job.splits > 1 else 0
    cdef Array scratch = new_floats(out, threads * job.scratch_size + tasks * job.partial_size)
    job.scratch = <float*>scratch.storage.data
    job.partials = job.scratch + threads * job.scratch_size
    run_chunks(attend, &job, tasks, threads)
    if job.splits > 1:
        run_chunks(merge_splits, &job, heads, 1)
