# kernels: fuse
# cython: boundscheck=False, wraparound=False
"""Runs a fused program tile by tile. Each instruction is one call of a vector kernel.

A tile is a run of the flattened shape; or, if the program reduces, whole rows or one segment.
"""

cimport cython
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free, llabs, malloc
from libc.string cimport memcpy, memmove, memset

from tensorcore._backend.cpu.cast.conversion cimport (
    TILE, Conversion, TileBuffer, container_bytes, convert, plan_conversion,
)
from tensorcore._backend.cpu.elementwise.maps cimport kernel_of
from tensorcore._backend.cpu.elementwise.tiles cimport CHUNK, THREADS_FROM, random_bits_from
from tensorcore._backend.cpu.iterator.axis_order cimport (
    crossing_axis, restrict, sort_axes, split_axis,
)
from tensorcore._backend.cpu.iterator.loaders cimport address, is_one_run
from tensorcore._backend.cpu.iterator.strided cimport (
    STREAM_FROM_BYTES, StridedIterator, finish_streaming, merge_axes, read, scatter,
    scatter_past_caches, start_iterator, stream,
)
from tensorcore._backend.cpu.runtime cimport (
    ISA, Isa, TileKernel, kBlock, run_briefly, run_chunks, usable_threads,
)
from tensorcore._core.array cimport Array, Shape, copy_shape, count, may_overlap
from tensorcore._core.counters cimport RandomBits
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format, Overflow, Rounding, kFloat

from tensorcore._backend.cpu.fuse.schedule import CHAINS, schedule
from tensorcore._backend.plans.fuse import SEGMENT as _SEGMENT


cdef extern from "kernels/fuse/table.h" namespace "tc" nogil:
    ctypedef void (*ChainKernel)(
        const void* const* inputs, int moving, void* result, int64_t n, bint streams,
        const uint8_t* ahead,
    ) noexcept nogil
    ctypedef void (*RowKernel)(
        const void* values, int64_t rows, int64_t columns, const double* centres, void* results
    ) noexcept nogil
    ctypedef void (*Repeat)(
        const void* codes, int64_t rows, int64_t copies, void* to
    ) noexcept nogil

    struct FuseKernels:
        ChainKernel chains[39]
        RowKernel reduce[13][2]
        Repeat repeat[4]

    const FuseKernels* fuse_kernels(Isa isa)


cdef extern from * nogil:
    void __builtin_prefetch(const void* address, int for_writing, int locality)


cdef const FuseKernels* kernels = fuse_kernels(ISA)
cdef int64_t SEGMENT = _SEGMENT

cdef enum:
    MOST_INPUTS = 6  # of a chain
    PREFETCH_FROM_BYTES = 2 << 20  # that a job moves, which then outgrows a core's own caches
    WORKSPACE_BYTES = 32 << 20  # for all threads together
    # Values in a tile. From memory, half as many are faster if an element moves over FEW_BYTES.
    FLAT_TILE = 512
    FEW_BYTES = 8
    ROW_TILE = 2048
    LONG_ROW = 384  # from here, a call for each row is faster than spreading out the rows' values
    STACK_BYTES = 16 << 10
    # Kernels prefetch this far past a buffer, and must not take another thread's cache lines.
    PREFETCHED_BYTES = 4096 + 512
    BLOCK_ROWS = 32  # of a two-dimensional block, used where an input is transposed
    BLOCK_COLUMNS = 64
    LARGEST_TILE = 1 << 16  # of such rows


# Those of plans/fuse.py, and one more.
cdef enum Kind:
    LOAD
    NUMBER
    MAP
    CONVERT
    REDUCE
    REPEAT
    STORE
    CHAIN


cdef struct Instruction:
    Kind kind
    bint per_row, invariant, splat, only_stored  # as in schedule.py, with the next line
    int buffer, last_use, store, prefetches
    int inputs[MOST_INPUTS]
    int arity
    int operand
    int binding  # where a call keeps its operand, among those of its kind
    int width, input_width  # bytes
    int moving[2]  # for a chain: the inputs that advance, if row values are spread out or splat
    const Format* format
    TileKernel kernel
    ChainKernel chain
    RowKernel reduce
    Repeat repeat
    Conversion conversion


# What one call knows of an array.
cdef struct Access:
    uint8_t* run  # its address, if it is one contiguous run of whole bytes
    int width
    bint overlaps  # for an output: whether it is also an input
    bint direct  # for an output: whether its last step may write it
    bint streaming
    bint streamed_by_chain  # which then overlaps its arithmetic with the stores


cdef union Constant:
    double real
    uint64_t code
    RandomBits random_bits


cdef struct Job:
    const Instruction* code
    int length, arrays
    StridedIterator* iterators  # the outputs come first
    Access* accesses
    Constant* constants
    int64_t size, first
    int64_t rows, columns  # 0 rows if the program does not reduce
    int64_t segments  # in a row
    int64_t tile_size, tile_rows, tiles, chunk_tiles
    bint splats_rows
    int64_t traffic  # bytes that it loads and stores in contiguous runs
    uint8_t* workspace
    int64_t buffer_bytes, worker_bytes
    int buffers


cdef struct Tile:
    int64_t start, n  # of its elements
    int64_t row, rows, columns
    int64_t stop  # of the chunk's elements


cdef inline int64_t ceiling(int64_t a, int64_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline int64_t whole_blocks(int64_t n) noexcept nogil:
    return (n + kBlock - 1) & -<int64_t>kBlock


cdef inline void find_tile(const Job* job, int64_t index, Tile* tile) noexcept nogil:
    cdef int64_t column
    if job.rows == 0:
        tile.start, tile.row, tile.rows = index * job.tile_size, 0, 1
        tile.n = tile.columns = min(job.tile_size, job.size - tile.start)
    elif job.segments > 1:
        column = index % job.segments * SEGMENT
        tile.start, tile.row, tile.rows = index // job.segments * job.columns + column, index, 1
        tile.n = tile.columns = min(SEGMENT, job.columns - column)
    else:
        tile.row, tile.columns = index * job.tile_rows, job.columns
        tile.rows = min(job.tile_rows, job.rows - tile.row)
        tile.start, tile.n = tile.row * job.columns, tile.rows * job.columns


cdef inline const void* load(
    const Job* job, const Instruction* step, int64_t start, int64_t n, uint8_t* buffer
) noexcept nogil:
    cdef const uint8_t* run = job.accesses[step.binding].run
    if run == NULL:
        return read(&job.iterators[step.binding], start, n, buffer) if n else buffer
    if not step.per_row and start + whole_blocks(n) <= job.size:
        if not job.accesses[step.binding].overlaps or n % kBlock == 0:
            return run + start * step.width
    # Stale bytes in the rest of a block could be subnormal, which is slow.
    if n % kBlock:
        memset(buffer + (n - n % kBlock) * step.width, 0, kBlock * step.width)
    memcpy(buffer, run + start * step.width, n * step.width)
    return buffer


cdef inline void store(
    const Job* job, const Instruction* step, int64_t start, int64_t n, const void* codes
) noexcept nogil:
    cdef const Access* out = &job.accesses[step.binding]
    if out.streaming:
        if out.run + start * step.width != codes:
            scatter_past_caches(&job.iterators[step.binding], start, n, codes)
    elif out.run == NULL:
        scatter(&job.iterators[step.binding], start, n, codes)
    elif out.run + start * step.width != codes:
        memcpy(out.run + start * step.width, codes, n * step.width)


cdef inline void fill(const Job* job, const Instruction* step, int64_t n, void* to) noexcept nogil:
    cdef Constant number = job.constants[step.binding]
    cdef float narrow
    if step.format.kind == kFloat and step.width == 4:
        narrow = <float>number.real
        memcpy(&number, &narrow, 4)
    step.repeat(&number, 1, kBlock if step.splat else whole_blocks(n), to)


cdef void convert_in_parts(
    const Job* job, const Instruction* step, const uint8_t* codes, uint8_t* to, int64_t start,
    int64_t n,
) noexcept nogil:
    cdef TileBuffer words
    cdef const uint32_t* random_bits = NULL
    cdef int64_t part, done = 0
    while done < n:
        part = min(n - done, <int64_t>TILE)
        if step.conversion.needs_random_bits:
            random_bits = random_bits_from(
                &job.constants[step.binding].random_bits, start + done, part, &words
            )
        convert(
            &step.conversion, codes + done * step.input_width, to + done * step.width, part,
            random_bits,
        )
        done += part


cdef inline void chain_from(
    const Instruction* step, const void** inputs, int moving, int64_t first, void* to, int64_t n,
    bint streams, const uint8_t* ahead,
) noexcept nogil:
    cdef const void* moved[MOST_INPUTS]
    cdef int k
    for k in range(step.arity):
        moved[k] = <const float*>inputs[k] + first * (moving >> k & 1)
    step.chain(moved, moving, to, n, streams, ahead)


cdef inline void chain_exactly(
    const Instruction* step, const void** inputs, int moving, float* to, int64_t n, bint streams,
    const uint8_t* ahead,
) noexcept nogil:
    """Writes n >= kBlock values and no more. Its ends come first, since `to` may be an input."""
    cdef float ends[2][kBlock]
    cdef int64_t head = (-<uintptr_t>to & 63) // 4 if streams else 0, tail = (n - head) % kBlock
    if streams and <uintptr_t>(to + 2 * n) & 63:
        # A line that two calls share goes through the cache, and a miss would hold up all stores.
        __builtin_prefetch(to + 2 * n, 1, 3)
    if head:
        chain_from(step, inputs, moving, 0, ends[0], kBlock, False, ahead)
        memcpy(to, ends[0], 4 * head)
    if tail:
        chain_from(
            step, inputs, moving, n - kBlock, ends[1], kBlock, False,
            ahead + 4 * (n - kBlock) if ahead else ahead,
        )
    chain_from(
        step, inputs, moving, head, to + head, n - head - tail, streams,
        ahead + 4 * head if ahead else ahead,
    )
    if tail and streams:
        stream(to + n - tail, &ends[1][kBlock - tail], 4 * tail)
    elif tail:
        memcpy(to + n - kBlock, ends[1], 4 * kBlock)


cdef inline void run_chain(
    const Job* job, const Instruction* step, const Tile* tile, const void** inputs, float* to,
    int64_t n, bint streams,
) noexcept nogil:
    cdef int k, moving = step.moving[job.splats_rows]
    cdef int64_t row
    cdef const uint8_t* ahead = NULL
    if step.prefetches >= 0 and job.traffic >= PREFETCH_FROM_BYTES:
        ahead = job.accesses[job.code[step.prefetches].binding].run
        if ahead:
            ahead += 4 * (tile.start + tile.n)
    if moving == step.moving[0] or tile.rows == 1:
        if streams:
            chain_exactly(step, inputs, moving, to, n, True, ahead)
        else:
            step.chain(inputs, moving, to, n, False, ahead)
        return
    for row in range(tile.rows):
        chain_exactly(step, inputs, moving, to + row * tile.columns, tile.columns, streams, ahead)
        if ahead:
            ahead += 4 * tile.columns
        for k in range(step.arity):
            if step.moving[0] >> k & 1:
                inputs[k] = <const float*>inputs[k] + (tile.columns if moving >> k & 1 else kBlock)


cdef inline void run_tile(
    const Job* job, const Tile* tile, uint8_t* buffers, const void** values, bint is_first
) noexcept nogil:
    cdef const Instruction* step
    cdef const Access* out
    cdef const void* inputs[MOST_INPUTS]
    cdef uint8_t* to
    cdef int64_t start, n
    cdef int index, k
    cdef bint streams
    for index in range(job.length):
        step = &job.code[index]
        if step.invariant and not is_first:
            continue
        start = tile.row if step.per_row else tile.start
        n = tile.rows if step.per_row else tile.n
        to = buffers + step.buffer * job.buffer_bytes
        if step.kind == LOAD:
            values[index] = load(job, step, start, n, to)
            continue
        if step.kind == STORE:
            if n:
                store(job, step, start, n, values[step.inputs[0]])
            continue
        streams = False
        if step.store >= 0:
            out = &job.accesses[job.code[step.store].binding]
            streams = out.streamed_by_chain and n >= kBlock
            if streams or out.direct and (
                n % kBlock == 0 or (not out.overlaps and start + whole_blocks(n) <= tile.stop)
            ):
                to = out.run + start * step.width
        for k in range(step.arity):
            inputs[k] = values[step.inputs[k]]
        values[index] = to
        if step.kind == CHAIN:
            run_chain(job, step, tile, inputs, <float*>to, n, streams)
        elif step.kind == MAP:
            step.kernel(inputs, to, n, 0, step.format)
        elif step.kind == NUMBER:
            fill(job, step, n, to)
        elif step.kind == REDUCE:
            inputs[1] = inputs[1] if step.arity == 2 else NULL
            step.reduce(inputs[0], tile.rows, tile.columns, <const double*>inputs[1], to)
        elif step.kind == REPEAT:
            n = kBlock if step.splat and job.splats_rows else tile.columns
            step.repeat(inputs[0], tile.rows, n, to)
        elif step.conversion.length == 0:
            memmove(to, inputs[0], n * step.width)
        elif step.conversion.length == 1 and not step.conversion.needs_random_bits:
            convert(&step.conversion, inputs[0], to, n, NULL)
        else:
            start += job.first // max(job.columns, 1) if step.per_row else job.first
            convert_in_parts(job, step, <const uint8_t*>inputs[0], to, start, n)


cdef inline bint is_long(const Instruction* step) noexcept nogil:
    """Whether the step computes on every element of every tile."""
    if step.kind == LOAD or step.kind == STORE or step.kind == REPEAT or step.invariant:
        return False
    return step.kind == REDUCE or not step.per_row


cdef void run_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef uint8_t* buffers = job.workspace + worker * job.worker_bytes
    cdef const void** values = <const void**>(buffers + job.buffers * job.buffer_bytes)
    cdef int64_t index, first = chunk * job.chunk_tiles
    cdef int64_t stop = min(first + job.chunk_tiles, job.tiles)
    cdef Tile tile
    cdef int array
    find_tile(job, stop - 1, &tile)
    tile.stop = tile.start + tile.n
    for index in range(first, stop):
        find_tile(job, index, &tile)
        # A row's last segment is short, so what it computed cannot serve the next.
        run_tile(job, &tile, buffers, values, index == first or job.segments > 1)
    for array in range(job.arrays):
        if job.accesses[array].streaming:
            finish_streaming()
            return


cdef Job* recounted(Job* job) noexcept:
    """For a job that does not reduce, once its iterators have changed."""
    job.size = count(&job.iterators[0].dims)
    job.tiles = ceiling(job.size, job.tile_size)
    return job


cdef bint any_transposed(list operands) noexcept:
    """Whether some array's neighbours along the last axis are a cache line or more apart."""
    cdef int last
    for value in operands:
        if isinstance(value, Array) and (<Array>value).dims.ndim > 1:
            last = (<Array>value).dims.ndim - 1
            if (<Array>value).dims.sizes[last] > 1 and llabs((<Array>value).strides[last]) >= 512:
                return True
    return False


cdef inline uint8_t* aligned(void* block) noexcept:
    return <uint8_t*>((<uintptr_t>block + 63) & ~<uintptr_t>63)


@cython.final
cdef class Interpreter:
    """`run` is a `Runner` of plans/fuse.py. It changes nothing here, so threads may share it."""

    cdef Instruction* code
    cdef int length, outputs, arrays, constants, buffers
    cdef int cost  # of an element, relative to an addition
    cdef int widest  # of the values that each element has, in bytes
    cdef int moved  # bytes that each element loads and stores
    cdef bint by_rows, segmented, is_ordered
    cdef object program  # keeps its formats alive
    cdef Device device

    def __init__(self, program, Device device not None):
        cdef list instructions = schedule(program)
        cdef Instruction* step
        cdef int index
        self.program, self.device, self.length = program, device, len(instructions)
        self.by_rows, self.segmented = program.by_rows, program.segmented
        self.is_ordered = self.by_rows
        self.code = <Instruction*>calloc(self.length, sizeof(Instruction))
        if self.code == NULL:
            raise MemoryError
        self.arrays = self.outputs = sum([item.step.kind == STORE for item in instructions])
        for index in range(self.length):
            step = &self.code[index]
            self.decode(step, instructions[index], instructions)
            if step.kind == STORE:
                step.binding = self.length - 1 - index
            elif step.kind == LOAD:
                step.binding = self.arrays
                self.arrays += 1
            elif step.operand >= 0:
                step.binding = self.constants
                self.constants += 1
            self.buffers = max(self.buffers, step.buffer + 1)
            self.widest = max(self.widest, 1 if step.per_row else step.width)
            self.moved += step.width * (step.kind in (LOAD, STORE) and not step.invariant)

    def __dealloc__(self):
        free(self.code)

    cdef int decode(self, Instruction* step, object item, list instructions) except -1:
        plan = item.step
        cdef DType dtype = plan.dtype, source = dtype
        cdef int k, cost = 0
        step.kind, step.operand = <Kind><int>plan.kind, plan.operand
        step.per_row, step.invariant, step.splat = plan.per_row, plan.invariant, item.splat
        step.buffer, step.last_use, step.store = item.buffer, item.last_use, item.store
        step.only_stored, step.prefetches = item.only_stored, item.prefetches
        step.arity, step.format = len(item.inputs), &(<DType>(plan.format or dtype)).format
        for k in range(step.arity):
            step.inputs[k] = item.inputs[k]
            if k == 0 or step.kind == MAP:
                source = instructions[step.inputs[k]].step.dtype
            if not self.code[step.inputs[k]].splat:
                step.moving[1] |= 1 << k
            if not self.code[step.inputs[k]].splat or self.code[step.inputs[k]].kind == REPEAT:
                step.moving[0] |= 1 << k
        step.width, step.input_width = container_bytes(dtype.bits), container_bytes(source.bits)
        step.repeat = kernels.repeat[(step.width > 1) + (step.width > 2) + (step.width > 4)]
        if item.chain:
            step.kind, step.chain = CHAIN, kernels.chains[<int>CHAINS.index(item.chain)]
        elif step.kind == MAP:
            step.kernel = kernel_of(plan.operation, source, &cost)
        elif step.kind == REDUCE:
            step.reduce = kernels.reduce[<int>plan.method][<int>(source.bits == 64)]
        elif step.kind == CONVERT:
            plan_conversion(
                &step.conversion, &source.format, &dtype.format, <Rounding><int>plan.rounding,
                <Overflow><int>plan.overflow,
            )
            self.is_ordered |= step.conversion.needs_random_bits
            cost = step.conversion.length + 4 * step.conversion.needs_random_bits
        self.cost += max(cost, 1) * is_long(step)
        return 0

    def run(self, tuple shape not None, list operands not None, int64_t first):
        cdef Job job
        cdef Shape dims
        cdef uint8_t stack[STACK_BYTES]
        cdef int axis
        dims.ndim = len(shape)
        for axis in range(dims.ndim):
            dims.sizes[axis] = shape[axis]
        job.code, job.length, job.arrays = self.code, self.length, self.arrays
        job.buffers, job.first = self.buffers, first
        cdef int threads = self.divide(&job, &dims, dims.ndim > 1 and any_transposed(operands))
        if job.tiles == 0:
            return
        cdef int64_t nbytes = (
            64 + threads * job.worker_bytes + self.constants * sizeof(Constant)
            + self.arrays * (sizeof(StridedIterator) + sizeof(Access))
        )
        cdef void* block = malloc(nbytes) if nbytes > STACK_BYTES else <void*>stack
        if block == NULL:
            raise MemoryError(f"no memory for a fused function's {nbytes} bytes of tiles")
        try:
            job.workspace = aligned(block)
            job.iterators = <StridedIterator*>(job.workspace + threads * job.worker_bytes)
            job.accesses = <Access*>(job.iterators + self.arrays)
            job.constants = <Constant*>(job.accesses + self.arrays)
            self.bind(&job, &dims, operands)
            if dims.ndim > 1 and not self.is_ordered:
                sort_axes(job.iterators, self.arrays)
                self.use_blocks(&job, operands, threads)
            self.execute(&job, operands, threads)
        finally:
            if block != <void*>stack:
                free(block)

    cdef int execute(self, Job* job, list operands, int threads) except -1:
        self.choose_accesses(job, operands)
        if job.traffic >= STREAM_FROM_BYTES and self.moved > FEW_BYTES and not self.by_rows:
            job.tile_size, job.chunk_tiles = job.tile_size // 2, job.chunk_tiles * 2
            recounted(job)
        if job.tiles <= job.chunk_tiles and job.size * self.cost < 8 * THREADS_FROM:
            run_briefly(run_chunk, job)
            return 0
        return run_chunks(run_chunk, job, ceiling(job.tiles, job.chunk_tiles), threads)

    cdef int use_blocks(self, Job* job, list operands, int threads) except -1:
        """Where an input is transposed, orders the values by blocks, to read each cache line once.

        The edges that fill no block are computed here.
        """
        cdef int axis, n = self.arrays, last = job.iterators[0].dims.ndim - 1
        cdef int across = crossing_axis(job.iterators, n, BLOCK_ROWS, BLOCK_COLUMNS)
        cdef int64_t size, whole
        cdef Job edge = job[0]
        if across < 0:
            return 0
        cdef bytearray room = bytearray(n * sizeof(StridedIterator))
        edge.iterators = <StridedIterator*><char*>room
        for axis in (across, last):
            size = job.iterators[0].dims.sizes[axis]
            whole = size - size % (BLOCK_COLUMNS if axis == last else BLOCK_ROWS)
            if whole < size:
                memcpy(edge.iterators, job.iterators, n * sizeof(StridedIterator))
                restrict(edge.iterators, n, axis, whole, size)
                self.execute(recounted(&edge), operands, threads)
                restrict(job.iterators, n, axis, 0, whole)
        split_axis(job.iterators, n, across, BLOCK_ROWS)
        split_axis(job.iterators, n, last, BLOCK_COLUMNS)
        recounted(job)
        return 0

    cdef int divide(self, Job* job, const Shape* dims, bint transposes) except -1:
        """Cuts the work into tiles and chunks. Gives the number of threads."""
        cdef int axis
        job.size, job.rows, job.columns, job.segments, job.tile_rows = count(dims), 0, 0, 1, 1
        if self.by_rows:
            job.rows, job.columns = 1, dims.sizes[dims.ndim - 1]
            for axis in range(dims.ndim - 1):
                job.rows *= dims.sizes[axis]
        if not self.by_rows:
            job.tile_size = BLOCK_ROWS * BLOCK_COLUMNS if transposes else <int64_t>FLAT_TILE
            job.tile_size = min(job.tile_size, job.size)
            job.tiles = job.size > 0
            if job.size > job.tile_size:
                job.tiles = ceiling(job.size, job.tile_size)
        elif self.segmented:
            job.segments, job.tile_size = ceiling(job.columns, SEGMENT), SEGMENT
            job.tiles = job.rows * job.segments
        else:
            job.tile_rows = ROW_TILE // max(job.columns, 4)
            if transposes:
                most = min(LARGEST_TILE // max(job.columns, 1), <int64_t>BLOCK_ROWS)
                job.tile_rows = max(job.tile_rows, most)
            job.tile_rows = max(min(job.tile_rows, job.rows), 1)
            job.tile_size, job.tiles = job.tile_rows * job.columns, ceiling(job.rows, job.tile_rows)
        job.splats_rows = job.tile_rows == 1 or job.columns >= LONG_ROW
        job.splats_rows |= job.columns > 0 and job.columns % kBlock == 0
        # A block to spare lets `repeat` overrun, and keeps buffers from sharing cache sets.
        job.buffer_bytes = 64 + max(
            whole_blocks(max(job.tile_size, 1)) * self.widest,
            whole_blocks(job.tile_rows) * 8 * self.by_rows,
        )
        job.worker_bytes = job.buffers * job.buffer_bytes + whole_blocks(8 * job.length)
        job.chunk_tiles = job.tiles
        if job.tiles < 2 or max(job.size, job.rows) * max(self.cost, 1) < 2 * THREADS_FROM:
            return 1
        cdef int threads = usable_threads(setting(self.device, THREADS))
        job.worker_bytes += PREFETCHED_BYTES
        job.chunk_tiles = ceiling(4 * CHUNK, max(job.tile_size, job.tile_rows))
        job.chunk_tiles = min(job.chunk_tiles, ceiling(job.tiles, 4 * threads))
        return max(min(threads, WORKSPACE_BYTES // job.worker_bytes), 1)

    cdef int bind(self, Job* job, Shape* dims, list operands) except -1:
        cdef const Instruction* step
        cdef Constant* constant
        cdef Shape row_dims
        cdef int index
        if self.by_rows:
            copy_shape(&row_dims, dims)
            row_dims.sizes[dims.ndim - 1] = job.segments
        for index in range(self.length):
            step = &self.code[index]
            if step.operand < 0:
                continue
            value = operands[step.operand]
            if step.kind == LOAD or step.kind == STORE:
                start_iterator(
                    &job.iterators[step.binding], <Array?>value, &row_dims if step.per_row else dims
                )
                continue
            constant = &job.constants[step.binding]
            if step.kind == CONVERT:
                constant.random_bits = RandomBits(value[0], value[1], value[2])
            elif step.format.kind == kFloat:
                constant.real = value
            else:
                constant.code = PyLong_AsUnsignedLongLongMask(value)
                constant.code &= ~<uint64_t>0 >> (64 - step.format.bits)
        return 0

    cdef int choose_accesses(self, Job* job, list operands) except -1:
        """Decides which arrays are used in place, and which are written past the caches."""
        cdef const Instruction* step
        cdef const Instruction* other
        cdef StridedIterator* it
        cdef Access* access
        cdef int index, earlier
        job.traffic = 0
        for index in range(self.length):
            step = &self.code[index]
            if step.kind != LOAD and step.kind != STORE:
                continue
            it, access = &job.iterators[step.binding], &job.accesses[step.binding]
            merge_axes(it)
            access[0] = Access(NULL, step.width, False, False, False, False)
            if is_one_run(it) and it.bits & 7 == 0:
                access.run = <uint8_t*>address(it, 0)
                job.traffic += 0 if step.per_row else job.size * step.width
            if step.kind == LOAD or job.size < kBlock:
                continue
            access.direct = access.run != NULL
            for earlier in range(index):
                other = &self.code[earlier]
                if other.kind == LOAD and may_overlap(
                    <Array>operands[step.operand], <Array>operands[other.operand]
                ):
                    access.overlaps = job.accesses[other.binding].overlaps = True
                    access.direct &= other.last_use <= step.inputs[0]
        if job.traffic < STREAM_FROM_BYTES:
            return 0
        for index in range(self.length - self.outputs, self.length):
            step = &self.code[index]
            access, other = &job.accesses[step.binding], &self.code[step.inputs[0]]
            if access.run != NULL and not access.overlaps and not step.per_row:
                access.streaming, access.direct = True, False
                access.streamed_by_chain = (
                    other.only_stored and other.kind == CHAIN and <uintptr_t>access.run % 4 == 0
                )
        return 0
