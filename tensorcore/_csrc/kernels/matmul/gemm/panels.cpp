// A few left rows stay in the first-level cache while the right panels stream past from the second.
#include "kernels/matmul/gemm/bfloat16_pairs.h"
#include "kernels/matmul/gemm/panel_shape.h"
#include "kernels/matmul/gemm/table.h"

namespace tc::TC_ISA {
namespace {

constexpr int kNearRows = 96;  // as many stay in the second-level cache

template <class Arithmetic, int kRows, class V = typename Arithmetic::Vector>
TC_INLINE void add_steps(const u8* left, i64 left_stride, const u8* right, i64 steps,
                         V (&sums)[kRows][kPanelVectors]) {
#pragma GCC unroll 4
  for (i64 step = 0; step < steps; ++step, left += sizeof(Scalar<V>), right += kPanelBytes) {
    V columns[kPanelVectors];
    TC_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) columns[j] = pinned(load<V>(right + j * kVectorBytes));
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const V value = splat<V>(load<Scalar<V>>(left + i * left_stride));
      TC_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) {
        sums[i][j] = Arithmetic::multiply_add(value, columns[j], sums[i][j]);
      }
    }
  }
}

template <int kRows, class V>
TC_INLINE void write_sums(const V (&sums)[kRows][kPanelVectors], u8* to, i64 stride, bool add) {
  TC_UNROLL
  for (int i = 0; i < kRows; ++i, to += stride) {
    TC_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) {
      u8* at = to + j * kVectorBytes;
      store(at, add ? sums[i][j] + load<V>(at) : sums[i][j]);
    }
  }
}

using PanelKernel = void (*)(const BlockProduct& product, const u8* left, const u8* right,
                             const i32* excess, u8* to, i64 stride, bool add);

template <int kRows>
TC_INLINE void prefetch_sums(const u8* to, i64 stride) {
  TC_UNROLL
  for (int i = 0; i < kRows; ++i) __builtin_prefetch(to + i * stride + kPanelBytes - 1, 1);
}

template <class Arithmetic, int kRows>
struct Panel {
  static void multiply(const BlockProduct& product, const u8* left, const u8* right, const i32*,
                       u8* to, i64 stride, bool add) {
    using V = typename Arithmetic::Vector;
    prefetch_sums<kRows>(to, stride);
    V sums[kRows][kPanelVectors] = {};
    add_steps<Arithmetic>(left, product.left_stride, right, product.words, sums);
    write_sums(sums, to, stride, add);
  }
};

template <int kRows>
struct Panel<QuadArithmetic, kRows> {
  static void multiply(const BlockProduct& product, const u8* left, const u8* right,
                       const i32* excess, u8* to, i64 stride, bool add) {
    prefetch_sums<kRows>(to, stride);
    i32v totals[kRows][kPanelVectors];
    TC_UNROLL
    for (auto& row : totals) {
      TC_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) row[j] = -load<i32v>(excess + j * kLanes);
    }
    if constexpr (kHasByteDot) {
      add_steps<QuadArithmetic>(left, product.left_stride, right, product.words, totals);
      return write_sums(totals, to, stride, add);
    }
    for (i64 done = 0; done < product.words; done += product.safe_steps) {
      // The totals wait in memory, since the 16-bit sums need every register.
      asm("" : : "r"(totals) : "memory");
      i32v sums[kRows][kPanelVectors] = {};
      add_steps<QuadArithmetic>(left + 4 * done, product.left_stride, right + done * kPanelBytes,
                                min<i64>(product.safe_steps, product.words - done), sums);
      TC_UNROLL
      for (int i = 0; i < kRows; ++i) {
        TC_UNROLL
        for (int j = 0; j < kPanelVectors; ++j) totals[i][j] += QuadArithmetic::widened(sums[i][j]);
      }
    }
    write_sums(totals, to, stride, add);
  }
};

// What the left values' offset adds to each column's sum.
void find_excess(const BlockProduct& product, i32* excess) {
  if (product.offset == 0) {
    __builtin_memset(excess, 0, kBlockColumns * sizeof(i32));
    return;
  }
  const u8* right = product.right;
  const i32v offset = i32v(splat<u8v>(u8(product.offset)));
  for (i64 column = 0; column < product.columns; column += kPanelBytes / 4) {
    i32v sums[kPanelVectors] = {};
    for (i64 word = 0; word < product.words; ++word, right += kPanelBytes) {
      for (int j = 0; j < kPanelVectors; ++j) {
        const i32v quads = load<i32v>(right + j * kVectorBytes);
        sums[j] += QuadArithmetic::widened(QuadArithmetic::multiply_add(offset, quads, i32v{}));
      }
    }
    __builtin_memcpy(excess + column, sums, sizeof sums);
  }
}

TC_INLINE void prefetch_row(const u8* row, i64 bytes) {
  for (i64 i = 0; i < bytes; i += 64) __builtin_prefetch(row + i, 0, 2);
}

template <class Arithmetic, bool kHasOffset = false>
void multiply(const BlockProduct* given) {
  using T = Scalar<typename Arithmetic::Vector>;
  constexpr int kColumns = kPanelBytes / sizeof(T);
  static constexpr PanelKernel kByRows[kPanelRows] = {
      Panel<Arithmetic, 1>::multiply, Panel<Arithmetic, 2>::multiply,
      Panel<Arithmetic, 3>::multiply, Panel<Arithmetic, 4>::multiply,
      Panel<Arithmetic, 5>::multiply, Panel<Arithmetic, 6>::multiply};
  const BlockProduct product = *given;
  i32 excess[kBlockColumns];
  if (kHasOffset) find_excess(product, excess);
  Runs upcoming = product.upcoming;
  const i64 panels = ((product.rows - 1) / kPanelRows + 1) * ((product.columns - 1) / kColumns + 1);
  const i64 runs_per_panel = (upcoming.count + panels - 1) / panels;
  for (i64 row = 0; row < product.rows; row += kPanelRows) {
    const int rows = int(min<i64>(kPanelRows, product.rows - row));
    const PanelKernel kernel = kByRows[rows - 1];
    const u8* left = product.left + row * product.left_stride;
    const u8* right = product.right;
    for (i64 column = 0; column < product.columns; column += kColumns) {
      const int columns = int(min<i64>(kColumns, product.columns - column));
      // The next rows come from far away, so each panel fetches one of them.
      if (const i64 next = kPanelRows + column / kColumns;
          next < 2 * kPanelRows && product.rows > kNearRows) {
        prefetch_row(left + next * product.left_stride, product.words * sizeof(T));
      }
      for (i64 i = 0; i < runs_per_panel && upcoming.count > 0; ++i, --upcoming.count) {
        prefetch_row(upcoming.data + (upcoming.position >> 3), product.upcoming_bytes);
        upcoming.position += upcoming.stride;
      }
      u8* to = product.sums + row * product.stride + column * sizeof(T);
      if (columns == kColumns) {
        kernel(product, left, right, excess + column, to, product.stride, product.accumulate);
      } else {
        T edge[kPanelRows][kColumns];
        kernel(product, left, right, excess + column, reinterpret_cast<u8*>(edge), kPanelBytes,
               false);
        for (int i = 0; i < rows; ++i, to += product.stride) {
          T* sums = reinterpret_cast<T*>(to);
          for (int j = 0; j < columns; ++j)
            sums[j] = edge[i][j] + (product.accumulate ? sums[j] : 0);
        }
      }
      right += product.words * kPanelBytes;
    }
  }
}

void fill_panels(const u8* from, i64 stride, i64 first, i64 rows, i64 bytes, u8* panels,
                 i64 words) {
  u8* to = panels + first * kPanelBytes;
  for (; bytes >= kPanelBytes; bytes -= kPanelBytes, from += kPanelBytes) {
    for (i64 row = 0; row < rows; ++row) {
      for (int j = 0; j < kPanelBytes; j += kVectorBytes) {
        store(to + row * kPanelBytes + j, load<u8v>(from + row * stride + j));
      }
    }
    to += words * kPanelBytes;
  }
  for (i64 row = 0; bytes && row < rows; ++row) {
    for (int j = 0; j < kPanelBytes; j += kVectorBytes) {
      const int count = min(max(int(bytes - j) / 4, 0), kLanes);
      store(to + row * kPanelBytes + j, load_first(from + row * stride + j, count));
    }
  }
}

}  // namespace

const BlockedKernels blocked_kernels = {
    .panel_bytes = kPanelBytes,
    .has_byte_dot = kHasByteDot,
    .least_left_byte = kLeastLeftByte,
    .multiply = {multiply<F32Arithmetic>, multiply<F64Arithmetic>, multiply<I32Arithmetic>,
                 multiply<I64Arithmetic>, multiply<PairArithmetic>, multiply<QuadArithmetic, true>},
    .fill_panels = fill_panels,
#if TC_BF16
    .pair_rows = pair_rows,
    .pair_panels = pair_panels,
    .multiply_bfloat16 = multiply<Bfloat16Arithmetic>,
#endif
};

}  // namespace tc::TC_ISA
