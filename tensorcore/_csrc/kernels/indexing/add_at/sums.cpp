#include "kernels/indexing/add_at/table.h"
#include "simd/vector.h"

namespace tc::TC_ISA {
namespace {

// The prefetch distance, in positions.
constexpr i64 kLookAhead = 256;

template <class Sum, class Value>
TC_INLINE void add(void* __restrict sums, const void* __restrict values, i64 n) {
  for (i64 i = 0; i < n; ++i) {
    static_cast<Sum*>(sums)[i] += load<Value>(static_cast<const u8*>(values) + i * sizeof(Value));
  }
}

template <class Sum, class Value>
void add_rows(void* sums, u8* touched, const i64* positions, const void* values, i64 rows,
              i64 width) {
  const auto add_each = [&](i64 n) TC_LAMBDA {
    for (i64 row = 0; row < rows; ++row) {
      __builtin_prefetch(positions + row + kLookAhead);
      const i64 position = positions[row];
      touched[position] = true;
      add<Sum, Value>(static_cast<Sum*>(sums) + position * n,
                      static_cast<const u8*>(values) + row * n * sizeof(Value), n);
    }
  };
  width == 1 ? add_each(1) : add_each(width);
}

void add_floats(void* sums, const void* values, i64 n, const u8* ahead, int bits) {
  for (i64 i = 0; i < n; i += kLanes) {
    float* sum = static_cast<float*>(sums) + i;
    __builtin_prefetch(ahead + (i * bits >> 3), 0, 2);
    store(sum, load<f32v>(sum) + load<f32v>(static_cast<const float*>(values) + i));
  }
}

template <class Sum, class Value>
constexpr Adders kAdders = {add<Sum, Value>, add_rows<Sum, Value>};

}  // namespace

const AddAtKernels add_at_kernels = {kAdders<double, float>, kAdders<double, double>,
                                     kAdders<u64, u64>, add_floats};

}  // namespace tc::TC_ISA
