// What a kernel compiled for the host calls in place of a GPU.
#pragma once

#include <stdint.h>

namespace host {

struct Triple {
  unsigned x, y, z;
};

// Memory that a launch may touch.
struct Region {
  uint8_t* start;
  int64_t bytes;
  int64_t writable;
};

// Gives this lane's word, waits for its warp, and returns all 32.
const uint64_t* exchange(unsigned mask, uint64_t word);
void warp_barrier(unsigned mask);
void block_barrier();
// `changed` has the bits that the operation alters.
void check_atomic(void* address, int bytes, uint64_t changed);
void check_alignment(const void* address, int bytes);

// Between the scheduler and the checker.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);
void start_launch(const Region* regions, int count, Region image, Region shared, Region stacks);
void start_block();
void passed_block_barrier();
void passed_warp_barrier(unsigned warp);

}  // namespace host

extern host::Triple threadIdx, blockIdx, blockDim, gridDim;
