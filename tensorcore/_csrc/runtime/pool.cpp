#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "runtime/processor.h"

namespace tc {
namespace {

using Clock = std::chrono::steady_clock;

// Waking a sleeping thread costs more than a small job, so a worker stays up a little for the next.
constexpr auto kSpin = std::chrono::microseconds(200);
constexpr auto kStopInterval = std::chrono::milliseconds(100);
constexpr size_t kStackBytes = 8 << 20;

// A thread starts on a share of its own, so that repeated jobs find their data in its cache.
struct alignas(64) Share {
  std::atomic<i64> next;
  i64 end;
};

struct Job {
  Task task;
  void* context;
  int threads;
  Share* shares;
  std::atomic<bool> abandoned{false};

  void work(int worker, ShouldStop should_stop) {
    auto asked = should_stop ? Clock::now() : Clock::time_point();
    for (int turn = 0; turn < threads; ++turn) {
      Share& share = shares[(worker + turn) % threads];
      for (i64 chunk; !abandoned && (chunk = share.next++) < share.end;) {
        task(context, chunk, worker);
        if (should_stop && Clock::now() - asked > kStopInterval) {
          abandoned = should_stop();
          asked = Clock::now();
        }
      }
    }
  }
};

class Pool {
 public:
  bool claim() { return !busy_.exchange(true); }

  // Runs the job on a claimed pool, and releases it.
  void run(Job& job, ShouldStop should_stop) {
    while (workers_ < job.threads - 1 && start_worker()) ++workers_;
    wanted_ = job.threads;
    job_ = &job;
    ++posted_;
    if (first_sleeper_ < job.threads) {
      std::lock_guard<std::mutex> lock(mutex_);
      first_sleeper_ = kMaxThreads;
      wake_.notify_all();
    }
    job.work(0, should_stop);
    // A worker that arrives from here on finds no job, so nobody waits for one to wake.
    job_ = nullptr;
    for (int spins = 0; inside_ > 0; ++spins) {
      if (spins < 2000) {
        relax();
      } else {
        sched_yield();
      }
    }
    busy_ = false;
  }

  Share shares[kMaxThreads];

 private:
  bool start_worker() {
    // Workers block signals, which Python wants on its own threads.
    sigset_t all, before;
    sigfillset(&all);
    for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    const auto main = [](void* pool) -> void* { static_cast<Pool*>(pool)->serve(); };
    const bool started = pthread_create(&thread, &attributes, main, this) == 0;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return started;
  }

  [[noreturn]] void serve() {
    enter_default_float_mode();
    const int worker = ++named_;
    for (u64 seen = 0;;) {
      wait_for_job(worker, seen);
      seen = posted_;
      ++inside_;
      Job* job = job_;
      if (job && worker < job->threads) job->work(worker, nullptr);
      --inside_;
    }
  }

  void wait_for_job(int worker, u64 seen) {
    const auto called = [&] { return posted_ != seen && worker < wanted_; };
    for (const auto until = Clock::now() + kSpin; Clock::now() < until;) {
      for (int spins = 0; spins < 16; ++spins, relax()) {
        if (called()) return;
      }
    }
    std::unique_lock<std::mutex> lock(mutex_);
    wake_.wait(lock, [&] {
      first_sleeper_ = std::min<int>(first_sleeper_, worker);
      return called();
    });
  }

  std::atomic<bool> busy_{false};
  int workers_ = 0;
  std::atomic<int> named_{0};
  alignas(64) std::atomic<u64> posted_{0};
  std::atomic<int> wanted_{0};
  std::atomic<Job*> job_{nullptr};
  std::atomic<int> inside_{0};
  std::atomic<int> first_sleeper_{kMaxThreads};
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Never destroyed, since workers outlive static destructors. A forked child has none of the
// workers and may hold their locks, so it starts afresh.
Pool* pool = new Pool;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });

}  // namespace

bool parallel_for(Task task, void* context, i64 chunks, int threads, ShouldStop should_stop) {
  const u64 mode = enter_default_float_mode();
  threads = int(std::min<i64>({threads, chunks, kMaxThreads}));
  const bool shared = threads > 1 && pool->claim();
  Share whole;
  Job job{task, context, shared ? threads : 1, shared ? pool->shares : &whole};
  for (int worker = 0; worker < job.threads; ++worker) {
    job.shares[worker].next.store(chunks * worker / job.threads, std::memory_order_relaxed);
    job.shares[worker].end = chunks * (worker + 1) / job.threads;
  }
  if (shared) {
    pool->run(job, should_stop);
  } else {
    job.work(0, should_stop);
  }
  restore_float_mode(mode);
  return !job.abandoned;
}

}  // namespace tc
