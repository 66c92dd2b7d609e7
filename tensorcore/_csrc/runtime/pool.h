// The one thread pool. It is not OpenMP, whose GNU runtime hangs after fork.
#pragma once

#include "shared/format.h"

namespace tc {

constexpr int kMaxThreads = 256;

// `worker` is below the job's thread count, and no two threads have the same one at once.
using Task = void (*)(void* context, i64 chunk, int worker);

// Asked on the calling thread, between chunks, a few times a second. True abandons the job.
using ShouldStop = bool (*)();

// Runs each chunk once, in the default floating-point mode. The caller works too, and works alone
// if the pool is busy. Returns false if the job was abandoned.
bool parallel_for(Task task, void* context, i64 chunks, int threads, ShouldStop should_stop);

}  // namespace tc
