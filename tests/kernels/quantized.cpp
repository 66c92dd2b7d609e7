// The kernels for quantized by quantized, with each reader of codes in each form.
#include <numeric>

#include "checks.h"
#include "kernels/matmul/quantized/table.h"

namespace checks {
namespace {

const QuantizedKernels& kernels = TC_ISA::quantized_kernels;

// Random codes of an integer format, packed with no gap and no room after them.
struct PackedPlane {
  Format format;
  std::vector<u8> bytes;
  std::vector<u32> codes;
  i64 length;

  PackedPlane(int bits, i64 rows, i64 given)
      : format(integer_format(bits)), bytes((rows * given * bits + 7) / 8), length(given) {
    for (i64 i = 0; i < rows * length; ++i) {
      codes.push_back(random_below(1 << bits));
      for (i64 bit = 0, at = i * bits; bit < bits; ++bit, ++at) {
        bytes[at / 8] |= (codes[i] >> bit & 1) << at % 8;
      }
    }
  }

  StoredPlane stored() const {
    return {bytes.data(), i64(bytes.size()), 0, length * format.bits, &format, kSmallIntegers};
  }
  u32 code(i64 row, i64 i) const { return codes[row * length + i]; }
  double value(i64 row, i64 i) const {
    return format.is_signed ? value_of(format, code(row, i)) : code(row, i);
  }
};

struct Operand {
  PackedPlane codes, scales, supers, zeros, super_offsets;
  QuantizedMatrix matrix = {};

  Operand(int bits, bool has_table, Scaling scaling, int shift, int super_shift, i64 rows,
          i64 k_size)
      : codes(bits, rows, k_size),
        scales(6, rows, ((k_size - 1) >> shift) + 1),
        supers(3, rows, ((k_size - 1) >> super_shift) + 1),
        zeros(6, rows, scales.length),
        super_offsets(3, rows, supers.length) {
    matrix.codes = codes.stored(), matrix.scales = scales.stored();
    matrix.super_scales = supers.stored();
    if (scaling != kScaled) matrix.zeros = zeros.stored();
    matrix.scaling = scaling, matrix.block_rows = 1, matrix.has_table = has_table;
    matrix.block_shift = shift, matrix.super_shift = super_shift;
    matrix.lowest = has_table ? -128 : int(codes.format.lowest);
    matrix.spread = has_table ? 255 : (1 << bits) - 1;
    for (int code = 0; code < 1 << bits && bits < 8; ++code) {
      matrix.table[code] = has_table ? random_below(256) : code ^ 1 << (bits - 1);
    }
  }

  // Makes it like Q4_K: the codes, sub-scales and sub-offsets are unsigned.
  void add_sub_offsets() {
    codes.format.is_signed = scales.format.is_signed = zeros.format.is_signed = false;
    matrix.zeros = zeros.stored(), matrix.super_offsets = super_offsets.stored();
    matrix.scaling = kOffsets, matrix.lowest = 0;
    if (!matrix.has_table) std::iota(std::begin(matrix.table), std::end(matrix.table), 0);
  }

  double value(i64 row, i64 k) const {
    const i64 block = k >> matrix.block_shift, super_block = k >> matrix.super_shift;
    const double scale = scales.value(row, block) * supers.value(row, super_block);
    const double integer =
        matrix.has_table ? matrix.table[codes.code(row, k)] + matrix.lowest : codes.value(row, k);
    if (matrix.scaling == kZeroPoints) return (integer - zeros.value(row, block)) * scale;
    const double unit = matrix.super_offsets.data ? super_offsets.value(row, super_block) : 1;
    return integer * scale + (matrix.scaling == kOffsets ? zeros.value(row, block) * unit : 0);
  }
};

void check_form(const ProductForm& form, const Operand& rows, const Operand& weights) {
  constexpr int kRows = 3, kColumns = 50, kStride = 96;
  const i64 k_size = rows.codes.length;
  const QuantizedProduct product = {weights.matrix, k_size, rows.matrix.block_shift, 0.5};
  struct alignas(64) Line {
    u8 bytes[64];
  };
  std::vector<Line> prepared(form.prepared_bytes(&product, kRows) / sizeof(Line) + 1);
  std::vector<i8> codes = zeros<i8>(k_size);
  // Scratch memory starts as NaN, so that reading what was never written shows.
  std::memset(prepared.data(), 0xff, prepared.size() * sizeof(Line));
  std::vector<float> scales(k_size + kSpan, NAN);
  std::vector<float> sums = zeros<float>(4 * kStride);
  for (int row = 0; row < kRows; ++row) {
    kernels.decode_row(&rows.matrix, row, k_size, codes.data(), scales.data());
    form.prepare(&product, codes.data(), scales.data(), row, kRows, prepared[0].bytes);
  }
  const ProductTile tile = {prepared[0].bytes, kRows, 0, kColumns, sums.data(), kStride};
  form.multiply(&product, &tile);
  for (int i = 0; i < kRows * kColumns; ++i) {
    double wanted = 0, size = 0;
    for (i64 k = 0; k < k_size; ++k) {
      const double term = 0.5 * rows.value(i / kColumns, k) * weights.value(i % kColumns, k);
      wanted += term, size += std::fabs(term);
    }
    const float found = sums[i / kColumns * kStride + i % kColumns];
    expect_near("quantized sums", i, found, wanted, 0x1p-20 * size);
  }
}

void check_quantized_row() {
  constexpr int kLength = 149;
  QuantParams params = {{0, 1, -128, 127}, {0x1p-23, 0x1p-149, 0x1p-149, 0x1p120}, 1, 127, 0x1p127};
  params.scale_limit = 0x1p127;
  const ScaleRule rule = {INFINITY, 0x1p-126, 1};
  const auto values = values_of<float>(kLength, [](long) { return random_within(5); });
  std::vector<i8> codes = zeros<i8>(kLength);
  std::vector<float> scales = zeros<float>(kLength);
  kernels.quantize_row(&params, &rule, values.data(), kLength, 5, codes.data(), scales.data());
  for (int i = 0; i < kLength; ++i) {
    float peak = 0;
    for (int j = i & -32; j <= (i | 31); ++j) peak = std::max(peak, std::fabs(values[j]));
    expect_same("row scales", i, scales[i / 32], peak / 127);
    expect_same("row codes", i, codes[i], int(std::nearbyint(values[i] / scales[i / 32])));
  }
}

}  // namespace

void check_quantized() {
  int turn = 0;
  for (int bits = 1; bits <= 8; ++bits) {
    for (int has_table = 0; has_table <= (bits < 8); ++has_table) {
      for (const int k_size : {293, 576}) {
        ++turn;
        const int row_shift = 4 + turn % 5, shift = 4 + turn / 3 % 3;
        const Operand rows(bits, has_table, kScaled, row_shift, row_shift + 2, 3, k_size);
        const Operand weights(bits, has_table, Scaling(kScaled + turn % 3), shift, shift + 2, 50,
                              k_size);
        Operand super_blocks(bits, has_table, kScaled, 4 + turn % 2, 8, 50, k_size);
        check_form(*kernels.form_for(&weights.matrix, 1), rows, weights);
        check_form(*kernels.form_for(&weights.matrix, 64), rows, weights);
        check_form(*kernels.form_for(&super_blocks.matrix, 1), rows, super_blocks);
        super_blocks.add_sub_offsets();
        check_form(*kernels.form_for(&super_blocks.matrix, 1), rows, super_blocks);
      }
    }
  }
  check_quantized_row();
}

}  // namespace checks
