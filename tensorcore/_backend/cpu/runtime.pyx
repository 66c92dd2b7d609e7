"""The process's instruction set, thread pool and allocator."""

from cpython.exc cimport PyErr_Occurred
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t, uint64_t

from tensorcore._core.array cimport Allocator

import os
import threading

from tensorcore._backend.cpu.pool_limits import register_pool
from tensorcore._core.resources import usable_memory


cdef extern from "Python.h":
    """
    // threadpoolctl tells this library from others called "runtime" by this symbol.
    extern "C" { __attribute__((visibility("default"))) int tensorcore_thread_pool; }
    """
    int check_signals "PyErr_CheckSignals"()


cdef extern from "runtime/features.h" namespace "tc" nogil:
    const char* BUILT_SETS "TC_BUILT_SETS"
    bint processor_has(const char* feature)


cdef extern from "runtime/processor.h" namespace "tc" nogil:
    uint64_t enter_default_float_mode()
    void restore_float_mode(uint64_t saved)


cdef extern from "runtime/pool.h" namespace "tc" nogil:
    ctypedef bint Stop "bool"
    bint parallel_for(
        Task task, void* context, int64_t chunks, int threads, Stop (*should_stop)() noexcept nogil
    )


cdef extern from "runtime/allocator.h" namespace "tc" nogil:
    struct MemoryStats:
        int64_t allocated_bytes
        int64_t peak_bytes
        int64_t cached_bytes
        int64_t cache_limit_bytes
        int64_t cache_hits
        int64_t cache_misses

    void* allocate(int64_t nbytes, bint zeroed, bint cached)
    void release(void* block, int64_t nbytes, bint cached)
    void size_cache(int64_t memory_bytes)
    void release_cache "tc::empty_cache"()
    MemoryStats read_stats "tc::memory_stats"()


# In the order of the C enum, which is slowest first.
INSTRUCTION_SETS = ("generic", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "neon")
# The features that each set of this build was compiled with.
cdef dict needs = dict([entry.split(":") for entry in BUILT_SETS.decode().split(";")])


cdef bint can_run(str name) except -1:
    return name in needs and all([processor_has(need.encode()) for need in needs[name].split()])


cdef tuple available = tuple([name for name in INSTRUCTION_SETS if can_run(name)])


def instruction_sets():
    """The instruction sets of this build that this processor can run, the best last."""
    return available


def instruction_set():
    """The instruction set in use: the best, unless `TENSORCORE_ISA` names another at import."""
    return INSTRUCTION_SETS[<int>ISA]


cdef Isa choose_isa() except *:
    if not available:
        raise ImportError(f"this processor runs none of the sets built: {', '.join(needs)}")
    name = os.environ.get("TENSORCORE_ISA", "").strip().lower() or available[-1]
    if name not in available:
        reason = "this processor cannot run" if name in needs else "is not in this build"
        raise ImportError(
            f"TENSORCORE_ISA is {name!r}, which {reason}; choose from {', '.join(available)}"
        )
    return <Isa><int>INSTRUCTION_SETS.index(name)


ISA = choose_isa()

cdef int thread_limit = kMaxThreads


def set_thread_limit(int limit):
    """Caps every policy's `threads`, for threadpoolctl."""
    global thread_limit
    thread_limit = limit


register_pool(set_thread_limit)


cdef int usable_threads(int wanted) noexcept nogil:
    return min(wanted, thread_limit)


# Only the main thread runs signal handlers. A daemon thread that took the GIL to ask could be ended
# there at exit, while the workers still read its stack.
cdef unsigned long main_thread = threading.main_thread().ident


def _become_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


os.register_at_fork(after_in_child=_become_main_thread)


cdef Stop interrupted() noexcept nogil:
    with gil:
        return check_signals() != 0


cdef int run_chunks(Task task, void* context, int64_t chunks, int threads) except -1:
    """Runs a task's chunks on the pool, without the GIL. Raises what a signal handler raises."""
    cdef bint finished
    cdef Stop (*should_stop)() noexcept nogil
    should_stop = NULL
    if <unsigned long>PyThread_get_thread_ident() == main_thread:
        should_stop = interrupted
    with nogil:
        finished = parallel_for(task, context, chunks, usable_threads(threads), should_stop)
    return 0 if finished or not PyErr_Occurred() else -1


cdef void run_briefly(Task task, void* context) noexcept nogil:
    """Runs chunk 0 here, for work too short to be worth releasing the GIL."""
    cdef uint64_t mode = enter_default_float_mode()
    task(context, 0, 0)
    restore_float_mode(mode)


cdef void* acquire_cached(int64_t nbytes, bint zeroed) noexcept nogil:
    return allocate(nbytes, zeroed, True)


cdef void release_cached(void* block, int64_t nbytes) noexcept nogil:
    release(block, nbytes, True)


cdef void* acquire_direct(int64_t nbytes, bint zeroed) noexcept nogil:
    return allocate(nbytes, zeroed, False)


cdef void release_direct(void* block, int64_t nbytes) noexcept nogil:
    release(block, nbytes, False)


size_cache(usable_memory())
CACHED_MEMORY = Allocator(acquire_cached, release_cached)
DIRECT_MEMORY = Allocator(acquire_direct, release_direct)


def memory_stats():
    """A dict of the host allocator's figures: bytes in use, their peak, and the cache's state."""
    return read_stats()


def empty_cache():
    """Returns the allocator's cached blocks to the system."""
    release_cache()
