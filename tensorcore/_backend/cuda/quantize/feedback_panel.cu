// Rounds a panel with error feedback, by PARAMS. The arrays are those of `Panel`, with rows last.
#include "runtime/access.h"
#include "shared/feedback.h"

namespace tc::cuda {

TC_KERNEL(32, 1)
feedback_panel(float* codes, float* errors, float* blocks, const float* shares, const float* trials,
               const float* codebook, float* scratch, i64 rows, int columns) {
  const i64 row = thread_number();
  if (row >= rows) return;
  const auto own = [=](float* array) TC_LAMBDA { return Strided<float>{array + row, rows}; };
  const Panel<float> panel = {columns,      own(codes), own(errors), own(blocks),
                              own(scratch), shares,     trials};
  round_with_feedback(PARAMS, codebook, panel);
}

}  // namespace tc::cuda
