# kernels: matmul/gemm
"""One tile of a GEMM: both operands are decoded as they are packed into cache-sized blocks."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, NO_READER, ComputeType, Matrix, Operand, Region, Rows, Runs, divide_up,
    group_bytes, group_size, kBfloat16, kBfloat16Reader, kF32, kUnrounded, padded_stride,
    read_k_groups, round_up, rows_at, runs_of, transpose,
)
from tensorcore._backend.cpu.matmul.problem cimport Problem, Scratch, TaskSize
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock
from tensorcore._dtypes.format cimport Format, kFloat


cdef extern from "kernels/matmul/gemm/table.h" namespace "tc" nogil:
    ctypedef bint Bool "bool"

    enum:
        kBlockColumns

    struct GemmBlock:
        const uint8_t* lhs
        int64_t lhs_stride, rows, columns, k_groups, stride, upcoming_bytes
        const uint8_t* rhs
        uint8_t* sums
        int32_t* excess
        bint accumulate, rhs_is_new
        int offset, safe_steps
        Runs upcoming

    ctypedef void (*GemmFunction)(const GemmBlock* block) noexcept nogil

    struct GemmKernel:
        GemmFunction multiply
        int mr, nr, mc, nc, kc, rhs_bytes, small_m, small_m_kc, task_m, task_n, narrow_task_n

    struct GemmKernels:
        int panel_bytes
        bint has_byte_dot
        int least_lhs_byte
        GemmKernel by_type[1]
        void (*fill_panels)(
            const uint8_t* source, int64_t stride, int64_t first, int64_t rows, int64_t nbytes,
            uint8_t* panels, int64_t k_groups,
        ) noexcept nogil
        Bool (*pair_rows)(
            const uint8_t* source, int64_t stride, int64_t rows, int64_t k_groups, uint8_t* to,
            int64_t to_stride,
        ) noexcept nogil
        Bool (*pair_panels)(
            const uint8_t* source, int64_t columns, int64_t k_groups, uint8_t* to
        ) noexcept nogil
        Bool (*pair_stored_rows)(const Runs* along_k, uint8_t* to, int64_t to_stride) noexcept nogil
        Bool (*pair_stored_panels)(const Runs* along_n, uint8_t* to) noexcept nogil
        GemmFunction multiply_bfloat16

    const GemmKernels* gemm_kernels(Isa isa)


cdef const GemmKernels* kernels = gemm_kernels(ISA)

cdef enum:
    STAGED_GROUPS = 16  # K-groups that are decoded at once, before they are packed


cdef inline const GemmKernel* kernel_for(ComputeType compute) noexcept nogil:
    return &kernels.by_type[<int>compute]


cdef inline int64_t packed_stride(ComputeType compute) noexcept nogil:
    """Bytes between packed rows. The 16 spare K-groups keep rows in different cache sets."""
    return (kernel_for(compute).kc + 16) * group_bytes(compute)


cdef inline int64_t bfloat16_stride() noexcept nogil:
    return 2 * kernel_for(kF32).kc + 64


cdef bint has_byte_dot() noexcept nogil:
    """Whether int8x4 takes the full range of int8, as with VNNI or NEON's dot product."""
    return kernels.has_byte_dot


cdef int int8x4_offset(const Operand* lhs) noexcept nogil:
    """What to add to the lhs's integers, so that they fit the bytes that int8x4 multiplies."""
    if lhs.lowest < kernels.least_lhs_byte:
        return kernels.least_lhs_byte - <int>lhs.lowest
    return min(0, kernels.least_lhs_byte + 255 - <int>lhs.highest)


cdef bint tries_bfloat16(const Problem* problem) noexcept nogil:
    """Whether float32 blocks are likely to be exact in bfloat16. Their values then decide."""
    cdef const Format* format
    cdef int side
    if kernels.multiply_bfloat16 == NULL or problem.compute != kF32:
        return False
    for side in range(2):
        format = problem.operands[side].codes.format
        if (
            (format.mantissa_bits + 1 if format.kind == kFloat else format.bits) > 8
            and problem.terms[0].roundings[side] != kBfloat16
        ):
            return False
    return True


cdef TaskSize gemm_task_size(const Problem* problem, int shrink) noexcept nogil:
    cdef const GemmKernel* kernel = kernel_for(problem.compute)
    cdef const Operand* lhs = &problem.operands[0]
    cdef TaskSize size
    size.most[0], size.most[1] = kernel.task_m >> shrink, kernel.task_n >> shrink
    size.multiples[0], size.multiples[1] = kernel.mr, kernel.nr
    # Each tile packs its lhs again. Where that is cheap, narrow tiles balance the load better.
    if lhs.run_axis == K_AXIS and lhs.reader != NO_READER and not lhs.scales.data:
        if problem.mn_size[0] > size.most[0] // 4:
            size.most[1] = kernel.narrow_task_n
    return size


cdef void gemm_scratch_sizes(
    const Problem* problem, const int64_t* mn_size, int64_t* sizes
) noexcept nogil:
    """The bytes of each buffer of a Scratch, for tiles of this M and N."""
    cdef const GemmKernel* kernel = kernel_for(problem.compute)
    sizes[0], sizes[1] = mn_size[0] * packed_stride(problem.compute), kernel.rhs_bytes
    if tries_bfloat16(problem):
        # Each block's bfloat16 copy lies after it.
        sizes[0] += mn_size[0] * bfloat16_stride()
        sizes[1] += kernel.rhs_bytes // 2
    sizes[2] = max(
        kernel.nr * packed_stride(problem.compute),
        STAGED_GROUPS * padded_stride(max(mn_size[0], mn_size[1]), group_bytes(problem.compute)),
    )


cdef inline Region staged(Region region, int64_t k_group, int group) noexcept nogil:
    region.k += k_group * group
    region.k_size = min(region.k_size - k_group * group, STAGED_GROUPS * group)
    return region


cdef Rows pack_lhs(const Matrix* matrix, Region region, const Scratch* scratch) noexcept nogil:
    cdef int size = group_bytes(matrix.operand.compute), group = group_size(matrix.operand.compute)
    cdef Rows lhs = Rows(scratch.lhs, packed_stride(matrix.operand.compute))
    if matrix.operand.run_axis == K_AXIS:
        return read_k_groups(matrix, K_AXIS, region, lhs, False)
    cdef Rows room = Rows(scratch.staging, padded_stride(region.mn_size, size))
    cdef int64_t k_group = 0, k_groups = divide_up(region.k_size, group)
    while k_group < k_groups:
        transpose(
            read_k_groups(matrix, MN_AXIS, staged(region, k_group, group), room, False),
            min(k_groups - k_group, <int64_t>STAGED_GROUPS), region.mn_size, size,
            rows_at(lhs, 0, k_group * size),
        )
        k_group += STAGED_GROUPS
    return lhs


cdef void pack_rhs(const Matrix* matrix, Region region, const Scratch* scratch) noexcept nogil:
    cdef int size = group_bytes(matrix.operand.compute), group = group_size(matrix.operand.compute)
    cdef int64_t done = 0, k_groups = divide_up(region.k_size, group)
    cdef int64_t width = kernels.panel_bytes // size
    cdef Region part = region
    cdef Rows found, room
    if matrix.operand.run_axis == K_AXIS:
        room = Rows(scratch.staging, packed_stride(matrix.operand.compute))
        while done < region.mn_size:
            part.mn, part.mn_size = region.mn + done, min(width, region.mn_size - done)
            transpose(
                read_k_groups(matrix, K_AXIS, part, room, False), part.mn_size, k_groups, size,
                Rows(scratch.rhs + done * k_groups * size, kernels.panel_bytes),
            )
            done += width
        return
    room = Rows(scratch.staging, padded_stride(region.mn_size, size))
    while done < k_groups:
        found = read_k_groups(matrix, MN_AXIS, staged(region, done, group), room, False)
        kernels.fill_panels(
            found.data, found.stride, done, min(k_groups - done, <int64_t>STAGED_GROUPS),
            region.mn_size * size, scratch.rhs, k_groups,
        )
        done += STAGED_GROUPS


cdef void prefetch_meanwhile(GemmBlock* block, const Matrix* matrix, Region region) noexcept nogil:
    cdef const Operand* operand = matrix.operand
    cdef int bits = operand.codes.format.bits
    block.upcoming = runs_of(matrix, operand.run_axis, region)
    block.upcoming_bytes = block.upcoming.length * bits // 8 + 63
    if operand.codes.strides[operand.run_axis] != bits or region.k_size <= 0:
        block.upcoming.count = 0


cdef inline Region block_of(
    const Region* whole, int64_t mn, int64_t mn_size, int64_t start, int64_t k_size
) noexcept nogil:
    """`mn` and `start` are relative to `whole`. An `mn` past its end wraps to the next K block."""
    if mn >= whole.mn_size:
        mn, start = 0, start + k_size
    return Region(
        whole.mn + mn, min(mn_size, whole.mn_size - mn), whole.k + start,
        min(k_size, whole.k_size - start),
    )


cdef bint is_stored_as_bfloat16(const Matrix* matrix) noexcept nogil:
    """Whether its pairs can be packed straight from its storage, with no float32 block."""
    cdef const Operand* operand = matrix.operand
    return (
        operand.reader == kBfloat16Reader
        and operand.codes.strides[operand.run_axis] == 16
        and not operand.scales.data
        and (matrix.rounding == kUnrounded or matrix.rounding == kBfloat16)
        and not matrix.negated
    )


cdef bint pair_stored_rhs(
    const Matrix* matrix, Region region, uint8_t* pairs, uint8_t* staging
) noexcept nogil:
    cdef Runs runs = runs_of(matrix, matrix.operand.run_axis, region)
    if matrix.operand.run_axis == MN_AXIS:
        return kernels.pair_stored_panels(&runs, pairs)
    cdef Rows room = Rows(staging, bfloat16_stride())
    cdef int64_t done = 0, width = kernels.panel_bytes // 4, k_groups = divide_up(region.k_size, 2)
    while done < region.mn_size:
        runs.count = min(width, region.mn_size - done)
        if not kernels.pair_stored_rows(&runs, room.data, room.stride):
            return False
        transpose(
            room, runs.count, k_groups, 4, Rows(pairs + done * k_groups * 4, kernels.panel_bytes)
        )
        done, runs.position = done + width, runs.position + width * runs.stride
    return True


cdef inline void multiply_bfloat16(
    GemmBlock block, const uint8_t* lhs, const uint8_t* rhs
) noexcept nogil:
    block.lhs, block.lhs_stride, block.rhs = lhs, bfloat16_stride(), rhs
    block.k_groups = divide_up(block.k_groups, 2)
    kernels.multiply_bfloat16(&block)


cdef void gemm_tile(
    const Problem* problem, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil:
    """K is blocked by the whole problem's shape, so the order of a sum ignores the tile."""
    cdef int size = group_bytes(problem.compute), group = group_size(problem.compute)
    cdef int64_t rows = regions[0].mn_size, columns = regions[1].mn_size, whole = regions[0].k_size
    cdef const GemmKernel* kernel = kernel_for(problem.compute)
    cdef bint small_m = problem.mn_size[0] <= kernel.small_m
    cdef bint shallow = small_m and problem.operands[1].run_axis == MN_AXIS
    cdef int64_t k_groups = kernel.small_m_kc if shallow else kernel.kc
    cdef int64_t k_size = round_up(divide_up(whole, divide_up(whole, k_groups * group)), kBlock)
    cdef int64_t width = min((kernel.rhs_bytes >> small_m) * group // (k_size * size), kernel.nc)
    width = round_up(divide_up(columns, divide_up(columns, width - width % kernel.nr)), kernel.nr)
    # An lhs block that meets only one rhs block is not reused, so it is packed `mc` rows at a time.
    cdef int64_t height = kernel.mc if width >= columns and not small_m else rows

    cdef GemmBlock block
    cdef int32_t excess[<int>kBlockColumns]
    cdef Region lhs, rhs
    cdef Rows packed = Rows(NULL, 0)
    cdef int64_t row, column, start = 0
    cdef bint may_pair = tries_bfloat16(problem)
    cdef bint lhs_is_paired = False, rhs_is_paired, rhs_is_packed
    cdef bint lhs_is_stored = (
        may_pair and is_stored_as_bfloat16(&matrices[0]) and problem.operands[0].run_axis == K_AXIS
    )
    cdef bint rhs_is_stored = may_pair and is_stored_as_bfloat16(&matrices[1])
    cdef Runs runs
    cdef uint8_t* lhs_pairs = scratch.lhs + rows * packed_stride(problem.compute)
    cdef uint8_t* rhs_pairs = scratch.rhs + kernel.rhs_bytes
    block.rhs, block.stride, block.excess = scratch.rhs, sums.stride, excess
    block.offset, block.safe_steps = problem.operands[0].integers.offset, problem.safe_steps
    while start < whole:
        column = 0
        while column < columns:
            rhs = block_of(&regions[1], column, width, start, k_size)
            block.columns, block.k_groups = rhs.mn_size, divide_up(rhs.k_size, group)
            rhs_is_packed = not rhs_is_stored
            if rhs_is_stored:
                rhs_is_paired = pair_stored_rhs(&matrices[1], rhs, rhs_pairs, scratch.staging)
            else:
                pack_rhs(&matrices[1], rhs, scratch)
                rhs_is_paired = may_pair and kernels.pair_panels(
                    block.rhs, block.columns, block.k_groups, rhs_pairs
                )
            row = 0
            while row < rows:
                lhs = block_of(&regions[0], row, height, start, k_size)
                if column == 0 and lhs_is_stored:
                    packed, runs = Rows(NULL, 0), runs_of(&matrices[0], K_AXIS, lhs)
                    lhs_is_paired = kernels.pair_stored_rows(&runs, lhs_pairs, bfloat16_stride())
                elif column == 0:
                    packed = pack_lhs(&matrices[0], lhs, scratch)
                    lhs_is_paired = rhs_is_paired and kernels.pair_rows(
                        packed.data, packed.stride, lhs.mn_size, block.k_groups, lhs_pairs,
                        bfloat16_stride(),
                    )
                if not (lhs_is_paired and rhs_is_paired):
                    if packed.data == NULL:
                        packed = pack_lhs(&matrices[0], lhs, scratch)
                    if not rhs_is_packed:
                        pack_rhs(&matrices[1], rhs, scratch)
                        rhs_is_packed = True
                block.lhs, block.lhs_stride, block.rows = packed.data, packed.stride, lhs.mn_size
                block.sums = rows_at(sums, row, column * size).data
                block.accumulate, block.rhs_is_new = accumulate or start > 0, row == 0
                row += height
                block.upcoming.count = 0
                if row < rows:
                    lhs = block_of(&regions[0], row, height, start, k_size)
                    prefetch_meanwhile(&block, &matrices[0], lhs)
                elif small_m:
                    rhs = block_of(&regions[1], column + width, width, start, k_size)
                    prefetch_meanwhile(&block, &matrices[1], rhs)
                if lhs_is_paired and rhs_is_paired:
                    multiply_bfloat16(block, lhs_pairs, rhs_pairs)
                else:
                    kernel.multiply(&block)
            column += width
        start += k_size
