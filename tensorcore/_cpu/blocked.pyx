"""One tile of a large product: both factors are decoded into blocks that fit the caches."""

from libc.stdint cimport int64_t, uint8_t

from tensorcore._cpu.factors cimport (
    DEPTH, LINE, Matrix, Region, Rows, divide_up, padded_stride, read_words, round_up, rows_at,
    transpose, word_bytes, word_values,
)
from tensorcore._cpu.product cimport Product, Scratch
from tensorcore._cpu.runtime cimport ISA, Isa, kBlock


cdef extern from "kernels/blocked/table.h" namespace "tc" nogil:
    enum:
        kBlockColumns
        kPanelRows

    struct BlockProduct:
        const uint8_t* left
        int64_t left_stride
        const uint8_t* right
        int64_t rows
        int64_t columns
        int64_t words
        uint8_t* sums
        int64_t stride
        bint accumulate
        int offset
        int safe_steps

    ctypedef void (*BlockKernel)(const BlockProduct* product) noexcept nogil

    struct BlockedKernels:
        int panel_bytes
        BlockKernel multiply[1]
        void (*fill_panels)(
            const uint8_t* source, int64_t stride, int64_t first, int64_t rows, int64_t nbytes,
            uint8_t* panels, int64_t words,
        ) noexcept nogil

    const BlockedKernels* blocked_kernels(Isa isa)


cdef const BlockedKernels* kernels = blocked_kernels(ISA)

cdef enum:
    RIGHT_BYTES = 256 << 10  # half of a small second-level cache
    BLOCK_WORDS = 512  # in depth
    ROW_WORDS = BLOCK_WORDS + 16  # the spare ones keep rows in different sets of the cache
    STAGED_WORDS = 16


cdef int64_t line_multiple(const Product* product, int factor) noexcept nogil:
    """The lines of a factor that the kernel takes at once."""
    return kernels.panel_bytes // word_bytes(product.carrier) if factor else kPanelRows


cdef void measure_blocked(
    const Product* product, const int64_t* lines, int64_t* sizes
) noexcept nogil:
    """The bytes of each part of a Scratch, for tiles of this many lines."""
    cdef int size = word_bytes(product.carrier)
    sizes[0] = lines[0] * ROW_WORDS * size
    sizes[1] = RIGHT_BYTES
    sizes[2] = max(
        kernels.panel_bytes * ROW_WORDS,
        STAGED_WORDS * padded_stride(max(lines[0], lines[1]), size),
    )


cdef inline Region staged(Region region, int64_t word, int group) noexcept nogil:
    region.start += word * group
    region.depth = min(region.depth - word * group, STAGED_WORDS * group)
    return region


cdef Rows pack_left(const Matrix* matrix, Region region, const Scratch* scratch) noexcept nogil:
    cdef int size = word_bytes(matrix.factor.carrier), group = word_values(matrix.factor.carrier)
    cdef Rows left = Rows(scratch.left, ROW_WORDS * size)
    if matrix.factor.run_axis == DEPTH:
        return read_words(matrix, DEPTH, region, left, False)
    cdef Rows room = Rows(scratch.staging, padded_stride(region.lines, size))
    cdef int64_t word = 0, words = divide_up(region.depth, group)
    while word < words:
        transpose(
            read_words(matrix, LINE, staged(region, word, group), room, False),
            min(words - word, <int64_t>STAGED_WORDS), region.lines, size,
            rows_at(left, 0, word * size),
        )
        word += STAGED_WORDS
    return left


cdef void pack_right(const Matrix* matrix, Region region, const Scratch* scratch) noexcept nogil:
    cdef int size = word_bytes(matrix.factor.carrier), group = word_values(matrix.factor.carrier)
    cdef int64_t done = 0, words = divide_up(region.depth, group)
    cdef int64_t width = kernels.panel_bytes // size
    cdef Region part = region
    cdef Rows found, room
    if matrix.factor.run_axis == DEPTH:
        room = Rows(scratch.staging, ROW_WORDS * size)
        while done < region.lines:
            part.line, part.lines = region.line + done, min(width, region.lines - done)
            transpose(
                read_words(matrix, DEPTH, part, room, False), part.lines, words, size,
                Rows(scratch.right + done * words * size, kernels.panel_bytes),
            )
            done += width
        return
    room = Rows(scratch.staging, padded_stride(region.lines, size))
    while done < words:
        found = read_words(matrix, LINE, staged(region, done, group), room, False)
        kernels.fill_panels(
            found.data, found.stride, done, min(words - done, <int64_t>STAGED_WORDS),
            region.lines * size, scratch.right, words,
        )
        done += STAGED_WORDS


cdef void multiply_blocked(
    const Product* product, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil:
    """The depth is cut by its length alone, so the order of each sum ignores the tile."""
    cdef int size = word_bytes(product.carrier), group = word_values(product.carrier)
    cdef Region left = regions[0], right = regions[1]
    cdef int64_t end = left.start + left.depth, column, columns = right.lines
    cdef int64_t cuts = divide_up(left.depth, BLOCK_WORDS * group)
    cdef int64_t depth = round_up(divide_up(left.depth, cuts), kBlock)
    cdef int64_t panel = line_multiple(product, 1)
    cdef int64_t width = min(RIGHT_BYTES * group // (depth * size), <int64_t>kBlockColumns)
    width = round_up(divide_up(columns, divide_up(columns, width // panel * panel)), panel)

    cdef BlockProduct block
    cdef Rows packed
    block.right, block.rows = scratch.right, left.lines
    block.stride, block.accumulate = sums.stride, accumulate
    block.offset, block.safe_steps = product.factors[0].integers.offset, product.safe_steps
    while left.start < end:
        right.start = left.start
        right.depth = left.depth = min(depth, end - left.start)
        block.words = divide_up(left.depth, group)
        packed = pack_left(&matrices[0], left, scratch)
        block.left, block.left_stride = packed.data, packed.stride
        column = 0
        while column < columns:
            right.line, right.lines = regions[1].line + column, min(width, columns - column)
            pack_right(&matrices[1], right, scratch)
            block.columns, block.sums = right.lines, sums.data + column * size
            kernels.multiply[<int>product.carrier](&block)
            column += width
        left.start += depth
        block.accumulate = True
