// Reading and writing the codes of any layout. A code has no bits set above its format's width.
#pragma once

#include "shared/lanes.h"

namespace tc::cuda {

constexpr int kMaxAxes = 36;
constexpr int kWarp = 32;
constexpr u32 kWholeWarp = 0xffffffff;

// An array of real scalars, with one axis or more. The offset and strides count bits.
struct View {
  u8* data;
  i64 offset;
  i64 ndim;
  i64 sizes[kMaxAxes];
  i64 strides[kMaxAxes];
};

// In a kernel's signature these tell the launcher what is read and what is written.
using Input = View;
using Output = View;

// A run is one thread's eight codes. They fill whole bytes, so no two threads write one byte.
constexpr int kRun = 8;

struct Run {
  u64 codes[kRun];
};

// The widest loads and stores.
struct alignas(16) Quad {
  u32 words[4];
};

struct alignas(8) Pair {
  u32 words[2];
};

TC_INLINE i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

TC_INLINE u64 low_bits(int bits) { return ~u64(0) >> (64 - bits); }

// The bit at which the element with this row-major index starts, and its index on the last axis.
TC_COMMON i64 locate(const View& view, i64 index, i64& column) {
  i64 bit = view.offset;
  column = index;
#pragma unroll 1
  for (int axis = int(view.ndim) - 1; axis > 0; --axis) {
    const i64 outer = i64(u64(index) / u64(view.sizes[axis]));
    const i64 within = index - outer * view.sizes[axis];
    if (axis == view.ndim - 1) column = within;
    bit += within * view.strides[axis];
    index = outer;
  }
  return bit + index * view.strides[0];
}

TC_INLINE i64 locate(const View& view, i64 index) {
  i64 column;
  return locate(view, index, column);
}

TC_INLINE bool is_aligned(const void* address, int bytes) {
  return (reinterpret_cast<u64>(address) & (bytes - 1)) == 0;
}

// Formats of whole bytes start on a byte, but a view need not align them.
TC_COMMON u64 load_code(const u8* data, i64 bit, int bits) {
  const u8* at = data + (bit >> 3);
  if (bits == 8) return *at;
  if (bits % 8 != 0) {
    const int shift = int(bit & 7);
    u32 word = at[0];
    if (shift + bits > 8) word |= u32(at[1]) << 8;
    if (bits > 9 && shift + bits > 16) word |= u32(at[2]) << 16;
    return word >> shift & u32(low_bits(bits));
  }
  if (is_aligned(at, bits / 8)) {
    if (bits == 16) return *reinterpret_cast<const u16*>(at);
    return bits == 32 ? *reinterpret_cast<const u32*>(at) : *reinterpret_cast<const u64*>(at);
  }
  u64 code = 0;
#pragma unroll 1
  for (int i = 0; i < bits / 8; ++i) code |= u64(at[i]) << 8 * i;
  return code & low_bits(bits);
}

// A code that shares its bytes is written atomically, and leaves the other bits as they are.
TC_COMMON void store_code(u8* data, i64 bit, int bits, u64 code) {
  u8* at = data + (bit >> 3);
  if (bits % 8 != 0) {
    const int past_word = int(reinterpret_cast<u64>(at) & 3), shift = 8 * past_word + int(bit & 7);
    u32* words = reinterpret_cast<u32*>(at - past_word);
    const u64 mask = low_bits(bits) << shift, placed = code << shift;
    atomicAnd(words, ~u32(mask));
    atomicOr(words, u32(placed));
    if (mask >> 32 == 0) return;
    atomicAnd(words + 1, ~u32(mask >> 32));
    atomicOr(words + 1, u32(placed >> 32));
  } else if (!is_aligned(at, bits / 8)) {
#pragma unroll 1
    for (int i = 0; i < bits / 8; ++i) at[i] = u8(code >> 8 * i);
  } else if (bits == 8) {
    *at = u8(code);
  } else if (bits == 16) {
    *reinterpret_cast<u16*>(at) = u16(code);
  } else if (bits == 32) {
    *reinterpret_cast<u32*>(at) = u32(code);
  } else {
    *reinterpret_cast<u64*>(at) = code;
  }
}

// A contiguous run takes `bits` bytes. This is its alignment, and the width of each access.
TC_INLINE int run_piece(int bits) { return min(bits & -bits, 16); }

TC_COMMON Run load_packed_run(const u8* at, int bits) {
  const int piece = run_piece(bits);
  u32 words[17] = {};
  if (piece == 16) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (16 * i >= bits) continue;
      const Quad quad = reinterpret_cast<const Quad*>(at)[i];
#pragma unroll
      for (int w = 0; w < 4; ++w) words[4 * i + w] = quad.words[w];
    }
  } else if (piece == 8) {
    const Pair pair = *reinterpret_cast<const Pair*>(at);
    words[0] = pair.words[0], words[1] = pair.words[1];
  } else {
#pragma unroll
    for (int byte = 0; byte < 15; ++byte) {
      if (byte >= bits || byte % piece != 0) continue;
      const u32 part = piece == 4   ? *reinterpret_cast<const u32*>(at + byte)
                       : piece == 2 ? *reinterpret_cast<const u16*>(at + byte)
                                    : at[byte];
      words[byte / 4] |= part << 8 * (byte % 4);
    }
  }
  Run run;
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    const int word = j * bits / 32, shift = j * bits % 32;
    run.codes[j] = words[word] >> shift;
    if (shift + bits > 32) run.codes[j] |= u64(words[word + 1]) << (32 - shift);
    run.codes[j] &= low_bits(bits);
  }
  return run;
}

TC_COMMON void store_packed_run(u8* at, int bits, const Run& run) {
  const int piece = run_piece(bits);
  u32 words[17] = {};
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    const int word = j * bits / 32, shift = j * bits % 32;
    words[word] |= u32(run.codes[j]) << shift;
    if (shift + bits > 32) words[word + 1] |= u32(run.codes[j] >> (32 - shift));
  }
  if (piece == 16) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (16 * i >= bits) continue;
      const Quad quad{{words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]}};
      reinterpret_cast<Quad*>(at)[i] = quad;
    }
  } else if (piece == 8) {
    const Pair pair{{words[0], words[1]}};
    *reinterpret_cast<Pair*>(at) = pair;
  } else {
#pragma unroll
    for (int byte = 0; byte < 15; ++byte) {
      if (byte >= bits || byte % piece != 0) continue;
      const u32 part = words[byte / 4] >> 8 * (byte % 4);
      if (piece == 4) *reinterpret_cast<u32*>(at + byte) = part;
      if (piece == 2) *reinterpret_cast<u16*>(at + byte) = u16(part);
      if (piece == 1) at[byte] = u8(part);
    }
  }
}

// Drops a run's first code and appends one. A loop that is not unrolled cannot index registers.
TC_INLINE void shift_run(Run& run, u64 last) {
#pragma unroll
  for (int j = 0; j + 1 < kRun; ++j) run.codes[j] = run.codes[j + 1];
  run.codes[kRun - 1] = last;
}

// Where the `count` elements from a row-major index lie.
struct RunPlace {
  i64 bit;
  i64 step;
  bool in_one_row;  // and there are kRun of them
  bool packed;      // and aligned
};

TC_INLINE RunPlace place_run(const View& view, int bits, i64 first, int count) {
  i64 column;
  const i64 bit = locate(view, first, column), step = view.strides[view.ndim - 1];
  const bool in_one_row = count == kRun && column + kRun <= view.sizes[view.ndim - 1];
  const bool aligned = (bit & 7) == 0 && is_aligned(view.data + (bit >> 3), run_piece(bits));
  return {bit, step, in_one_row, in_one_row && step == bits && aligned};
}

// The `count` codes from a row-major index on, then zeros.
TC_COMMON Run load_run(const View& view, int bits, i64 first, int count) {
  const RunPlace place = place_run(view, bits, first, count);
  if (place.packed) return load_packed_run(view.data + (place.bit >> 3), bits);
  Run run{};
  if (place.in_one_row) {
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      run.codes[j] = load_code(view.data, place.bit + j * place.step, bits);
    }
    return run;
  }
#pragma unroll 1
  for (int j = 0; j < kRun; ++j) {
    shift_run(run, j < count ? load_code(view.data, locate(view, first + j), bits) : 0);
  }
  return run;
}

TC_COMMON void store_run(const View& view, int bits, i64 first, int count, Run run) {
  const RunPlace place = place_run(view, bits, first, count);
  if (place.packed) return store_packed_run(view.data + (place.bit >> 3), bits, run);
#pragma unroll 1
  for (int j = 0; j < count; ++j) {
    const i64 bit = place.in_one_row ? place.bit + j * place.step : locate(view, first + j);
    store_code(view.data, bit, bits, run.codes[0]);
    shift_run(run, 0);
  }
}

}  // namespace tc::cuda
