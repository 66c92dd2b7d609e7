// Host memory. Page faults cost more than most kernels, so large blocks ask for huge pages and
// are kept for reuse.
#pragma once

#include "shared/format.h"

namespace tc {

struct MemoryStats {
  i64 allocated_bytes;
  i64 peak_bytes;
  i64 cached_bytes;
  i64 cache_limit_bytes;
  i64 cache_hits;
  i64 cache_misses;
};

// Aligned to 64 bytes; null if the system refuses. `release` takes the same size.
void* allocate(i64 bytes, bool zeroed, bool cached);
void release(void* block, i64 bytes, bool cached);

// Fits the cache's limit to the memory that the process may use. Call it before any allocation.
void size_cache(i64 memory_bytes);

void empty_cache();
MemoryStats memory_stats();

}  // namespace tc
