// The GEMM and GEMV kernels, the decoders, and the search's prefilter.
#include "checks.h"
#include "kernels/matmul/gemm/table.h"
#include "kernels/knn/prefilter/table.h"
#include "kernels/matmul/gemv/table.h"

namespace checks {
namespace {

const GemmKernels& gemm = TC_ISA::gemm_kernels;

// Values lie within +-limit, and `Sum` holds their sums exactly.
template <class T, class Sum>
void check_panels(const char* what, ComputeType compute, int limit) {
  constexpr int kRows = 11, kColumns = 75, kGroups = 37, kGroup = sizeof(Sum) / sizeof(T);
  constexpr int kSizeK = kGroups * kGroup;
  const auto any = [&](long) { return random_below(2 * limit) - limit; };
  const auto a = values_of<int>(kRows * kSizeK, any), b = values_of<int>(kColumns * kSizeK, any);
  GemmBlock product = {};
  // The lhs takes the very lowest bytes.
  product.offset = compute == kInt8x4 ? gemm.least_lhs_byte + limit : 0;
  product.safe_steps = std::max(1, 32767 / (4 * limit * limit));
  auto lhs = values_of<T>(kRows * kSizeK, [&](long i) { return a[i] + product.offset; });
  auto across = values_of<T>(kColumns * kSizeK, [&](long i) {
    return b[i / kGroup % kColumns * kSizeK + i / kGroup / kColumns * kGroup + i % kGroup];
  });
  std::vector<T> rhs = zeros<T>(2 * kColumns * kSizeK);
  std::vector<Sum> sums = values_of<Sum>(kRows * kColumns, [](long) { return 1; });
  product.lhs = bytes_of(lhs), product.lhs_stride = kGroups * sizeof(Sum);
  product.rhs = bytes_of(rhs), product.sums = bytes_of(sums), product.accumulate = true;
  product.rows = kRows, product.columns = kColumns, product.k_groups = kGroups;
  product.stride = kColumns * sizeof(Sum);
  std::vector<i32> excess = zeros<i32>(kBlockColumns);
  product.excess = excess.data(), product.rhs_is_new = true;
  gemm.fill_panels(bytes_of(across), product.stride, 0, kGroups, product.stride, bytes_of(rhs),
                   kGroups);
  gemm.by_type[compute].multiply(&product);
  for (int i = 0; i < kRows * kColumns; ++i) {
    i64 wanted = 1;
    for (int k = 0; k < kSizeK; ++k) {
      wanted += a[i / kColumns * kSizeK + k] * b[i % kColumns * kSizeK + k];
    }
    expect_same(what, i, sums[i], wanted);
  }
}

// Finite codes, packed with no gap, so that runs start anywhere in a byte.
struct Weights {
  static constexpr int kRuns = 9, kLength = 149;
  Format format;
  NibbleTable table = {};
  std::vector<u8> bytes = zeros<u8>(2 * kRuns * kLength);
  std::vector<double> values;

  explicit Weights(Format given) : format(given) {
    for (int i = 0; i < kRuns * kLength; ++i) {
      u32 code;
      do code = random_below(1 << format.bits);
      while (!(std::fabs(value_of(format, code)) < 1e5));
      values.push_back(value_of(format, code));
      for (int bit = 0, at = i * format.bits; bit < format.bits; ++bit, ++at) {
        bytes[at / 8] |= (code >> bit & 1) << at % 8;
      }
    }
    for (int code = 0; code < 16 && format.bits == 4; ++code) {
      const float value = value_of(format, code);
      const u8* parts = reinterpret_cast<const u8*>(&value);
      for (int part = 0; part < 4; ++part) table.bytes[part][code] = parts[part];
      table.values[code] = value, table.integers[code] = i8(value);
    }
  }

  GemvCall product() const {
    GemvCall product = {};
    product.data = bytes.data(), product.tail = bytes.data() + bytes.size();
    product.runs = kRuns, product.length = kLength, product.run_stride = kLength * format.bits;
    product.codes.format = &format, product.codes.table = &table;
    return product;
  }
};

constexpr int kPitch = 4 * kBlock;

template <class T>
void check_decoder(const char* what, int reader, const Weights& weights) {
  const Decode decode = TC_ISA::decoders.by_reader[reader].decode;
  if (!decode) return;
  const GemvCall product = weights.product();
  const Runs runs = {product.data, 0, product.run_stride, product.runs, product.length};
  std::vector<T> decoded = zeros<T>(runs.count * kPitch);
  decode(&product.codes, &runs, bytes_of(decoded), kPitch * sizeof(T));
  for (int i = 0; i < runs.count * runs.length; ++i) {
    expect_same(what, i, decoded[i / runs.length * kPitch + i % runs.length], weights.values[i]);
  }
}

// NT sums along the runs, and NN across them.
template <class T, class Sum>
void check_gemv(const char* what, GemvFunction kernel, int reader, const Weights& weights, int rows,
                bool is_nn) {
  if (!kernel) return;
  GemvCall product = weights.product();
  const int k_size = is_nn ? product.runs : product.length;
  const GemvKernels& table = is_nn ? TC_ISA::gemv_nn_kernels : TC_ISA::gemv_nt_kernels;
  const int ways = table.by_reader[reader][kUnscaled].ways;
  const auto x = values_of<T>(
      rows * kPitch, [&](long i) { return i % kPitch < k_size ? random_below(200) - 100 : 0; });
  std::vector<T> deinterleaved = x;
  std::vector<Sum> sums = zeros<Sum>(rows * kPitch);
  product.rows = bytes_of(deinterleaved), product.row_count = rows,
  product.row_stride = kPitch * sizeof(T);
  product.sums = bytes_of(sums), product.sums_stride = kPitch * sizeof(Sum);
  const auto deinterleave = TC_ISA::operand_kernels.deinterleave;
  if (ways > 1 && !is_nn) deinterleave(deinterleaved.data(), rows * kPitch, sizeof(T), ways, false);
  kernel(&product);
  if (ways > 1 && is_nn) deinterleave(sums.data(), rows * kPitch, sizeof(Sum), ways, true);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < (is_nn ? product.length : product.runs); ++column) {
      double wanted = 0, size = 0;
      for (int k = 0; k < k_size; ++k) {
        const int at = is_nn ? k * product.length + column : column * product.length + k;
        const double term = x[row * kPitch + k] * weights.values[at];
        wanted += term, size += std::fabs(term);
      }
      const double error = std::is_integral_v<Sum> ? 0 : k_size * 0x1p-24 * size;
      expect_near(what, column, sums[row * kPitch + column], wanted, error);
    }
  }
}

template <class T, class Sum>
void check_reader(const char* what, int reader, Format format) {
  const Weights weights(format);
  check_decoder<T>(what, reader, weights);
  for (const int rows : {1, 2, 4}) {
    const auto check = check_gemv<T, Sum>;
    check(what, TC_ISA::gemv_nt_kernels.by_reader[reader][kUnscaled].multiply, reader, weights,
          rows, false);
    check(what, TC_ISA::gemv_nn_kernels.by_reader[reader][kUnscaled].multiply, reader, weights,
          rows, true);
    if (reader == kByteToInt16x2) {
      check("byte dots", TC_ISA::byte_dot_kernels.dot, reader, weights, rows, false);
    }
  }
}

void check_readers() {
  const auto check_floats = check_reader<float, float>, check_pairs = check_reader<i16, i32>;
  check_floats("bfloat16 weights", kBfloat16Reader, float_format(8, 7, kIeee));
  check_floats("float16 weights", kFloat16Reader, float_format(5, 10, kIeee));
  check_floats("fp8 weights", kFloat8Reader, float_format(4, 3, kFn));
  check_floats("fp6 weights", kFiniteCodes, float_format(3, 2, kFinite));
  check_floats("fp7 weights", kSpecialCodes, float_format(4, 2, kIeee));
  check_floats("fp11 weights", kWideCodes, float_format(6, 4, kIeee));
  check_floats("fp4 weights", kNibbleReader, float_format(2, 1, kFinite));
  check_floats("4-bit codebook", kCodebookReader, float_format(2, 1, kFinite));
  check_floats("int8 weights", kByteReader, integer_format(8));
  check_pairs("int8 as int16x2", kByteToInt16x2, integer_format(8));
  check_pairs("int4 as int16x2", kNibbleToInt16x2, integer_format(4));
  for (const int bits : {2, 3, 5, 7}) {
    check_floats("packed integer weights", kIntegerCodes, integer_format(bits));
    check_pairs("packed integers as int16x2", kCodesToInt16x2, integer_format(bits));
  }
}

// The bounds from a product of codes must hold the squared distance, and be tight.
template <class QueryCode>
void check_prefilter() {
  constexpr int kWidth = 100;
  const PrefilterKernels& prefilter = TC_ISA::prefilter_kernels;
  const auto any = [](long) { return random_within(3); };
  const std::vector<double> centre = values_of<double>(kWidth, [](long) { return 0.25; });
  const Frame frame = {centre.data(), 0.5, kWidth, kLength, false};
  std::vector<double> query = values_of<double>(kWidth, any), row = values_of<double>(kWidth, any);
  double key = 0;
  for (int i = 0; i < kWidth; ++i) key += (query[i] - row[i]) * (query[i] - row[i]);
  key *= 0x1p-500;  // as a score: see shared/norm_scores.h

  std::vector<float> room = zeros<float>(kWidth), terms = zeros<float>(0), length = zeros<float>(0);
  std::vector<QueryCode> query_codes = zeros<QueryCode>(kWidth);
  std::vector<i8> codes = zeros<i8>(kWidth);
  std::vector<i32> product = zeros<i32>(0);
  QueryTerms own;
  prefilter.encode_query(&frame, query.data(), room.data(), query_codes.data(),
                         8 * sizeof(QueryCode), &own);
  prefilter.encode_row(&frame, row.data(), room.data(), codes.data(), terms.data());
  prefilter.measure_codes(codes.data(), kWidth, 1, &terms[kCodeGain], length.data());
  for (int i = 0; i < kWidth; ++i) product[0] += query_codes[i] * codes[i];
  const float* lengths = sizeof(QueryCode) == 1 ? length.data() : nullptr;
  const Estimates estimates = {
      product.data(), &terms[kBias], &terms[kCodeGain], &terms[kCodeError], lengths, 1, true};
  Hit hits[kMostHits];
  for (const double limit : {0.95 * key, key}) {
    i64 start = 0;
    expect_same("hits", 0, prefilter.prune(&estimates, &own, own.base, limit, &start, hits),
                limit == key);
  }
  expect(hits[0].lower <= key, "lower bound", 0, hits[0].lower, key);
  expect(hits[0].upper >= key, "upper bound", 0, hits[0].upper, key);
}

}  // namespace

void check_products() {
  check_panels<float, float>("float32 panels", kF32, 500);
  check_panels<double, double>("float64 panels", kF64, 10000);
  check_panels<i32, i32>("int32 panels", kI32, 10000);
  check_panels<i64, i64>("int64 panels", kI64, 10000);
  check_panels<i16, i32>("panels of int16x2", kInt16x2, 10000);
  check_panels<u8, i32>("panels of small int8x4", kInt8x4, 32);
  if (gemm.has_byte_dot) check_panels<u8, i32>("panels of full int8x4", kInt8x4, 128);
  check_readers();
  for (int round = 0; round < 200; ++round) check_prefilter<i16>(), check_prefilter<i8>();
}

}  // namespace checks
