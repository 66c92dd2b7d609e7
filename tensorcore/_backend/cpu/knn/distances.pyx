# kernels: knn/distances
"""Loads rows of any format as a metric wants them, and measures them directly."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer, convert, plan_conversion
from tensorcore._backend.cpu.matmul.operand_plan cimport set_compute_type, start_operand, start_plane
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, Operand, Matrix, Plane, Region, Rows, format_of, kBfloat16, kF32, kF64, kTf32,
    kUnrounded, read_k_groups, round_up,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock, usable_threads
from tensorcore._dtypes.float_mode cimport is_float32_value
from tensorcore._dtypes.format cimport Format, kFloat, kNative, kNearestEven
from tensorcore._dtypes.registry cimport FLOAT32


cdef extern from "kernels/knn/distances/table.h" namespace "tc" nogil:
    struct MeasureKernels:
        const MetricKernels* metrics
        int64_t (*next_within)(
            const double* keys, int64_t start, int64_t n, double limit
        ) noexcept nogil

    const MeasureKernels* measure_kernels(Isa isa)


cdef const MeasureKernels* kernels = measure_kernels(ISA)

cdef enum:
    TILE_BYTES = 20 << 10
    MOST_TILE_ROWS = 256
    WORK_PER_THREAD = 1 << 17  # values measured


cdef list metric_names():
    cdef list names = []
    while kernels.metrics[len(names)].name:
        names.append(kernels.metrics[len(names)].name.decode())
    return names


METRICS = tuple(metric_names())
PRODUCT_METRICS = tuple(
    [name for i, name in enumerate(METRICS) if kernels.metrics[i].geometry != kNoGeometry]
)
PREPARED_METRICS = tuple(
    [
        name
        for i, name in enumerate(METRICS)
        if kernels.metrics[i].preparation != kUnprepared or kernels.metrics[i].geometry == kAngle
    ]
)
BIT_METRICS = tuple([name for i, name in enumerate(METRICS) if kernels.metrics[i].keys_of_bits])


cdef bint scales_narrow_safely(const Operand* factor) noexcept:
    """Other scales could leave float32's range while the values do not."""
    cdef const Format* codes = factor.codes.format
    cdef const Format* zeros = factor.zeros.format if factor.zeros.data else codes
    cdef bint has_modest_codes = codes.kind != kFloat or (
        codes.max_exponent <= 16 and codes.bias + codes.mantissa_bits <= 22
    )
    return (
        has_modest_codes
        and factor.scales.format.fits_32
        and (zeros.fits_32 if zeros.kind == kFloat else zeros.bits <= 16)
        and is_float32_value(factor.tensor_scale)
    )


@cython.final
cdef class RowSet:
    """A matrix of real scalars, or a quantized one with the given tensor scale."""

    def __init__(self, rows, double tensor_scale=1):
        cdef int axes[K_AXIS + 1]
        cdef Operand* factor = &self.part.narrow
        cdef Array scales, codes = rows if isinstance(rows, Array) else rows.codes
        axes[<int>MN_AXIS], axes[<int>K_AXIS] = 0, 1
        start_operand(factor, codes, axes, 0)
        if codes is not rows:
            scales = rows.scales
            start_plane(&factor.scales, scales, axes, 0)
            if rows.zero_points is not None:
                start_plane(&factor.zeros, rows.zero_points, axes, 0)
            factor.integral, factor.tensor_scale = False, tensor_scale
            factor.blocked_axis = K_AXIS if rows.axis else MN_AXIS
            factor.block = rows.scheme.block if scales.shape[rows.axis] > 1 else 1 << 62
        self.part.wide = factor[0]
        set_compute_type(&self.part.narrow, kF32, True)
        set_compute_type(&self.part.wide, kF64, True)
        self.rows, self.part.count = rows, codes.dims.sizes[0]
        self.part.is_float32 = codes is rows and codes.dtype is FLOAT32
        self.part.narrows_safely = codes is rows or scales_narrow_safely(factor)

    def __len__(self):
        return self.part.count


@cython.final
cdef class Ruler:
    """A metric for rows of one width, with the device's threads and a way to allocate bytes."""

    def __init__(
        self, str name, int64_t width, double p, int whole_p, bint squared, bint has_float64,
        str precision, bint counts_bits, Device device not None, allocate,
    ):
        cdef Measure* measure = &self.measure
        cdef int64_t bits = 1 if counts_bits else 64
        measure.metric = &kernels.metrics[<int>METRICS.index(name)]
        measure.settings.width, measure.settings.p, measure.settings.squared = width, p, squared
        measure.settings.whole_p, measure.settings.has_float64 = whole_p, has_float64
        measure.portion = (
            kTf32 if precision == "tf32" else kBfloat16 if precision == "bfloat16" else kUnrounded
        )
        plan_conversion(&measure.widening, format_of(kF32), format_of(kF64), kNearestEven, kNative)
        measure.counts_bits = counts_bits
        # The odd cache line, which `prepare` may use, also spreads rows over the cache's sets.
        measure.row_bytes = round_up(width, kBlock) * bits // 8 + (0 if counts_bits else 64)
        measure.tile_rows = min(round_up(1 + TILE_BYTES // measure.row_bytes, 4), MOST_TILE_ROWS)
        self.threads, self.allocate = setting(device, THREADS), allocate

    cdef Array memory(self, int64_t nbytes):
        return self.allocate(nbytes)

    cdef int threads_for(self, int64_t queries, int64_t rows) noexcept:
        cdef double work = <double>queries * rows * (self.measure.row_bytes // 8 + 8)
        return <int>max(1, min(<double>usable_threads(self.threads), work / WORK_PER_THREAD))

    def load(self, RowSet rows not None, positions, Array out not None):
        """Copies these rows, prepared, into rows of `out`, which are `row_length` float64."""
        cdef uint8_t* to = first_byte(out)
        for row in positions:
            load_rows(&self.measure, &rows.part, row, 1, to)
            to += self.measure.row_bytes

    @property
    def row_length(self):
        return self.measure.row_bytes // 8


cdef Matrix matrix_of(
    const Measure* measure, const Part* part, const Operand* factor
) noexcept nogil:
    return Matrix(
        factor, factor.codes.offset, factor.scales.offset, factor.zeros.offset,
        measure.portion if part.is_float32 else kUnrounded, False,
    )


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
    cdef Matrix matrix = matrix_of(measure, part, &part.wide)
    if matrix.rounding == kUnrounded:
        read_k_groups(&matrix, K_AXIS, Region(row, n, 0, width), Rows(to, measure.row_bytes), True)
    else:
        matrix.operand = &part.narrow
        for i in range(n):
            read_rounded(measure, &matrix, row + i, <double*>(to + i * measure.row_bytes))
    for i in range(n if padding else 0):
        memset(to + i * measure.row_bytes + 8 * width, 0, 8 * padding)


cdef inline uint8_t pack_bools(const uint8_t* source) noexcept nogil:
    """Marks each byte that is not zero by its top bit; one product then gathers the marks."""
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
    const Measure* measure, const Plane* plane, int64_t row, int64_t n, uint8_t* room
) noexcept nogil:
    cdef int64_t i, width = measure.settings.width, apart = plane.strides[MN_AXIS]
    cdef int64_t position = plane.offset + row * apart
    if plane.strides[K_AXIS] == 1 and not (position | apart) & 7 and not width & 63:
        return Rows(plane.data + (position >> 3), apart >> 3)
    memset(room, 0, n * measure.row_bytes)
    for i in range(n):
        copy_bits(plane, position + i * apart, width, room + i * measure.row_bytes)
    return Rows(room, measure.row_bytes)


cdef Rows load_rows(
    const Measure* measure, const Part* part, int64_t row, int64_t n, uint8_t* room
) noexcept nogil:
    """Rows as `find_keys` takes them. Only bits are ever used in place."""
    if measure.counts_bits:
        return load_bits(measure, &part.narrow.codes, row, n, room)
    read_wide(measure, part, row, n, room)
    cdef int64_t i
    for i in range(n):
        measure.metric.prepare(<double*>(room + i * measure.row_bytes), measure.settings.width)
    return Rows(room, measure.row_bytes)


cdef void find_keys(
    const Measure* measure, Rows queries, int64_t query_count, Rows rows, int64_t row_count,
    double* keys,
) noexcept nogil:
    cdef Pairs pairs = Pairs(
        queries.data, queries.stride, query_count, rows.data, rows.stride, row_count, keys
    )
    if measure.counts_bits:
        measure.metric.keys_of_bits(&pairs, &measure.settings)
    else:
        measure.metric.keys(&pairs, &measure.settings)


cdef double key_of(
    const Measure* measure, Rows query, const Part* part, int64_t row, uint8_t* room
) noexcept nogil:
    cdef double key
    find_keys(measure, query, 1, load_rows(measure, part, row, 1, room), 1, &key)
    return key


cdef int64_t next_within(const double* keys, int64_t start, int64_t n, double limit) noexcept nogil:
    return kernels.next_within(keys, start, n, limit)
