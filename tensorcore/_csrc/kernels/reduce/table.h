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

// The reducers of extremes.h, by the codes that they take.
enum OrderKind { kNarrow8, kNarrow16, kInteger32, kInteger64, kFloat32, kFloat64, kOrderCount };

struct KeyRange {
  i64 first;
  i64 last;
};

// How a code becomes a key. _ops/reduce/code_orders.py works this out for each format.
struct Order {
  // Codes of 32 and 64 bits: `(code & keep) ^ flip`.
  i64 keep;
  i64 flip;

  // Narrower ones: `before` is added to `code & keep`, what is then above `turn` is taken from
  // `mirror`, and `after` is added. All of it wraps.
  i64 before;
  i64 turn;
  i64 mirror;
  i64 after;
  KeyRange zeros;  // the two keys of 0 and -0, which tie in a search
  KeyRange alike;  // keys of one value: the NaNs, or the bytes that are true
  i64 alike_code;
};

struct KernelSettings : ReductionSettings {
  Order order;
};

// How a kernel's values are stored. From kBfloat16 on, it decodes them itself.
enum Encoding {
  kLanes64,
  kLanes32,
  kCodes,
  kBfloat16,
  kFloat16,
  kSmallFloat,
  kInt8,
  kUint8,
  kSmallInteger,
  kInt32,
  kEncodingCount,
};

// Slot s of column c is at `data + s * pitch + c * width`, with the reducer's width.
struct States {
  u8* data;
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

using Accumulate = void (*)(const KernelSettings*, const Rows*, States);
// Gives a result for each value, as wide as the value and `stride` apart like the rows.
using Emit = void (*)(const KernelSettings*, const Rows*, States, u8* results);

// Gives a state for each row, which is a line of at least kStrip values of one result. Each starts
// at `first_index`, and has one of the `centres`.
using Lines = void (*)(const KernelSettings*, const Rows*, States);
// Gives the results of a single band, with no states. False if one does not fit.
using WholeBand = bool (*)(const KernelSettings*, const Rows*, u8* results);

// Entries that no operation needs are null.
struct Reducer {
  int width;  // of a slot and of a result, in bytes
  void (*start)(const KernelSettings*, States, i64 columns);
  // Merges `copies` successive sets of states into `to`, and spoils them.
  void (*fold)(const KernelSettings*, States, i64 copies, i64 columns, States to);
  void (*finish)(const KernelSettings*, States, const double* centres, i64 n, u8* results);
  Accumulate accumulate[kEncodingCount];
  Emit emit[2];                           // for the first two encodings
  WholeBand add_band[kEncodingCount];     // gives totals of 32 bits
  WholeBand finish_band[kEncodingCount];  // gives what `finish` would
  Lines lines[3];                         // for the first three encodings
  Lines find;                             // gives states of kIntegerArgLeast
};

struct ReductionKernels {
  Reducer methods[kMethodCount];
  Reducer extremes[kOrderCount];
  void (*softmax_line)(const float* values, i64 n, float* to);
};

TC_KERNEL_TABLE(ReductionKernels, reduction_kernels)

}  // namespace tc
