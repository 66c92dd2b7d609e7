# kernels: knn/distances
"""Loads rows of any format as float64 or as bits, and scores pairs of them directly."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer, convert, plan_conversion
from tensorcore._backend.cpu.matmul.operand_plan cimport set_compute_type, set_scales, start_operand
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, Operand, Matrix, Plane, Region, Rows, first_matrix, format_of, kBfloat16, kF32,
    kF64, kTf32, kUnrounded, read_k_groups, round_up,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock, usable_threads
from tensorcore._core.array cimport Array, first_byte
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.float_mode cimport is_float32_value
from tensorcore._dtypes.format cimport Format, kFloat, kNative, kNearestEven
from tensorcore._dtypes.registry cimport FLOAT32, dtype

from tensorcore._core.encoded import block_view


cdef extern from "kernels/knn/distances/table.h" namespace "tc" nogil:
    struct DistanceKernels:
        const MetricKernels* metrics
        int64_t (*next_within)(
            const double* scores, int64_t start, int64_t n, double limit
        ) noexcept nogil
        void (*widen_rows)(
            const uint8_t* source, int64_t source_stride, int64_t n, int64_t width, uint8_t* to,
            int64_t to_stride,
        ) noexcept nogil

    const DistanceKernels* distance_kernels(Isa isa)


cdef const DistanceKernels* kernels = distance_kernels(ISA)

cdef enum:
    TILE_BYTES = 20 << 10
    MOST_TILE_ROWS = 256
    WORK_PER_THREAD = 1 << 17  # in pairs times columns

cdef object UINT8 = dtype("uint8")
cdef dict METRIC_NUMBERS = {}
while kernels.metrics[len(METRIC_NUMBERS)].name:
    METRIC_NUMBERS[kernels.metrics[len(METRIC_NUMBERS)].name.decode()] = len(METRIC_NUMBERS)


cdef bint scales_narrow_safely(const Operand* operand) noexcept:
    """Whether decoding in float32 is safe: a scale may leave its range though no value does."""
    if operand.is_affine:
        return True
    cdef const Format* codes = operand.codes.format
    cdef const Format* zeros = operand.zeros.format if operand.zeros.data else codes
    cdef bint has_modest_codes = codes.kind != kFloat or (
        codes.max_exponent <= 16 and codes.bias + codes.mantissa_bits <= 22
    )
    return (
        has_modest_codes
        and operand.scales.format.fits_32
        and (zeros.fits_32 if zeros.kind == kFloat else zeros.bits <= 16)
        and is_float32_value(operand.tensor_scale)
    )


cdef bytearray order_of(Array permutation, bint inverted):
    """A permutation, or its inverse, as contiguous int32."""
    cdef int32_t j, index, n = permutation.dims.sizes[0]
    cdef bytearray order = bytearray(n * sizeof(int32_t))
    cdef int32_t* entries = <int32_t*><char*>order
    for j in range(n):
        memcpy(&index, first_byte(permutation) + j * (permutation.strides[0] >> 3), sizeof(index))
        if not 0 <= index < n:
            raise IndexError(f"the permutation has {index}, outside an axis of length {n}")
        entries[index if inverted else j] = j if inverted else index
    return order


@cython.final
cdef class Segment:
    """A matrix of real scalars, plain or quantized."""

    def __init__(self, rows):
        cdef int axes[K_AXIS + 1]
        cdef Operand* operand = &self.part.narrow
        view = None if isinstance(rows, Array) else block_view(rows)
        cdef Array codes = rows if view is None else view.codes
        axes[<int>MN_AXIS], axes[<int>K_AXIS] = 0, 1
        start_operand(operand, codes, axes, 0)
        if codes is not rows:
            tensor_scale = view.fixed_scale if view.tensor_scale is None else view.tensor_scale
            self.view = view  # it may own scales that the rows do not
            self.codebook = set_scales(operand, view, tensor_scale, axes, 0)
            if view.permutation is not None:
                self.order = order_of(view.permutation, view.axis == 0)
                if view.axis == 0:
                    self.part.places = <int32_t*><char*>self.order
                else:
                    self.part.columns = <int32_t*><char*>self.order
        self.part.wide = operand[0]
        set_compute_type(&self.part.narrow, kF32, True)
        set_compute_type(&self.part.wide, kF64, True)
        self.rows, self.prefilter, self.part.count = rows, {}, codes.dims.sizes[0]
        self.part.is_float32 = codes is rows and codes.dtype is FLOAT32
        self.part.narrows_safely = codes is rows or (
            scales_narrow_safely(operand) and not self.part.places
        )

    def __len__(self):
        return self.part.count


@cython.final
cdef class DistanceComputer:
    """A `DistancePlan`, ready for the kernels, with the policy's thread count."""

    def __init__(self, plan):
        cdef Measure* measure = &self.measure
        cdef bint counts_bits = plan.counts_bits
        cdef int64_t width = plan.width, bits = 1 if counts_bits else 64
        cdef str precision = plan.precision
        measure.metric = &kernels.metrics[<int>METRIC_NUMBERS[plan.name]]
        measure.settings = MetricSettings(
            width, plan.p, plan.whole_p, plan.squared, plan.has_float64
        )
        measure.rounding = (
            kTf32 if precision == "tf32" else kBfloat16 if precision == "bfloat16" else kUnrounded
        )
        plan_conversion(&measure.widening, format_of(kF32), format_of(kF64), kNearestEven, kNative)
        measure.counts_bits = counts_bits
        # The extra cache line, which `prepare` may use, also spreads rows over the cache's sets.
        measure.row_bytes = round_up(width, kBlock) * bits // 8 + (0 if counts_bits else 64)
        measure.tile_rows = min(round_up(1 + TILE_BYTES // measure.row_bytes, 4), MOST_TILE_ROWS)
        self.threads, self.allocate = setting(plan.device, THREADS), plan.allocate

    cdef Array memory(self, int64_t nbytes):
        return self.allocate(UINT8, nbytes)

    cdef int threads_for(self, int64_t queries, int64_t rows) noexcept:
        cdef double work = <double>queries * rows * (self.measure.row_bytes // 8 + 8)
        return <int>max(1, min(<double>usable_threads(self.threads), work / WORK_PER_THREAD))

    def load(self, Segment rows not None, positions, Array out not None):
        """Copies these rows, prepared, into rows of `out`, which are `row_length` float64."""
        cdef uint8_t* to = first_byte(out)
        for row in positions:
            load_rows(&self.measure, &rows.part, row, 1, to)
            to += self.measure.row_bytes

    @property
    def row_length(self):
        return self.measure.row_bytes // 8


cdef const uint8_t* bytes_or_null(Array array) noexcept:
    return <uint8_t*>NULL if array is None else first_byte(array)


cdef Selection selection_of(source):
    cdef Segment segment = source.segment
    return Selection(
        &segment.part, source.scanned, <int64_t*>bytes_or_null(source.positions),
        bytes_or_null(source.mask), <int64_t*>bytes_or_null(source.ids), source.first_id,
    )


cdef Matrix matrix_of(
    const Measure* measure, const Part* part, const Operand* operand
) noexcept nogil:
    return first_matrix(operand, measure.rounding if part.is_float32 else kUnrounded)


cdef void read_permuted(
    const Part* part, const Matrix* matrix, int64_t row, int64_t width, double* to
) noexcept nogil:
    cdef TileBuffer tile
    cdef Region region = Region(row, 1, 0, 0)
    cdef int64_t j
    if part.places:
        read_k_groups(
            matrix, K_AXIS, Region(part.places[row], 1, 0, width), Rows(<uint8_t*>to, 0), True
        )
        return
    while region.k < width:
        region.k_size = min(<int64_t>TILE, width - region.k)
        read_k_groups(matrix, K_AXIS, region, Rows(&tile.bytes[0], 0), True)
        for j in range(region.k_size):
            to[part.columns[region.k + j]] = (<double*>tile.bytes)[j]
        region.k += TILE


cdef void read_rounded(
    const Measure* measure, const Matrix* matrix, int64_t row, double* to
) noexcept nogil:
    cdef TileBuffer tile
    cdef Region region = Region(row, 1, 0, 0)
    while region.k < measure.settings.width:
        region.k_size = min(<int64_t>TILE, measure.settings.width - region.k)
        read_k_groups(matrix, K_AXIS, region, Rows(&tile.bytes[0], 0), True)
        convert(&measure.widening, tile.bytes, to + region.k, region.k_size, NULL)
        region.k += TILE


cdef void read_wide(
    const Measure* measure, const Part* part, int64_t row, int64_t n, uint8_t* to
) noexcept nogil:
    """The values as float64, with zeros up to a multiple of 16."""
    cdef int64_t i, width = measure.settings.width, padding = round_up(width, 16) - width
    cdef const Plane* plane = &part.wide.codes
    if part.is_float32 and measure.rounding == kUnrounded and plane.strides[K_AXIS] == 32:
        kernels.widen_rows(
            plane.data + ((plane.offset + row * plane.strides[MN_AXIS]) >> 3),
            plane.strides[MN_AXIS] >> 3, n, width, to, measure.row_bytes,
        )
        return
    cdef Matrix matrix = matrix_of(measure, part, &part.wide)
    if part.columns or part.places:
        for i in range(n):
            read_permuted(part, &matrix, row + i, width, <double*>(to + i * measure.row_bytes))
    elif matrix.rounding == kUnrounded:
        read_k_groups(&matrix, K_AXIS, Region(row, n, 0, width), Rows(to, measure.row_bytes), True)
    else:
        matrix.operand = &part.narrow
        for i in range(n):
            read_rounded(measure, &matrix, row + i, <double*>(to + i * measure.row_bytes))
    for i in range(n if padding else 0):
        memset(to + i * measure.row_bytes + 8 * width, 0, 8 * padding)


cdef inline uint8_t pack_bools(const uint8_t* source) noexcept nogil:
    """Sets the top bit of each nonzero byte, then gathers those 8 bits by one multiplication."""
    cdef uint64_t word, low = 0x7f7f7f7f7f7f7f7fULL
    memcpy(&word, source, 8)
    return (((word & low) + low | word) & ~low) * 0x0002040810204081ULL >> 56


cdef void copy_bits(const Plane* plane, int64_t position, int64_t n, uint8_t* to) noexcept nogil:
    """Sets bits in `to`, which starts as zeros."""
    cdef const uint8_t* source = plane.data + (position >> 3)
    cdef int bits = plane.format.bits, shift = position & 7, kept = (1 << bits) - 1
    cdef int64_t i, whole = n // 8 if plane.strides[K_AXIS] == bits else 0
    if bits == 8:
        for i in range(whole):
            to[i] = pack_bools(source + 8 * i)
    elif shift == 0:
        memcpy(to, source, whole)
    else:
        for i in range(whole):
            to[i] = (source[i] | source[i + 1] << 8) >> shift & 0xff
    position += 8 * whole * bits
    for i in range(8 * whole, n):
        to[i >> 3] |= (plane.data[position >> 3] >> (position & 7) & kept != 0) << (i & 7)
        position += plane.strides[K_AXIS]


cdef Rows load_bits(
    const Measure* measure, const Plane* plane, int64_t row, int64_t n, uint8_t* scratch
) noexcept nogil:
    cdef int64_t i, width = measure.settings.width, apart = plane.strides[MN_AXIS]
    cdef int64_t position = plane.offset + row * apart
    if plane.strides[K_AXIS] == 1 and not (position | apart) & 7 and not width & 63:
        return Rows(plane.data + (position >> 3), apart >> 3)
    memset(scratch, 0, n * measure.row_bytes)
    for i in range(n):
        copy_bits(plane, position + i * apart, width, scratch + i * measure.row_bytes)
    return Rows(scratch, measure.row_bytes)


cdef Rows load_rows(
    const Measure* measure, const Part* part, int64_t row, int64_t n, uint8_t* scratch
) noexcept nogil:
    """Rows as `find_scores` takes them. Only bits are ever used in place."""
    if measure.counts_bits:
        return load_bits(measure, &part.narrow.codes, row, n, scratch)
    read_wide(measure, part, row, n, scratch)
    cdef int64_t i
    cdef const MetricKernels* metric = measure.metric
    cdef bint prepares = metric.preparation != kUnprepared or metric.geometry == kAngle
    for i in range(n if prepares else 0):
        metric.prepare(<double*>(scratch + i * measure.row_bytes), measure.settings.width)
    return Rows(scratch, measure.row_bytes)


cdef void find_scores(
    const Measure* measure, Rows queries, int64_t query_count, Rows rows, int64_t row_count,
    double* scores,
) noexcept nogil:
    cdef Pairs pairs = Pairs(
        queries.data, queries.stride, query_count, rows.data, rows.stride, row_count, scores
    )
    if measure.counts_bits:
        measure.metric.scores_of_bits(&pairs, &measure.settings)
    else:
        measure.metric.scores(&pairs, &measure.settings)


cdef double score_of(
    const Measure* measure, Rows query, const Part* part, int64_t row, uint8_t* scratch
) noexcept nogil:
    cdef double score
    find_scores(measure, query, 1, load_rows(measure, part, row, 1, scratch), 1, &score)
    return score


cdef int64_t next_within(
    const double* scores, int64_t start, int64_t n, double limit
) noexcept nogil:
    return kernels.next_within(scores, start, n, limit)
