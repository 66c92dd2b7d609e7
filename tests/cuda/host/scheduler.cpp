// Runs a grid one block at a time, with a fiber for each thread. A thread runs until it must wait.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "machine.h"

host::Triple threadIdx, blockIdx, blockDim, gridDim;
void* constants[64];

// Saves the callee's registers and the stack pointer, and goes on from another stack.
extern "C" void switch_stack(void** saved, void* next);
asm(R"(
  .text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace host {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;
// The odd lines keep the stacks' tops in different cache sets.
constexpr int kStackBytes = (64 << 10) + 320;

enum State { kNew, kReady, kAtExchange, kAtWarpBarrier, kAtBlockBarrier, kDone };

struct Fiber {
  State state;
  int stack;
  int exchanges;
  void* saved;
};

alignas(64) uint8_t stacks[kMaxThreads][kStackBytes];
int stacks_in_use;
Fiber fibers[kMaxThreads];
// Two sets, so that a lane may give its next word before the others have read the last.
uint64_t words[kMaxThreads / kWarp][2][kWarp];

void* scheduler;
void (*kernel)(void**);
void** arguments;
char message[400];

void wait_as(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  switch_stack(&fiber.saved, scheduler);
}

void fiber_main() {
  kernel(arguments);
  wait_as(kDone);
}

void resume(int thread) {
  Fiber& fiber = fibers[thread];
  const bool is_new = fiber.state == kNew;
  if (is_new) {
    fiber.stack = stacks_in_use++;
    void** top = reinterpret_cast<void**>(stacks[fiber.stack] + kStackBytes);
    top[-2] = reinterpret_cast<void*>(fiber_main);
    fiber.saved = top - 8;
  }
  threadIdx.x = thread;
  switch_stack(&scheduler, fiber.saved);
  // Most threads never wait, and can all use one stack, which stays in the cache.
  if (is_new && fiber.state == kDone) --stacks_in_use;
}

// Until every lane is at the block's barrier or done. False on a fault.
bool run_warp(int warp, bool reversed) {
  Fiber* lanes = fibers + warp * kWarp;
  while (true) {
    for (int turn = 0; turn < kWarp; ++turn) {
      const int lane = reversed ? kWarp - 1 - turn : turn;
      if (lanes[lane].state <= kReady) resume(warp * kWarp + lane);
      if (*message) return false;
    }
    int waiting[kDone + 1] = {};
    for (int lane = 0; lane < kWarp; ++lane) ++waiting[lanes[lane].state];
    if (waiting[kAtBlockBarrier] + waiting[kDone] == kWarp) return true;
    if (waiting[kAtExchange] != kWarp && waiting[kAtWarpBarrier] != kWarp) {
      snprintf(message, sizeof message, "only some lanes of warp %d reach a warp operation", warp);
      return false;
    }
    if (waiting[kAtWarpBarrier]) passed_warp_barrier(warp);
    for (int lane = 0; lane < kWarp; ++lane) lanes[lane].state = kReady;
  }
}

bool run_block(bool reversed) {
  const int threads = blockDim.x, warps = threads / kWarp;
  stacks_in_use = 0;
  for (int thread = 0; thread < threads; ++thread) fibers[thread] = {};
  start_block();
  while (true) {
    for (int turn = 0; turn < warps; ++turn) {
      if (!run_warp(reversed ? warps - 1 - turn : turn, reversed)) return false;
    }
    int waiting = 0;
    for (int thread = 0; thread < threads; ++thread) {
      if (fibers[thread].state == kAtBlockBarrier) fibers[thread].state = kReady, ++waiting;
    }
    if (waiting == 0) return true;
    if (waiting < threads) {
      snprintf(message, sizeof message, "only %d of %d threads reach a barrier", waiting, threads);
      return false;
    }
    passed_block_barrier();
  }
}

void require_whole_warp(unsigned mask) {
  if (mask != 0xffffffff) fail("a warp operation has the partial mask %x", mask);
}

}  // namespace

void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int length = vsnprintf(message, sizeof message, format, values);
  va_end(values);
  snprintf(message + length, sizeof message - length, ", in thread %u of block (%u, %u, %u)",
           threadIdx.x, blockIdx.x, blockIdx.y, blockIdx.z);
  wait_as(kDone);
  __builtin_unreachable();
}

const uint64_t* exchange(unsigned mask, uint64_t word) {
  require_whole_warp(mask);
  uint64_t* given = words[threadIdx.x / kWarp][fibers[threadIdx.x].exchanges++ % 2];
  given[threadIdx.x % kWarp] = word;
  wait_as(kAtExchange);
  return given;
}

void warp_barrier(unsigned mask) {
  require_whole_warp(mask);
  wait_as(kAtWarpBarrier);
}

void block_barrier() { wait_as(kAtBlockBarrier); }

// Null, or what went wrong. The regions are the kernel's image, its shared memory, then its arrays.
extern "C" const char* run_grid(void (*configure)(const void*), const void* words,
                                void (*entry)(void**), void** values, const unsigned* grid,
                                int threads, const Region* regions, int count, int reversed) {
  configure(words);
  kernel = entry, arguments = values, *message = 0;
  gridDim = {grid[0], grid[1], grid[2]}, blockDim = {unsigned(threads), 1, 1};
  start_launch(regions + 2, count - 2, regions[0], regions[1], {stacks[0], sizeof stacks, true});
  const int64_t blocks = int64_t(grid[0]) * grid[1] * grid[2];
  for (int64_t turn = 0; turn < blocks; ++turn) {
    const int64_t block = reversed ? blocks - 1 - turn : turn;
    blockIdx = {unsigned(block % grid[0]), unsigned(block / grid[0] % grid[1]),
                unsigned(block / grid[0] / grid[1])};
    // On a GPU it holds what another block left there.
    memset(regions[1].start, 0xcd, regions[1].bytes);
    if (!run_block(reversed)) return message;
  }
  return nullptr;
}

}  // namespace host
