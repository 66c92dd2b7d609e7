// GEMM microkernels. A few lhs rows stay in L1 while the rhs panels stream past from L2.
#include "kernels/matmul/gemm/bfloat16_pairs.h"
#include "kernels/matmul/gemm/panel_shape.h"
#include "kernels/matmul/gemm/table.h"

namespace tc::TC_ISA {
namespace {

constexpr int kNearRows = 96;  // this many lhs rows stay in L2

template <class Arithmetic, int kRows, int kVectors, class V = typename Arithmetic::Vector>
TC_INLINE void add_steps(const u8* lhs, i64 lhs_stride, const u8* rhs, i64 steps,
                         V (&sums)[kRows][kVectors]) {
#pragma GCC unroll 4
  for (i64 step = 0; step < steps; ++step, lhs += sizeof(Scalar<V>), rhs += kPanelBytes) {
    V columns[kVectors];
    TC_UNROLL
    for (int j = 0; j < kVectors; ++j) columns[j] = pinned(load<V>(rhs + j * kVectorBytes));
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const V value = splat<V>(load<Scalar<V>>(lhs + i * lhs_stride));
      TC_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = Arithmetic::multiply_add(value, columns[j], sums[i][j]);
      }
    }
  }
}

template <int kRows, int kVectors, class V>
TC_INLINE void write_sums(const V (&sums)[kRows][kVectors], u8* to, i64 stride, bool add) {
  TC_UNROLL
  for (int i = 0; i < kRows; ++i, to += stride) {
    TC_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      u8* at = to + j * kVectorBytes;
      store(at, add ? sums[i][j] + load<V>(at) : sums[i][j]);
    }
  }
}

using PanelKernel = void (*)(const GemmBlock& block, const u8* lhs, const u8* rhs,
                             const i32* excess, u8* to, i64 stride, bool add);

template <int kRows>
TC_INLINE void prefetch_sums(const u8* to, i64 stride) {
  TC_UNROLL
  for (int i = 0; i < kRows; ++i) __builtin_prefetch(to + i * stride + kPanelBytes - 1, 1);
}

// Multiplies by the first kVectors of a panel.
template <class Arithmetic, int kRows, int kVectors = kPanelVectors>
struct Panel {
  static void multiply(const GemmBlock& block, const u8* lhs, const u8* rhs, const i32*, u8* to,
                       i64 stride, bool add) {
    using V = typename Arithmetic::Vector;
    prefetch_sums<kRows>(to, stride);
    V sums[kRows][kVectors] = {};
    add_steps<Arithmetic>(lhs, block.lhs_stride, rhs, block.k_groups, sums);
    write_sums(sums, to, stride, add);
  }
};

template <int kRows, int kVectors>
struct Panel<Int8x4Arithmetic, kRows, kVectors> {
  static void multiply(const GemmBlock& block, const u8* lhs, const u8* rhs, const i32* excess,
                       u8* to, i64 stride, bool add) {
    prefetch_sums<kRows>(to, stride);
    i32v totals[kRows][kVectors];
    TC_UNROLL
    for (auto& row : totals) {
      TC_UNROLL
      for (int j = 0; j < kVectors; ++j) row[j] = -load<i32v>(excess + j * kLanes);
    }
    if constexpr (kHasByteDot) {
      add_steps<Int8x4Arithmetic>(lhs, block.lhs_stride, rhs, block.k_groups, totals);
      return write_sums(totals, to, stride, add);
    }
    for (i64 done = 0; done < block.k_groups; done += block.safe_steps) {
      // The totals wait in memory, since the 16-bit sums need every register.
      asm("" : : "r"(totals) : "memory");
      i32v sums[kRows][kVectors] = {};
      add_steps<Int8x4Arithmetic>(lhs + 4 * done, block.lhs_stride, rhs + done * kPanelBytes,
                                  min<i64>(block.safe_steps, block.k_groups - done), sums);
      TC_UNROLL
      for (int i = 0; i < kRows; ++i) {
        TC_UNROLL
        for (int j = 0; j < kVectors; ++j) totals[i][j] += Int8x4Arithmetic::widened(sums[i][j]);
      }
    }
    write_sums(totals, to, stride, add);
  }
};

// excess[n] = offset * sum over k of rhs[k, n]: what the lhs's offset adds to column n's sums.
void find_excess(const GemmBlock& block) {
  i32* excess = block.excess;
  if (block.offset == 0) {
    __builtin_memset(excess, 0, kBlockColumns * sizeof(i32));
    return;
  }
  const u8* rhs = block.rhs;
  const i32v offset = i32v(splat<u8v>(u8(block.offset)));
  for (i64 column = 0; column < block.columns; column += kPanelBytes / 4) {
    i32v sums[kPanelVectors] = {};
    for (i64 group = 0; group < block.k_groups; ++group, rhs += kPanelBytes) {
      for (int j = 0; j < kPanelVectors; ++j) {
        const i32v bytes = load<i32v>(rhs + j * kVectorBytes);
        sums[j] += Int8x4Arithmetic::widened(Int8x4Arithmetic::multiply_add(offset, bytes, i32v{}));
      }
    }
    __builtin_memcpy(excess + column, sums, sizeof sums);
  }
}

TC_INLINE void prefetch_row(const u8* row, i64 bytes) {
  for (i64 i = 0; i < bytes; i += 64) __builtin_prefetch(row + i, 0, 2);
}

template <class Arithmetic, bool kHasOffset = false>
void multiply(const GemmBlock* given) {
  using T = Scalar<typename Arithmetic::Vector>;
  constexpr int kColumns = kPanelBytes / sizeof(T);
  static constexpr PanelKernel kByRows[kPanelRows] = {
      Panel<Arithmetic, 1>::multiply, Panel<Arithmetic, 2>::multiply,
      Panel<Arithmetic, 3>::multiply, Panel<Arithmetic, 4>::multiply,
      Panel<Arithmetic, 5>::multiply, Panel<Arithmetic, 6>::multiply};
  const GemmBlock block = *given;
  const i32* excess = block.excess;
  if (kHasOffset && block.rhs_is_new) find_excess(block);
  Runs upcoming = block.upcoming;
  const i64 panels = ((block.rows - 1) / kPanelRows + 1) * ((block.columns - 1) / kColumns + 1);
  const i64 runs_per_panel = (upcoming.count + panels - 1) / panels;
  for (i64 row = 0; row < block.rows; row += kPanelRows) {
    const int rows = int(min<i64>(kPanelRows, block.rows - row));
    const PanelKernel kernel = kByRows[rows - 1];
    const u8* lhs = block.lhs + row * block.lhs_stride;
    const u8* rhs = block.rhs;
    for (i64 column = 0; column < block.columns; column += kColumns) {
      const int columns = int(min<i64>(kColumns, block.columns - column));
      // The next lhs rows are not in L2, so each panel prefetches one of them.
      if (const i64 next = kPanelRows + column / kColumns;
          next < 2 * kPanelRows && block.rows > kNearRows) {
        prefetch_row(lhs + next * block.lhs_stride, block.k_groups * sizeof(T));
      }
      for (i64 i = 0; i < runs_per_panel && upcoming.count > 0; ++i, --upcoming.count) {
        prefetch_row(upcoming.data + (upcoming.position >> 3), block.upcoming_bytes);
        upcoming.position += upcoming.stride;
      }
      u8* to = block.sums + row * block.stride + column * sizeof(T);
      if (columns == kColumns) {
        kernel(block, lhs, rhs, excess + column, to, block.stride, block.accumulate);
      } else {
        T edge[kPanelRows][kColumns];
        const bool is_narrow = rows == kPanelRows && columns <= kColumns / kPanelVectors;
        (is_narrow ? Panel<Arithmetic, kPanelRows, 1>::multiply : kernel)(
            block, lhs, rhs, excess + column, reinterpret_cast<u8*>(edge), kPanelBytes, false);
        for (int i = 0; i < rows; ++i, to += block.stride) {
          T* sums = reinterpret_cast<T*>(to);
          for (int j = 0; j < columns; ++j) sums[j] = edge[i][j] + (block.accumulate ? sums[j] : 0);
        }
      }
      rhs += block.k_groups * kPanelBytes;
    }
  }
}

void fill_panels(const u8* from, i64 stride, i64 first, i64 rows, i64 bytes, u8* panels,
                 i64 k_groups) {
  u8* to = panels + first * kPanelBytes;
  for (; bytes >= kPanelBytes; bytes -= kPanelBytes, from += kPanelBytes) {
    for (i64 row = 0; row < rows; ++row) {
      for (int j = 0; j < kPanelBytes; j += kVectorBytes) {
        store(to + row * kPanelBytes + j, load<u8v>(from + row * stride + j));
      }
    }
    to += k_groups * kPanelBytes;
  }
  for (i64 row = 0; bytes && row < rows; ++row) {
    for (int j = 0; j < kPanelBytes; j += kVectorBytes) {
      const int count = min(max(int(bytes - j) / 4, 0), kLanes);
      store(to + row * kPanelBytes + j, load_first(from + row * stride + j, count));
    }
  }
}

// VNNI multiplies so fast that packing the lhs again for each narrow tile shows. So tiles are twice
// as wide with AVX-512, whose processors have a larger L2.
constexpr int kByteWidening = kHasByteDot && kVectorBytes == 64 ? 2 : 1;

// clang-format off
template <class Arithmetic, bool kHasOffset = false, int kWidening = 1>
constexpr GemmKernel kRow = {
    .multiply = multiply<Arithmetic, kHasOffset>,
    .mr = kPanelRows, .nr = kPanelVectors * kLanesOf<typename Arithmetic::Vector>,
    .mc = 48, .nc = kBlockColumns, .kc = 512, .rhs_bytes = kWidening * 256 << 10,  // half of a small L2
    .small_m = 96, .small_m_kc = 128, .task_m = 1152, .task_n = 768,
    .narrow_task_n = kWidening * 256};
// clang-format on

}  // namespace

constexpr GemmKernels gemm_kernels = {
    .by_type = {kRow<F32Arithmetic>, kRow<F64Arithmetic>, kRow<I32Arithmetic>, kRow<I64Arithmetic>,
                kRow<Int16x2Arithmetic>, kRow<Int8x4Arithmetic, true, kByteWidening>},
    .panel_bytes = kPanelBytes,
    .has_byte_dot = kHasByteDot,
    .least_lhs_byte = kLeastLhsByte,
    .fill_panels = fill_panels,
#if TC_BF16
    .pair_rows = pair_rows,
    .pair_panels = pair_panels,
    .pair_stored_rows = pair_stored_rows,
    .pair_stored_panels = pair_stored_panels,
    .multiply_bfloat16 = multiply<Bfloat16Arithmetic>,
#endif
};

}  // namespace tc::TC_ISA
