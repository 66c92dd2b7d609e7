#include "kernels/feedback/table.h"
#include "simd/vector.h"
// After the vector layer, whose functions the templates call.
#include "shared/feedback.h"

namespace tc::TC_ISA {
namespace {

// Some rows of an array, packed: at its own stride, they might all fall in one set of the cache.
class Packed {
 public:
  Packed(f32v* vectors, float* array, i64 stride, int count, int rows)
      : vectors_(vectors), array_(array), stride_(stride), count_(count), rows_(rows) {
    for (int i = 0; i < count_; ++i) {
      vectors_[i] = f32v{};
      copy(vectors_ + i, array_ + i * stride_);
    }
  }

  Strided<f32v> view() const { return {vectors_, 1}; }

  void write_back() const {
    for (int i = 0; i < count_; ++i) copy(array_ + i * stride_, vectors_ + i);
  }

 private:
  TC_INLINE void copy(void* to, const void* from) const {
    if (rows_ == kLanes) return store(to, load<f32v>(from));
    __builtin_memcpy(to, from, rows_ * sizeof(float));
  }

  f32v* vectors_;
  float* array_;
  i64 stride_;
  int count_, rows_;
};

void round_rows(const FeedbackJob* job, i64 first, i64 stop) {
  const int columns = job->columns, block = job->params.block;
  const int fields = (columns + block - 1) / block * kBlockFields;
  static_assert(kBlockFields <= kTrialsAtOnce);
  // Blocks and trials share one buffer, since a longer block means fewer of them.
  f32v own_codes[kLongestPanel], own_errors[kLongestPanel];
  f32v rest[(kLongestPanel + 1) * kTrialsAtOnce];
  for (; first < stop; first += kLanes) {
    const int rows = int(min(stop - first, i64(kLanes)));
    const Packed codes(own_codes, job->codes + first, job->rows, columns, rows);
    const Packed errors(own_errors, job->errors + first, job->rows, columns, rows);
    const Packed blocks(rest, job->blocks + first, job->rows, fields, rows);
    const Panel<f32v> panel = {columns,       codes.view(),       errors.view(),
                               blocks.view(), {rest + fields, 1}, job->shares,
                               job->trials};
    round_with_feedback(job->params, job->codebook, panel);
    codes.write_back(), errors.write_back(), blocks.write_back();
  }
}

}  // namespace

const FeedbackKernels feedback_kernels = {round_rows};

}  // namespace tc::TC_ISA
