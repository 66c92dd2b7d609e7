// Drives the pool and the allocator from many threads at once, for ThreadSanitizer. Jobs use plain
// memory, so any ordering that the pool fails to give shows as a race.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <chrono>
#include <random>
#include <thread>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/pool.h"

namespace {

using tc::i64;
using tc::u8;
using namespace std::chrono_literals;

constexpr int kCallers = 4, kWidestJob = 6;

void require(bool holds, const char* claim) {
  if (holds) return;
  fprintf(stderr, "false: %s\n", claim);
  abort();
}

// Sizes on both sides of the allocator's thresholds.
void use_a_block(unsigned choice) {
  const i64 sizes[] = {1, 100, (128 << 10) - 1, 128 << 10, 300 << 10, 2 << 20};
  const i64 bytes = sizes[choice % 6];
  const bool zeroed = choice / 6 % 4 == 0, cached = choice / 24 % 4 != 0;
  u8* block = static_cast<u8*>(tc::allocate(bytes, zeroed, cached));
  require(block && reinterpret_cast<uintptr_t>(block) % 64 == 0, "a block is aligned");
  require(!zeroed || (block[0] == 0 && block[bytes - 1] == 0), "a zeroed block is zero");
  block[0] = block[bytes - 1] = 1;
  tc::release(block, bytes, cached);
}

struct Tally {
  std::vector<int> by_chunk, by_worker;
  unsigned seed;
};

void count(void* context, i64 chunk, int worker) {
  Tally& tally = *static_cast<Tally*>(context);
  ++tally.by_chunk.at(chunk);
  ++tally.by_worker.at(worker);
  if (chunk % 16 == 0) use_a_block(tally.seed + chunk);
  if (chunk % 16 == 1) std::this_thread::yield();  // lets workers in where cores are few
}

// Returns how many chunks the pool's own threads ran.
i64 call_repeatedly(unsigned seed, int jobs) {
  std::minstd_rand random(seed);
  i64 helped = 0;
  for (int job = 0; job < jobs; ++job) {
    const int chunks = random() % 64, threads = 1 + random() % kWidestJob;
    Tally tally{std::vector<int>(chunks), std::vector<int>(threads), unsigned(random())};
    require(tc::parallel_for(count, &tally, chunks, threads, nullptr), "a job finishes");
    for (int runs : tally.by_chunk) require(runs == 1, "each chunk runs once");
    helped += chunks - tally.by_worker[0];
    if (job % 16 == 0) std::this_thread::sleep_for(1ms);  // long enough for workers to sleep
    if (job % 50 == 0) tc::empty_cache();
    require(tc::memory_stats().cached_bytes >= 0, "the cache's size is not negative");
  }
  return helped;
}

// As a signal handler may, the question itself runs a job.
void abandon_a_job() {
  std::vector<int> by_worker(kWidestJob);
  const tc::Task dawdle = [](void* counts, i64, int worker) {
    ++static_cast<int*>(counts)[worker];
    std::this_thread::sleep_for(1ms);
  };
  const tc::ShouldStop stop = [] { return call_repeatedly(1, 5) == 0; };
  require(!tc::parallel_for(dawdle, by_worker.data(), 1 << 20, kWidestJob, stop), "a job stops");
  by_worker.assign(kWidestJob, 0);
}

}  // namespace

int main(int argc, char** argv) {
  const int jobs = argc > 1 ? atoi(argv[1]) : 300;
  require(call_repeatedly(1, jobs) > 0, "the workers take part");
  abandon_a_job();
  std::vector<std::thread> callers;
  for (int caller = 0; caller < kCallers; ++caller) {
    callers.emplace_back(call_repeatedly, 2 + caller, jobs);
  }
  for (std::thread& caller : callers) caller.join();
  require(tc::memory_stats().allocated_bytes == 0, "every block is returned");
  puts("the pool and the allocator passed");
}
