// Checks each load and store of a kernel: its bounds, its alignment, and that no other thread could
// race with it. Kernels are compiled with -fsanitize=thread only to make them call these hooks.
#include <string.h>

#include "machine.h"

extern void* constants[64];

namespace host {
namespace {

constexpr int kMaxRegions = 32;
// Races are looked for in this many bytes at the start of each array that a launch writes.
constexpr int64_t kWatchedBytes = 64 << 10;

struct Access {
  uint64_t time : 54;
  uint64_t thread : 10;
};

// Of one byte. Two readers are enough for one to be another thread than a later writer.
struct History {
  Access write, reads[2];
};

History histories[kMaxRegions + 1][kWatchedBytes];
Region regions[kMaxRegions + 1], image, stacks;  // the first region is shared memory
int region_count;

// The clock advances at each launch, block and barrier, so old histories need no clearing.
uint64_t now, launch_time, block_time, barrier_time, warp_times[32];

bool holds(const Region& region, const void* address, int64_t bytes) {
  const uint64_t offset = uint64_t(address) - uint64_t(region.start);
  return offset < uint64_t(region.bytes) && bytes <= int64_t(region.bytes - offset);
}

bool races_with(Access earlier, uint64_t since) {
  if (earlier.time < since) return false;
  if (earlier.time < block_time) return true;
  if (earlier.thread == threadIdx.x || earlier.time < barrier_time) return false;
  return earlier.thread / 32 != threadIdx.x / 32 || earlier.time >= warp_times[threadIdx.x / 32];
}

void record(int region, int64_t offset, int64_t bytes, bool writes) {
  const uint64_t since = region == 0 ? block_time : launch_time;
  const Access own{now, threadIdx.x};
  for (int64_t at = offset; at < offset + bytes && at < kWatchedBytes; ++at) {
    History& history = histories[region][at];
    const bool first_races = races_with(history.reads[0], since);
    if (races_with(history.write, since) ||
        (writes && (first_races || races_with(history.reads[1], since)))) {
      fail("a data race: no barrier orders two threads' use of byte %ld of %s", at,
           region == 0 ? "shared memory" : "an array");
    }
    (writes ? history.write : history.reads[first_races]) = own;
  }
}

int region_of(const void* address, int64_t bytes) {
  for (int region = 0; region < region_count; ++region) {
    if (holds(regions[region], address, bytes)) return region;
  }
  return -1;
}

// The kernel's tables and constants, and the indices of its thread and block.
bool is_constant(const void* address, int64_t bytes) {
  const auto is_in = [&](auto& object) {
    return holds({reinterpret_cast<uint8_t*>(&object), sizeof object, false}, address, bytes);
  };
  return holds(image, address, bytes) || is_in(constants) || is_in(threadIdx) || is_in(blockIdx) ||
         is_in(blockDim) || is_in(gridDim);
}

inline void check(const void* address, int64_t bytes, int alignment, bool writes) {
  if (holds(stacks, address, bytes)) return;
  if (!writes && is_constant(address, bytes)) return;
  const int region = region_of(address, bytes);
  if (region < 0) fail("%s %ld bytes out of bounds", writes ? "writing" : "reading", bytes);
  check_alignment(address, alignment);
  if (regions[region].writable) {
    record(region, static_cast<const uint8_t*>(address) - regions[region].start, bytes, writes);
  } else if (writes) {
    fail("writing to an array that the signature says is only read");
  }
}

}  // namespace

void start_launch(const Region* arrays, int count, Region own_image, Region shared,
                  Region own_stacks) {
  regions[0] = shared, image = own_image, stacks = own_stacks, region_count = count + 1;
  memcpy(regions + 1, arrays, count * sizeof(Region));
  launch_time = ++now;
}

void start_block() { block_time = barrier_time = ++now; }
void passed_block_barrier() { barrier_time = ++now; }
void passed_warp_barrier(unsigned warp) { warp_times[warp] = ++now; }

void check_alignment(const void* address, int bytes) {
  if (uint64_t(address) & (bytes - 1)) fail("a misaligned access of %d bytes", bytes);
}

// The word may reach past a packed array's last byte, if it changes nothing there.
void check_atomic(void* address, int bytes, uint64_t changed) {
  check_alignment(address, bytes);
  int inside = 0;
  for (int byte = 0; byte < bytes; ++byte) {
    const int region = region_of(static_cast<uint8_t*>(address) + byte, 1);
    const bool allowed = region >= 0 && regions[region].writable;
    if (!allowed && uint8_t(changed >> 8 * byte)) fail("an atomic write out of bounds");
    inside += allowed;
  }
  if (inside == 0) fail("an atomic write out of bounds");
}

#define HOOKS(bytes)                                                              \
  void __tsan_read##bytes(void* address) { check(address, bytes, bytes, false); } \
  void __tsan_write##bytes(void* address) { check(address, bytes, bytes, true); }

extern "C" {
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
void __tsan_read_range(void* address, int64_t bytes) { check(address, bytes, 1, false); }
void __tsan_write_range(void* address, int64_t bytes) { check(address, bytes, 1, true); }
void __tsan_init() {}
}

}  // namespace host
