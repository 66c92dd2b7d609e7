// The conversions, the elementwise operations and the reductions.
#include "checks.h"
#include "kernels/cast/table.h"
#include "kernels/elementwise/ops/table.h"
#include "kernels/reduce/table.h"

namespace checks {
namespace {

constexpr int kCount = 1024;
const ConversionKernels& steps = TC_ISA::conversion_kernels;

template <class Out, class In>
std::vector<Out> convert(Step step, Codec codec, const std::vector<In>& from, long n) {
  std::vector<Out> to = zeros<Out>(n);
  step(&codec, from.data(), to.data(), n, nullptr);
  return to;
}

// Decodes every code; encodes every value, every tie, and a value on each side of each tie.
template <class Code>
void check_codec(const char* what, Format format, Step decode, Step encode) {
  if (!decode) return;
  const Codec codec = {format, kNearestEven, kNative};
  const long n = 1 << format.bits, between = 4 * format.max_code;
  const auto decoded =
      convert<float>(decode, codec, values_of<Code>(n, [](long i) { return i; }), n);
  for (long i = 0; i < n; ++i) expect_same(what, i, decoded[i], value_of(format, i));
  const auto values = values_of<float>(between, [&](long i) {
    const double low = value_of(format, i / 4), high = value_of(format, i / 4 + 1);
    return (low + (high - low) * (i % 4) / 4) * (random_below(2) ? 1 : -1);
  });
  const auto codes = convert<Code>(encode, codec, values, between);
  for (long i = 0; i < between; ++i) {
    expect_same(what, i, value_of(format, codes[i]), nearest(format, values[i]));
  }
}

void check_conversions() {
  const Format half = float_format(5, 10, kIeee), brain = float_format(8, 7, kIeee);
  check_codec<u16>("float16", half, steps.float16_to_f32, steps.f32_to_float16);
  check_codec<u16>("bfloat16", brain, steps.bfloat16_to_f32, steps.f32_to_bfloat16);
  check_codec<u16>("any 16 bits", half, steps.float_to_f32[1], steps.f32_to_float[1]);
  for (const Format& format : {float_format(4, 3, kFn), float_format(5, 2, kIeee),
                               float_format(2, 3, kFinite), float_format(2, 1, kFinite)}) {
    check_codec<u8>("small float", format, steps.small_float_to_f32, steps.f32_to_float_nearest[0]);
    check_codec<u8>("any 8 bits", format, steps.float_to_f32[0], steps.f32_to_float[0]);
  }
  // Processors differ in what they make of a float that no integer holds.
  const auto values = values_of<float>(kCount, [](long) { return awkward<float>(); });
  const Codec codec = {integer_format(8), kTowardZero, kSaturate};
  const auto codes = convert<i8>(steps.f32_to_integer[0], codec, values, kCount);
  for (int i = 0; i < kCount; ++i) {
    const float x = values[i];
    expect_same("int8", i, codes[i], x != x ? 0 : std::fmin(std::fmax(x, -128), 127));
  }
}

const OpKernels& operation(const char* name) {
  const OpKernels* op = TC_ISA::elementwise_kernels.ops;
  while (std::strcmp(op->name, name)) ++op;
  return *op;
}

template <class In, class Out = In>
void check_operation(const char* name, Domain domain, double (*function)(double, double),
                     double ulps = 0) {
  const auto x = values_of<In>(kCount, [](long) { return awkward<In>(); });
  const auto y = values_of<In>(kCount, [](long) { return awkward<In>(); });
  const void* inputs[] = {x.data(), y.data()};
  const Format format = integer_format(8);
  std::vector<Out> result = zeros<Out>(kCount);
  operation(name).by_domain[domain](inputs, result.data(), kCount, 0, &format);
  for (int i = 0; i < kCount; ++i) {
    const Out wanted = Out(function(x[i], y[i]));
    expect_near(name, i, result[i], wanted, ulps * (std::fabs(wanted) * 0x1p-23 + 0x1p-149));
  }
}

#define OF_X_AND_Y(expression) [](double x, double y) -> double { return expression; }

template <class T>
void check_float_operations(Domain domain) {
  check_operation<T>("add", domain, OF_X_AND_Y(x + y));
  check_operation<T>("divide", domain, OF_X_AND_Y(x / y));
  check_operation<T>("maximum", domain, OF_X_AND_Y(x != x || x > y ? x : y));
  check_operation<T>("round", domain, OF_X_AND_Y(std::nearbyint(x)));
  check_operation<T, u8>("less", domain, OF_X_AND_Y(x < y));
  check_operation<T>("exp", domain, OF_X_AND_Y(std::exp(x)), 4);
  check_operation<T>("log", domain, OF_X_AND_Y(std::log(x)), 4);
  check_operation<T>("sin", domain, OF_X_AND_Y(std::sin(x)), 4);
  check_operation<T>("tanh", domain, OF_X_AND_Y(std::tanh(x)), 4);
  check_operation<T>("erf", domain, OF_X_AND_Y(std::erf(x)), 4);
  check_operation<T>("pow", domain, OF_X_AND_Y(std::pow(x, y)), 4);
}

template <class Code>
void check_fused(const char* what, const Format& format, TileKernel kernel,
                 double (*function)(double, double)) {
  if (!kernel) return;
  const auto make = [&](long) { return random_below(1 << format.bits); };
  const auto x = values_of<Code>(kCount, make), y = values_of<Code>(kCount, make);
  const void* inputs[] = {x.data(), y.data()};
  std::vector<Code> result = zeros<Code>(kCount);
  kernel(inputs, result.data(), kCount, 0, &format);
  const double largest = value_of(format, format.max_code);
  for (int i = 0; i < kCount; ++i) {
    const double exact = function(value_of(format, x[i]), value_of(format, y[i]));
    if (std::fabs(exact) > largest) continue;
    expect_same(what, i, value_of(format, result[i]),
                exact != exact ? exact : nearest(format, exact));
  }
}

void check_operations() {
  const OpKernels& add = operation("add");
  check_fused<u16>("bfloat16 sum", float_format(8, 7, kIeee), add.by_domain[kBf16],
                   OF_X_AND_Y(x + y));
  for (const Format& format :
       {float_format(4, 3, kFn), float_format(5, 2, kIeee), float_format(2, 3, kFinite)}) {
    check_fused<u8>("small sum", format, add.on_small_floats, OF_X_AND_Y(x + y));
    check_fused<u8>("small product", format, operation("multiply").on_small_floats,
                    OF_X_AND_Y(x * y));
  }
  check_float_operations<float>(kF32);
  check_float_operations<double>(kF64);
  check_operation<u8>("multiply", kU8, OF_X_AND_Y(u8(int(x * y))));
  check_operation<i8>("maximum", kI8, OF_X_AND_Y(std::fmax(x, y)));
  check_operation<i16, u8>("less", kI16, OF_X_AND_Y(x < y));
  check_operation<u32, u8>("less", kU32, OF_X_AND_Y(x < y));
}

// Down the columns of a matrix whose sums are exact, so that their order does not matter.
template <class Code>
void check_reduction(const char* what, Method method, Encoding encoding, Format format,
                     Code (*make)(long)) {
  constexpr int kRows = 21, kColumns = 45, kPitch = 2 * kColumnTile;
  const Reducer& reducer = TC_ISA::reduction_kernels.methods[method];
  if (!reducer.accumulate[encoding]) return;
  const KernelSettings settings = {{~u64(0), 0, kRows, 1, 1}};
  std::vector<Code> codes = values_of<Code>(kRows * kColumns, make);
  std::vector<double> slots = zeros<double>(kMaxSlots * kPitch), results = zeros<double>(kPitch);
  Rows rows = {bytes_of(codes), &format, kRows, kColumns * sizeof(Code), kColumns};
  rows.centres = rows.factors = results.data();
  const States states = {reinterpret_cast<u8*>(slots.data()), 8 * kPitch};
  reducer.start(&settings, states, kColumns);
  reducer.accumulate[encoding](&settings, &rows, states);
  reducer.finish(&settings, states, rows.centres, kColumns, reinterpret_cast<u8*>(results.data()));
  for (int column = 0; column < kColumns; ++column) {
    double wanted = method == kLeast ? INFINITY : 0, got = results[column];
    for (int row = 0; row < kRows; ++row) {
      const Code code = codes[row * kColumns + column];
      const double x = encoding == kCompute32 ? code : value_of(format, u32(code));
      wanted = method == kLeast ? std::fmin(wanted, x) : wanted + x;
    }
    if (method == kIntegerSum) got = *reinterpret_cast<i64*>(&results[column]);
    expect_near(what, column, got, wanted, 0);
  }
}

// With an order that leaves small positive codes as they are.
template <class Code>
void check_extremes(const char* what, OrderKind kind) {
  const Reducer& reducer = TC_ISA::reduction_kernels.extremes[kind];
  KernelSettings settings = {};
  settings.order.keep = -1;
  settings.order.turn = 127 << (sizeof(Code) == 2 ? 8 : 0);
  settings.order.alike = {1, 0};
  for (const long n : {32, 45, 131, 4500}) {
    for (long place = 0; place < n; place += 1 + n / 50) {
      std::vector<Code> codes = values_of<Code>(n, [](long) { return Code(9 + random_below(99)); });
      codes[place] = codes[n - 1] = 5;
      i64 found[2];
      const Rows line = {bytes_of(codes), nullptr, 1, 0, n, 0, 7};
      reducer.find(&settings, &line, {reinterpret_cast<u8*>(found), 8});
      expect_near(what, place, found[1], 7 + place, 0);

      Code slots[2 * kColumnTile];
      const States states = {reinterpret_cast<u8*>(slots), 0};
      const Rows rows = {bytes_of(codes), nullptr,
                         n / kColumnTile, kColumnTile * sizeof(Code),
                         kColumnTile,     n % kColumnTile};
      reducer.start(&settings, states, kColumnTile);
      reducer.accumulate[kCodes](&settings, &rows, states);
      reducer.fold(&settings, states, kColumnTile, 1, states);
      reducer.finish(&settings, states, nullptr, 1, states.data);
      expect_near(what, place, slots[0], 5, 0);
    }
  }
}

void check_reductions() {
  check_extremes<i8>("least of 8 bits", kNarrow8);
  check_extremes<i16>("least of 16 bits", kNarrow16);
  check_extremes<i32>("least int32", kInteger32);
  check_extremes<i64>("least int64", kInteger64);
  check_extremes<float>("least float32", kFloat32);
  check_extremes<double>("least float64", kFloat64);
  for (const Method method : {kSum, kLeast}) {
    check_reduction<float>("float32 columns", method, kCompute32, {},
                           [](long) { return random_below(2000) - 1000.5f; });
    check_reduction<u16>("float16 columns", method, kFloat16, float_format(5, 10, kIeee),
                         [](long) { return u16(0x4000 | (random_bits() & 0x8fff)); });
    check_reduction<u16>("bfloat16 columns", method, kBfloat16, float_format(8, 7, kIeee),
                         [](long) { return u16(0x4000 | (random_bits() & 0x81ff)); });
    check_reduction<u8>("fp8 columns", method, kSmallFloat, float_format(4, 3, kFn),
                        [](long) { return u8(random_bits() & 0xbf); });
  }
  check_reduction<u8>("int8 columns", kIntegerSum, kInt8, integer_format(8),
                      [](long) { return u8(random_bits()); });
}

}  // namespace

void check_tiles() {
  check_conversions();
  check_operations();
  check_reductions();
}

}  // namespace checks
