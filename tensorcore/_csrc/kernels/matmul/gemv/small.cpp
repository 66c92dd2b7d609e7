// Dot products, and batches of small matmuls.
#include "kernels/matmul/gemv/weights.h"

namespace tc::TC_ISA {
namespace {

template <class R>
void single_dot(const GemvCall* call) {
  using V = typename R::Vector;
  constexpr int kSums = 4;
  const Run run(*call, 0);
  const i64 steps = call->length / R::kStep / kSums * kSums;
  V sums[kSums] = {};
  for (i64 step = 0; step < steps; step += kSums) {
    for (int i = 0; i < kSums; ++i) {
      const i64 at = (step + i) * kVectorBytes;
      sums[i] =
          R::Arithmetic::multiply_add(load<V>(call->rows + at), load<V>(run.data + at), sums[i]);
    }
  }
  const i64 words = (call->length * R::kBits + 31) / 32;
  for (i64 word = steps * kLanes; word < words; word += kLanes) {
    const int count = int(min<i64>(kLanes, words - word));
    sums[0] = R::Arithmetic::multiply_add(V(load_first(call->rows + 4 * word, count)),
                                          V(load_first(run.data + 4 * word, count)), sums[0]);
  }
  *reinterpret_cast<Scalar<V>*>(call->sums) +=
      add_lanes<Scalar<V>>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <class A>
void vecdot(const GemvCall* given) {
  using V = typename A::Vector;
  const GemvCall call = *given;
  const i64 bytes = call.length * sizeof(Scalar<V>);
  const auto add_runs = [&](i64 at, auto read) TC_LAMBDA {
    V sum = {};
    for (i64 run = 0; run < call.runs; ++run) {
      sum = A::multiply_add(read(call.rows + run * call.row_stride + at),
                            read(call.data + run * (call.run_stride >> 3) + at), sum);
    }
    store(call.sums + at, load<V>(call.sums + at) + sum);
  };
  i64 at = 0;
  for (; at + kVectorBytes <= bytes; at += kVectorBytes) {
    add_runs(at, [](const u8* from) TC_LAMBDA { return load<V>(from); });
  }
  if (const int words = int(bytes - at) / 4) {
    add_runs(at, [&](const u8* from) TC_LAMBDA { return V(load_first(from, words)); });
  }
}

template <class A, class T>
TC_INLINE T small_dot(const T* lhs, const T* rhs, i64 k_size) {
  using V = typename A::Vector;
  V sum = {};
  i64 k = 0;
  for (; k + kLanesOf<V> <= k_size; k += kLanesOf<V>) {
    sum = A::multiply_add(load<V>(lhs + k), load<V>(rhs + k), sum);
  }
  if (const int words = int(k_size - k) * sizeof(T) / 4) {
    sum = A::multiply_add(V(load_first(lhs + k, words)), V(load_first(rhs + k, words)), sum);
  }
  return add_lanes<T>(sum);
}

// A row's last vector spills into the next row, so that vector is written first.
template <class A, int kRows, class T>
TC_INLINE void small_rows(const T* lhs, const T* rhs, T* to, i64 columns, i64 k_size) {
  using V = typename A::Vector;
  for (i64 column = (columns - 1) & -kLanesOf<V>; column >= 0; column -= kLanesOf<V>) {
    V sums[kRows] = {};
#pragma GCC unroll 1
    for (i64 k = 0; k < k_size; ++k) {
      const V values = load<V>(rhs + k * columns + column);
      TC_UNROLL
      for (int i = 0; i < kRows; ++i) {
        sums[i] = A::multiply_add(splat<V>(lhs[i * k_size + k]), values, sums[i]);
      }
    }
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) store(to + i * columns + column, sums[i]);
  }
}

template <class A>
void small(const void* lhs_data, const void* rhs_data, void* sums, i64 count, i64 rows, i64 columns,
           i64 k_size) {
  using T = Scalar<typename A::Vector>;
  const T *lhs = static_cast<const T*>(lhs_data), *rhs = static_cast<const T*>(rhs_data);
  T* to = static_cast<T*>(sums);
  for (; count > 0; --count, rhs += k_size * columns) {
    i64 rest = rows;
    if (columns == 1) {
      for (; rest > 0; --rest, lhs += k_size) *to++ = small_dot<A>(lhs, rhs, k_size);
    }
    for (; rest >= 8; rest -= 8, lhs += 8 * k_size, to += 8 * columns) {
      small_rows<A, 8>(lhs, rhs, to, columns, k_size);
    }
    for (; rest >= 4; rest -= 4, lhs += 4 * k_size, to += 4 * columns) {
      small_rows<A, 4>(lhs, rhs, to, columns, k_size);
    }
    for (; rest > 0; --rest, lhs += k_size, to += columns) {
      small_rows<A, 1>(lhs, rhs, to, columns, k_size);
    }
  }
}

}  // namespace

constexpr SmallKernels small_kernels = {
    .small_values = 4096,
    .vecdot_runs = 8,
    .vecdot_length = 1024,
    .small = {small<F32Arithmetic>, small<F64Arithmetic>, small<I32Arithmetic>,
              small<I64Arithmetic>},
    .vecdot = {vecdot<F32Arithmetic>, vecdot<F64Arithmetic>, vecdot<I32Arithmetic>,
               vecdot<I64Arithmetic>},
    .dot = {single_dot<GroupReader<F32Arithmetic>>, single_dot<GroupReader<F64Arithmetic>>,
            single_dot<GroupReader<I32Arithmetic>>, single_dot<GroupReader<I64Arithmetic>>,
            single_dot<GroupReader<Int16x2Arithmetic, 2>>}};

}  // namespace tc::TC_ISA
