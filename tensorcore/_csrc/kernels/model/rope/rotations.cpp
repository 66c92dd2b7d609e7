#include "kernels/model/rope/table.h"
#include "simd/vector.h"
// After the vector layer, whose functions the templates call.
#include "shared/math.h"

namespace tc::TC_ISA {
namespace {

constexpr double kTurn = 6.283185307179586;

// Whole turns are dropped in float64, so a late position is as accurate as an early one.
void find_float_cosines(const double* turns, i64 n, void* cosines, void* sines) {
  for (i64 i = 0; i < n; i += kLanes) {
    f64v low = load<f64v>(turns + i), high = load<f64v>(turns + i + kLanes / 2);
    low = (low - rint(low)) * kTurn, high = (high - rint(high)) * kTurn;
    float rounded[kLanes];
    const f32v angle = narrow(low, high);
    store(rounded, angle);
    const f32v tail = narrow(low - widen(rounded), high - widen(rounded + kLanes / 2));
    f32v sine, cosine;
    sincos(angle, sine, cosine);
    store(static_cast<float*>(cosines) + i, fma(sine, -tail, cosine));
    store(static_cast<float*>(sines) + i, fma(cosine, tail, sine));
  }
}

void find_double_cosines(const double* turns, i64 n, void* cosines, void* sines) {
  for (i64 i = 0; i < n; ++i) {
    const double angle = (turns[i] - rint(turns[i])) * kTurn;
    static_cast<double*>(cosines)[i] = __builtin_cos(angle);
    static_cast<double*>(sines)[i] = __builtin_sin(angle);
  }
}

template <class T, int kStep>
TC_INLINE void rotate_pairs(const T* __restrict x, const T* __restrict cosines,
                            const T* __restrict sines, i64 n, i64 gap, T* __restrict first,
                            T* __restrict second) {
  for (i64 i = 0; i < n; ++i) {
    const T a = x[kStep * i], b = x[kStep * i + gap];
    first[kStep * i] = a * cosines[i] - b * sines[i];
    (kStep == 1 ? second[i] : first[kStep * i + 1]) = b * cosines[i] + a * sines[i];
  }
}

template <class T>
void rotate(const void* values, const void* all_cosines, const void* all_sines, i64 rows, i64 half,
            bool interleaved, void* result) {
  const T *x = static_cast<const T*>(values), *cosines = static_cast<const T*>(all_cosines);
  const T* sines = static_cast<const T*>(all_sines);
  T* to = static_cast<T*>(result);
  if (interleaved) return rotate_pairs<T, 2>(x, cosines, sines, rows * half, 1, to, nullptr);
  for (i64 at = 0; at < rows * half; at += half) {
    rotate_pairs<T, 1>(x + 2 * at, cosines + at, sines + at, half, half, to + 2 * at,
                       to + 2 * at + half);
  }
}

}  // namespace

const RopeKernels rope_kernels = {{find_float_cosines, rotate<float>},
                                  {find_double_cosines, rotate<double>}};

}  // namespace tc::TC_ISA
