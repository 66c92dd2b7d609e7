#include "runtime/allocator.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace tc {
namespace {

constexpr i64 kAlignment = 64;
constexpr i64 kLarge = 128 << 10;  // from here malloc would map and unmap each block
constexpr i64 kHugePage = 2 << 20;
constexpr int kSlots = 64;
constexpr i64 kMaxCacheBytes = 1 << 30;

// AddressSanitizer knows nothing of our padding and cache, and would miss a stray access there.
#ifdef __SANITIZE_ADDRESS__
constexpr i64 kGuardBytes = 64 << 10;
void forbid(void* start, i64 bytes) { ASAN_POISON_MEMORY_REGION(start, bytes); }
void permit(void* start, i64 bytes) { ASAN_UNPOISON_MEMORY_REGION(start, bytes); }
#else
constexpr i64 kGuardBytes = 0;
void forbid(void*, i64) {}
void permit(void*, i64) {}
#endif

struct Block {
  void* start;
  i64 bytes;
};

std::mutex mutex;
Block cache[kSlots];  // oldest first
int cache_size = 0;
i64 cached_bytes = 0, hits = 0, misses = 0;
std::atomic<i64> allocated_bytes{0}, peak_bytes{0};
i64 cache_limit = kMaxCacheBytes;

[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

// Eight sizes per doubling, so that similar requests share blocks. Untouched pages cost nothing.
i64 size_class(i64 bytes) {
  const i64 step = i64(1) << (60 - __builtin_clzll(bytes));
  return (bytes + step - 1) / step * step;
}

void* map_pages(i64 bytes) {
  const i64 spare = bytes >= kHugePage ? kHugePage : 0;
  bytes += kGuardBytes;
  void* mapped =
      mmap(nullptr, bytes + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (!spare) return mapped;
  const i64 before = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  u8* start = static_cast<u8*>(mapped) + before;
  if (before) munmap(mapped, before);
  munmap(start + bytes, spare - before);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return start;
}

void unmap_pages(void* start, i64 bytes) {
  permit(start, bytes + kGuardBytes);
  munmap(start, bytes + kGuardBytes);
}

Block remove_from_cache(int slot) {
  const Block block = cache[slot];
  std::copy(cache + slot + 1, cache + cache_size--, cache + slot);
  cached_bytes -= block.bytes;
  return block;
}

void evict_oldest() {
  const Block block = remove_from_cache(0);
  unmap_pages(block.start, block.bytes);
}

void* take_cached(i64 bytes) {
  std::lock_guard<std::mutex> lock(mutex);
  for (int slot = cache_size - 1; slot >= 0; --slot) {
    if (cache[slot].bytes == bytes) {
      ++hits;
      return remove_from_cache(slot).start;
    }
  }
  ++misses;
  return nullptr;
}

void* allocate_large(i64 bytes, bool zeroed, bool cached) {
  const i64 size = size_class(bytes);
  // Fresh pages are zero already, and a big block of zeros is often left mostly untouched.
  void* block = cached && !(zeroed && size > 2 * kHugePage) ? take_cached(size) : nullptr;
  if (block) {
    permit(block, bytes);
    return zeroed ? memset(block, 0, bytes) : block;
  }
  block = map_pages(size);
  if (!block) {
    empty_cache();
    block = map_pages(size);
  }
  if (block) forbid(static_cast<u8*>(block) + bytes, size + kGuardBytes - bytes);
  return block;
}

// The byte before the block holds its distance from what malloc gave; aligned_alloc is much slower.
void* allocate_small(i64 bytes, bool zeroed) {
  u8* raw = static_cast<u8*>(malloc(bytes + kAlignment));
  if (!raw) return nullptr;
  const int distance = kAlignment - reinterpret_cast<uintptr_t>(raw) % kAlignment;
  raw[distance - 1] = u8(distance);
  forbid(raw, distance);
  forbid(raw + distance + bytes, kAlignment - distance);
  return zeroed ? memset(raw + distance, 0, bytes) : raw + distance;
}

}  // namespace

void* allocate(i64 bytes, bool zeroed, bool cached) {
  void* block =
      bytes < kLarge ? allocate_small(bytes, zeroed) : allocate_large(bytes, zeroed, cached);
  if (!block) return nullptr;
  const i64 total = allocated_bytes += bytes;
  for (i64 peak = peak_bytes; peak < total && !peak_bytes.compare_exchange_weak(peak, total);) {
  }
  return block;
}

void release(void* block, i64 bytes, bool cached) {
  allocated_bytes -= bytes;
  if (bytes < kLarge) {
    u8* start = static_cast<u8*>(block);
    permit(start - 1, 1);
    return free(start - start[-1]);
  }
  const i64 size = size_class(bytes);
  if (!cached || size > cache_limit) {
    unmap_pages(block, size);
    return;
  }
  forbid(block, bytes);
  std::lock_guard<std::mutex> lock(mutex);
  while (cache_size == kSlots || cached_bytes + size > cache_limit) evict_oldest();
  cache[cache_size++] = {block, size};
  cached_bytes += size;
}

void size_cache(i64 memory_bytes) { cache_limit = std::min(kMaxCacheBytes, memory_bytes / 8); }

void empty_cache() {
  std::lock_guard<std::mutex> lock(mutex);
  while (cache_size > 0) evict_oldest();
}

MemoryStats memory_stats() {
  std::lock_guard<std::mutex> lock(mutex);
  return {allocated_bytes, peak_bytes, cached_bytes, cache_limit, hits, misses};
}

}  // namespace tc
