#include "kernels/matmul/quantized/table.h"
#include "simd/vector.h"

#if TC_HAS_HALF
#include "kernels/matmul/quantized/rows.h"
#include "shared/block_scale.h"

namespace tc::TC_ISA {
namespace {

template <class Reader>
void decode_codes(const QuantizedMatrix& matrix, i64 position, i64 length, i8* to) {
  const Reader reader(matrix, false);
  const u8v lowest = splat<u8v>(u8(matrix.lowest - kLeastLhsByte));
  u8 spare[kSplit + 2 * kVectorBytes];
  const u8* from = readable(matrix.codes, position, bytes_read(reader, length), spare);
  for (i64 i = 0; i < length; i += kVectorBytes, from += kSegments * reader.segment_bytes()) {
    u8v bytes;
    reader.expand(reader.words(from), &bytes);
    store(to + i, bytes + lowest);
  }
}

void decode_row(const QuantizedMatrix* matrix, i64 row, i64 k_size, i8* codes, float* scales) {
  const StoredPlane& plane = matrix->codes;
  const auto decode = plane.format->bits == 8 ? decode_codes<ByteCodes>
                      : matrix->has_table     ? decode_codes<PackedCodes<true>>
                                              : decode_codes<PackedCodes<false>>;
  float supers[kSplitBlocks];
  for (i64 k = 0; k < k_size; k += kSplit) {
    const i64 length = min<i64>(kSplit, k_size - k);
    decode(*matrix, plane.position + row * plane.stride + k * plane.format->bits, length,
           codes + k);
    const BlockRows to = {scales + (k >> matrix->block_shift), nullptr, supers, 0};
    decode_blocks(*matrix, {row, 1, row, 1}, k, length, 1, to);
  }
}

// A row of floats that goes on with zeros.
class PaddedRow {
 public:
  TC_INLINE PaddedRow(const float* values, i64 length)
      : values_(values),
        whole_(length & -kLanes),
        tail_(f32v(load_first(values + whole_, int(length - whole_)))) {}

  TC_INLINE f32v operator[](i64 i) const {
    return i < whole_ ? load<f32v>(values_ + i) : i == whole_ ? tail_ : f32v{};
  }

 private:
  const float* values_;
  i64 whole_;
  f32v tail_;
};

// Lane i of the result is the largest lane of vectors[i].
template <int kCount>
TC_INLINE i32v largest_lanes(const i32v* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const i32v a = largest_lanes<kCount / 2>(vectors);
    const i32v b = largest_lanes<kCount / 2>(vectors + kCount / 2);
    return fold_pairs(a, b, [](i32v x, i32v y) TC_LAMBDA { return max(x, y); });
  }
}

// Takes a vector's worth of blocks at a time. Magnitudes are compared as integers, so NaN wins.
bool quantize_row(const QuantParams* given, const ScaleRule* rule, const float* values, i64 k_size,
                  int block_shift, i8* codes, float* scales) {
  const QuantParams params = *given;
  const ScaleChooser<f32v> choose(params, *rule);
  const PaddedRow row(values, k_size);
  const i64 block = i64(1) << block_shift;
  const float lowest = float(params.element.lowest), highest = float(params.element.highest);
  for (i64 first = 0; first < k_size; first += kLanes * block) {
    const i64 end = min(first + kLanes * block, k_size);
    i32v peaks[kLanes];
    for (i64 lane = 0, i = first; lane < kLanes; ++lane) {
      // Spare lanes get 1, since the subnormal scale of a block of zeros is slow to compute with.
      i32v peak = i < end ? i32v{} : as_int(splat<f32v>(1));
      for (const i64 stop = min(i + block, end); i < stop; i += kLanes) {
        peak = max(peak, as_int(fabs(row[i])));
      }
      peaks[lane] = peak;
    }
    const BlockChoice<f32v> choice = choose(as_float(largest_lanes<kLanes>(peaks)), f32v{});
    if (any(choice.flags != 0)) return false;
    if (ceiling_is_in_reach<f32v>(params) && any(passes_ceiling(params, choice.factor, f32v{}))) {
      return false;
    }
    store(scales + (first >> block_shift), choice.scale);
    float factors[kLanes];
    store(factors, choice.factor);
    for (i64 i = first; i < end; i += kVectorBytes) {
      i32v words[4];
      TC_UNROLL
      for (int v = 0; v < 4; ++v) {
        const i64 at = i + v * kLanes;
        const float factor = factors[(at - first) >> block_shift];
        __builtin_prefetch(values + at + kLanes * min<i64>(block, 64));
        const f32v x = params.reciprocal ? row[at] * factor : row[at] / factor;
        // Adding 1.5 * 2^23 rounds to nearest even, and leaves the integer in the low bits.
        words[v] = as_int(within(x, lowest, highest) + 0x1.8p23f) & 0xff;
      }
      store(codes + i, narrow(words[0], words[1], words[2], words[3]));
    }
  }
  return true;
}

// A scale that is no longer a normal float would lose digits, and slows some processors greatly.
// Blocks of zeros have such scales, and get 0. Any other gets NaN, which rejects the product.
float without_subnormal(const i8* codes, i64 length) {
  i8 bits = 0;
  for (i64 i = 0; i < length; ++i) bits |= codes[i];
  return bits ? as_float(Ieee<float>::kNan) : 0;
}

void apply_factor(const QuantizedProduct& product, const i8* codes, float* scales) {
  const int shift = product.row_block_shift;
  const i64 blocks = blocks_in(product.k_size, shift);
  const float least = max(0x1p-126f, 0x1p-126f / product.factor);
  __builtin_memset(scales + blocks, 0, ((kSpan >> kShortestBlock) + kLanes) * sizeof(float));
  for (i64 first = 0; first < blocks; first += kLanes) {
    f32v x = load<f32v>(scales + first);
    const i32v is_tiny = (fabs(x) < least) & (x != 0);
    if (any(is_tiny)) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const i64 k = (first + lane) << shift, length = min(i64(1) << shift, product.k_size - k);
        if (is_tiny[lane]) x[lane] = without_subnormal(codes + k, length);
      }
    }
    store(scales + first, x * product.factor);
  }
}

bool are_finite(const float* values, i64 n) {
  i32v peak = {};
  for (i64 i = 0; i < n; i += kLanes) peak = max(peak, as_int(fabs(load<f32v>(values + i))));
  return !any(peak >= Ieee<float>::kInfinity);
}

const ProductForm* form_for(const QuantizedMatrix* weights, i64 row_count) {
  // With more rows than these, packing panels pays for itself. Sub-scales make it cost more.
  if (row_count <= 6 && suits_super_block_form(*weights)) return &super_block_form;
  return row_count <= 3 ? &gemv_form : &gemm_form;
}

}  // namespace

void match_weights(const QuantizedProduct& product, u8v order, i8* codes, float* scales) {
  const i64 k_size = product.k_size;
  __builtin_memset(codes + k_size, 0, -k_size & (kSpan - 1));
  apply_factor(product, codes, scales);
  for (i64 i = 0; i < k_size; i += kVectorBytes) {
    store(codes + i, lookup(load<u8v>(codes + i), order));
  }
}

const QuantizedKernels quantized_kernels = {decode_row, quantize_row, are_finite, form_for};

}  // namespace tc::TC_ISA
#else
const tc::QuantizedKernels tc::TC_ISA::quantized_kernels = {};
#endif
