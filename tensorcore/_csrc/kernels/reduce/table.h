// The CPU's reduction kernels. Each merges rows of values, column by column, into a row of
// accumulator states.
#pragma once

#include "kernels/dispatch.h"
#include "shared/reduction_settings.h"

namespace tc {

// The rows in a row block. Blocks start at row 0, so this number affects how a sum rounds.
constexpr int kRowBlock = 8;
// The columns in a column tile. Kernels read values and keep states for whole tiles.
constexpr int kColumnTile = 32;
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

// The reducers of extremes.h, by the width and kind of their codes.
enum OrderKind { kNarrow8, kNarrow16, kInteger32, kInteger64, kFloat32, kFloat64, kOrderCount };

struct KeyRange {
  i64 first;
  i64 last;
};

// How a code becomes a sort key. _backend/cpu/reduce/code_orders.py derives it for each format.
struct Order {
  // Codes of 32 and 64 bits: `(code & keep) ^ flip`.
  i64 keep;
  i64 flip;

  // Narrower codes, in wrapping arithmetic: x = (code & keep) + before, and
  // key = (x > turn ? mirror - x : x) + after.
  i64 before;
  i64 turn;
  i64 mirror;
  i64 after;
  KeyRange zeros;  // the two keys of 0 and -0, which tie in argmin and argmax
  KeyRange alike;  // keys that all mean one value: the NaNs, or the nonzero bytes of a bool
  i64 alike_code;
};

struct KernelSettings : ReductionSettings {
  Order order;
};

// How a kernel's values are stored. From kBfloat16 on, the kernel decodes them itself.
enum Encoding {
  kCompute64,
  kCompute32,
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

  // By column: the first pass's results (a mean or a maximum), and the second's (softmax's scale).
  const double* centres;
  const double* factors;
};

using Accumulate = void (*)(const KernelSettings*, const Rows*, States);
// Gives a result for each value, as wide as the value and `stride` apart like the rows.
using Emit = void (*)(const KernelSettings*, const Rows*, States, u8* results);

// Reduces each row to one state. A row here is a line: at least kColumnTile contiguous values of
// one result, which are numbered from `first_index` and share one of the `centres`.
using Lines = void (*)(const KernelSettings*, const Rows*, States);
// Reduces a single row block straight to its results. False if a total overflows float32.
using SingleRowBlock = bool (*)(const KernelSettings*, const Rows*, u8* results);

// Entries that no operation needs are null.
struct Reducer {
  int width;  // of a slot and of a result, in bytes
  void (*start)(const KernelSettings*, States, i64 columns);
  // Merges `copies` successive sets of states into `to`, and overwrites the sets.
  void (*fold)(const KernelSettings*, States, i64 copies, i64 columns, States to);
  void (*finish)(const KernelSettings*, States, const double* centres, i64 n, u8* results);
  Accumulate accumulate[kEncodingCount];
  Emit emit[2];                                     // for the first two encodings
  SingleRowBlock add_row_block[kEncodingCount];     // gives totals of 32 bits
  SingleRowBlock finish_row_block[kEncodingCount];  // gives what `finish` would
  Lines lines[3];                                   // for the first three encodings
  Lines find;                                       // gives states of kIntegerArgLeast
};

struct ReductionKernels {
  Reducer methods[kMethodCount];
  Reducer extremes[kOrderCount];
  void (*softmax_line)(const float* values, i64 n, float* to);
};

TC_KERNEL_TABLE(ReductionKernels, reduction_kernels)

}  // namespace tc
