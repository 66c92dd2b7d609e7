# kernels: matmul/gemm
"""One tile of a large product: both factors are decoded into blocks that fit the caches."""

from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cpu.matmul.operands cimport (
    DEPTH, LINE, Factor, Matrix, Region, Rows, Runs, divide_up, kBfloat16, kF32, padded_stride,
    read_words, round_up, rows_at, runs_of, transpose, word_bytes, word_values,
)
from tensorcore._backend.cpu.matmul.problem cimport Product, Scratch
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock
from tensorcore._dtypes.format cimport Format, kFloat


cdef extern from "kernels/matmul/gemm/table.h" namespace "tc" nogil:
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
        Runs upcoming
        int64_t upcoming_bytes

    ctypedef void (*BlockKernel)(const BlockProduct* product) noexcept nogil

    struct BlockedKernels:
        int panel_bytes
        bint has_byte_dot
        int least_left_byte
        BlockKernel multiply[1]
        void (*fill_panels)(
            const uint8_t* source, int64_t stride, int64_t first, int64_t rows, int64_t nbytes,
            uint8_t* panels, int64_t words,
        ) noexcept nogil
        bint (*pair_rows)(
            const uint8_t* source, int64_t stride, int64_t rows, int64_t words, uint8_t* to,
            int64_t to_stride,
        ) noexcept nogil
        bint (*pair_panels)(
            const uint8_t* source, int64_t columns, int64_t words, uint8_t* to
        ) noexcept nogil
        BlockKernel multiply_bfloat16

    const BlockedKernels* blocked_kernels(Isa isa)


cdef const BlockedKernels* kernels = blocked_kernels(ISA)

cdef enum:
    RIGHT_BYTES = 256 << 10  # half of a small second-level cache
    BLOCK_WORDS = 512  # in depth
    ROW_WORDS = BLOCK_WORDS + 16  # the spare ones keep rows in different sets of the cache
    STAGED_WORDS = 16
    FEW_ROWS = 96  # packing the right factor then takes a good part of the time
    SHALLOW_WORDS = 128
    LEFT_ROWS = 48
    PAIRED_ROW_BYTES = BLOCK_WORDS * 2 + 64


cdef bint has_byte_dot() noexcept nogil:
    """Whether quads take bytes of any size."""
    return kernels.has_byte_dot


cdef int quad_offset(const Factor* left) noexcept nogil:
    """What to add to the left factor's integers, so that they fit the bytes of a quad."""
    if left.lowest < kernels.least_left_byte:
        return kernels.least_left_byte - <int>left.lowest
    return min(0, kernels.least_left_byte + 255 - <int>left.highest)


cdef bint tries_bfloat16(const Product* product) noexcept nogil:
    """Whether float32 blocks are likely to fit pairs of bfloat16. Their values then decide."""
    cdef const Format* format
    cdef int side
    if kernels.multiply_bfloat16 == NULL or product.carrier != kF32:
        return False
    for side in range(2):
        format = product.factors[side].codes.format
        if (
            (format.mantissa_bits + 1 if format.kind == kFloat else format.bits) > 8
            and product.terms[0].portions[side] != kBfloat16
        ):
            return False
    return True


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
    if tries_bfloat16(product):
        # Each block's pairs lie after it.
        sizes[0] += lines[0] * PAIRED_ROW_BYTES
        sizes[1] += RIGHT_BYTES // 2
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


cdef void fetch_meanwhile(BlockProduct* block, const Matrix* matrix, Region region) noexcept nogil:
    cdef const Factor* factor = matrix.factor
    cdef int bits = factor.codes.format.bits
    block.upcoming = runs_of(matrix, factor.run_axis, region)
    block.upcoming_bytes = block.upcoming.length * bits // 8 + 63
    if factor.codes.strides[factor.run_axis] != bits or region.depth <= 0:
        block.upcoming.count = 0


cdef inline Region block_of(
    const Region* whole, int64_t line, int64_t lines, int64_t start, int64_t depth
) noexcept nogil:
    """`line` and `start` count from the whole's. A line past its last wraps to the next depth."""
    if line >= whole.lines:
        line, start = 0, start + depth
    return Region(
        whole.line + line, min(lines, whole.lines - line), whole.start + start,
        min(depth, whole.depth - start),
    )


cdef inline void multiply_bfloat16(
    BlockProduct block, const uint8_t* left, const uint8_t* right
) noexcept nogil:
    block.left, block.left_stride, block.right = left, PAIRED_ROW_BYTES, right
    block.words = divide_up(block.words, 2)
    kernels.multiply_bfloat16(&block)


cdef void multiply_blocked(
    const Product* product, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil:
    """The depth is cut by the whole product's shape, so the order of a sum ignores the tile."""
    cdef int size = word_bytes(product.carrier), group = word_values(product.carrier)
    cdef int64_t rows = regions[0].lines, columns = regions[1].lines, whole = regions[0].depth
    cdef bint few_rows = product.lines[0] <= FEW_ROWS
    cdef bint shallow = few_rows and product.factors[1].run_axis == LINE
    cdef int64_t words = SHALLOW_WORDS if shallow else BLOCK_WORDS
    cdef int64_t depth = round_up(divide_up(whole, divide_up(whole, words * group)), kBlock)
    cdef int64_t panel = line_multiple(product, 1)
    cdef int64_t width = (RIGHT_BYTES >> few_rows) * group // (depth * size)
    width = min(width, <int64_t>kBlockColumns)
    width = round_up(divide_up(columns, divide_up(columns, width // panel * panel)), panel)
    # Rows that meet only one block need not be kept, so a few at a time stay in the cache.
    cdef int64_t height = LEFT_ROWS if width >= columns and not few_rows else rows

    cdef BlockProduct block
    cdef Region left, right
    cdef Rows packed = Rows(NULL, 0)
    cdef int64_t row, column, start = 0
    cdef bint may_pair = tries_bfloat16(product), left_is_paired = False, right_is_paired
    cdef uint8_t* left_pairs = scratch.left + rows * ROW_WORDS * size
    cdef uint8_t* right_pairs = scratch.right + <int64_t>RIGHT_BYTES
    block.right, block.stride = scratch.right, sums.stride
    block.offset, block.safe_steps = product.factors[0].integers.offset, product.safe_steps
    while start < whole:
        column = 0
        while column < columns:
            right = block_of(&regions[1], column, width, start, depth)
            pack_right(&matrices[1], right, scratch)
            block.columns, block.words = right.lines, divide_up(right.depth, group)
            right_is_paired = may_pair and kernels.pair_panels(
                block.right, block.columns, block.words, right_pairs
            )
            row = 0
            while row < rows:
                left = block_of(&regions[0], row, height, start, depth)
                if column == 0:
                    packed = pack_left(&matrices[0], left, scratch)
                    left_is_paired = right_is_paired and kernels.pair_rows(
                        packed.data, packed.stride, left.lines, block.words, left_pairs,
                        PAIRED_ROW_BYTES,
                    )
                block.left, block.left_stride, block.rows = packed.data, packed.stride, left.lines
                block.sums = rows_at(sums, row, column * size).data
                block.accumulate = accumulate or start > 0
                row += height
                block.upcoming.count = 0
                if row < rows:
                    left = block_of(&regions[0], row, height, start, depth)
                    fetch_meanwhile(&block, &matrices[0], left)
                elif few_rows:
                    right = block_of(&regions[1], column + width, width, start, depth)
                    fetch_meanwhile(&block, &matrices[1], right)
                if left_is_paired and right_is_paired:
                    multiply_bfloat16(block, left_pairs, right_pairs)
                else:
                    kernels.multiply[<int>product.carrier](&block)
            column += width
        start += depth
