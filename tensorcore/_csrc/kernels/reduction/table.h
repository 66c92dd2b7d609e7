// Reductions as one motion: rows of values are merged, column by column, into a row of states.
#pragma once

#include "kernels/dispatch.h"
#include "shared/reduction_settings.h"

namespace tc {

// Rows are taken this many at a time from the first, which is part of how a sum rounds.
constexpr int kBand = 8;
// Kernels read, and keep states for, columns up to the next multiple of this.
constexpr int kStrip = 32;
constexpr int kMaxSlots = 5;

enum Method {
  kSum,
  kMagnitudeSum,
  kCompensatedSum,
  kIntegerSum,
  kCount,
  kProduct,
  kIntegerProduct,
  kLeast,
  kIntegerLeast,
  kArgLeast,
  kIntegerArgLeast,
  kSquares,
  kScaledSquares,
  kPowers,
  kExponentials,
  kMethodCount,
};

// How a kernel's values are stored. After the first two, it decodes them itself.
enum Encoding {
  kLanes64,
  kLanes32,
  kBfloat16,
  kFloat16,
  kSmallFloat,
  kInt8,
  kUint8,
  kEncodingCount,
};

// Slot s of column c is `data[s * pitch + c]`.
struct States {
  double* data;
  i64 pitch;
};

struct Rows {
  const u8* values;
  const Format* format;
  i64 count;
  i64 stride;  // in bytes
  i64 columns;
  i64 tail;  // the columns of one more, shorter row

  // The index of a value is `first_index + row * index_stride + column`.
  i64 first_index;
  i64 index_stride;

  // By column: what the first and the second pass found.
  const double* centres;
  const double* factors;
};

using Accumulate = void (*)(const ReductionSettings*, const Rows*, States);
// Gives a result for each value, as wide as the value and `stride` apart like the rows.
using Emit = void (*)(const ReductionSettings*, const Rows*, States, u8* results);

// Gives the state of a run of at least kStrip values, the first of which has the index `first`.
using Line = void (*)(const ReductionSettings*, const float* values, i64 n, i64 first, States);

// Entries that no operation needs are null.
struct Reducer {
  int slots;
  void (*start)(const ReductionSettings*, States, i64 columns);
  // Merges `copies` successive sets of states into `to`, and spoils them.
  void (*fold)(const ReductionSettings*, States, i64 copies, i64 columns, States to);
  void (*finish)(const ReductionSettings*, States, const double* centres, i64 n, double* results);
  Accumulate accumulate[kEncodingCount];
  Emit emit[2];  // for the first two encodings
  Line line;
};

struct ReductionKernels {
  Reducer methods[kMethodCount];
  // Takes the settings that find the greatest value.
  void (*softmax_line)(const ReductionSettings*, const float* values, i64 n, float* to);
};

TC_KERNEL_TABLE(ReductionKernels, reduction_kernels)

}  // namespace tc
