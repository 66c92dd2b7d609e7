// A few left rows stay in the first-level cache while the right panels stream past from the second.
#include "kernels/blocked/table.h"
#include "kernels/multiply_add.h"

namespace tc::TC_ISA {
namespace {

constexpr int kPanelVectors = kRegisters / 8;
constexpr int kPanelBytes = kPanelVectors * kVectorBytes;

template <class Arithmetic, int kRows, class V = typename Arithmetic::Vector>
TC_INLINE void add_steps(const Scalar<V>* left, const u8* right, i64 steps,
                         V (&sums)[kRows][kPanelVectors]) {
#pragma GCC unroll 4
  for (i64 step = 0; step < steps; ++step, ++left, right += kPanelBytes) {
    V columns[kPanelVectors];
    TC_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) columns[j] = pinned(load<V>(right + j * kVectorBytes));
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const V value = splat<V>(left[i * kLeftRowWords]);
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

using PanelKernel = void (*)(const BlockProduct& product, const void* left, const u8* right,
                             const i32* excess, u8* to, i64 stride, bool add);

template <int kRows>
TC_INLINE void prefetch_sums(const u8* to, i64 stride) {
  TC_UNROLL
  for (int i = 0; i < kRows; ++i) __builtin_prefetch(to + i * stride + kPanelBytes - 1, 1);
}

template <class Arithmetic, int kRows>
struct Panel {
  static void multiply(const BlockProduct& product, const void* left, const u8* right, const i32*,
                       u8* to, i64 stride, bool add) {
    using V = typename Arithmetic::Vector;
    prefetch_sums<kRows>(to, stride);
    V sums[kRows][kPanelVectors] = {};
    add_steps<Arithmetic>(static_cast<const Scalar<V>*>(left), right, product.words, sums);
    write_sums(sums, to, stride, add);
  }
};

template <int kRows>
struct Panel<QuadArithmetic, kRows> {
  static void multiply(const BlockProduct& product, const void* left, const u8* right,
                       const i32* excess, u8* to, i64 stride, bool add) {
    prefetch_sums<kRows>(to, stride);
    i32v totals[kRows][kPanelVectors];
    for (auto& row : totals) {
      for (int j = 0; j < kPanelVectors; ++j) row[j] = -load<i32v>(excess + j * kLanes);
    }
    for (i64 done = 0; done < product.words; done += product.safe_steps) {
      // The totals wait in memory, since the 16-bit sums need every register.
      asm("" : : "r"(totals) : "memory");
      i32v sums[kRows][kPanelVectors] = {};
      add_steps<QuadArithmetic>(static_cast<const i32*>(left) + done, right + done * kPanelBytes,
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
  const u8* right = static_cast<const u8*>(product.right);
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

template <class Arithmetic, bool kHasOffset = false>
void multiply(const BlockProduct* given) {
  using T = Scalar<typename Arithmetic::Vector>;
  constexpr int kColumns = kPanelBytes / sizeof(T);
  static constexpr PanelKernel kByPairsOfRows[] = {Panel<Arithmetic, 2>::multiply,
                                                   Panel<Arithmetic, 4>::multiply,
                                                   Panel<Arithmetic, kPanelRows>::multiply};
  const BlockProduct product = *given;
  i32 excess[kBlockColumns];
  if (kHasOffset) find_excess(product, excess);
  for (i64 row = 0; row < product.rows; row += kPanelRows) {
    const int rows = int(min<i64>(kPanelRows, product.rows - row));
    const PanelKernel kernel = kByPairsOfRows[(rows - 1) / 2];
    const T* left = static_cast<const T*>(product.left) + row * kLeftRowWords;
    const u8* right = static_cast<const u8*>(product.right);
    for (i64 column = 0; column < product.columns; column += kColumns) {
      const int columns = int(min<i64>(kColumns, product.columns - column));
      u8* to = product.sums + row * product.stride + column * sizeof(T);
      if (rows % 2 == 0 && columns == kColumns) {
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
    .multiply = {multiply<F32Arithmetic>, multiply<F64Arithmetic>, multiply<I32Arithmetic>,
                 multiply<I64Arithmetic>, multiply<PairArithmetic>, multiply<QuadArithmetic, true>},
    .fill_panels = fill_panels,
};

}  // namespace tc::TC_ISA
