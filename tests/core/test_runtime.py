"""The environment, the thread pool and the allocator. Most of it needs a fresh process."""

import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tensorcore as tc

VARIABLES = ("TENSORCORE_NUM_THREADS", "OMP_NUM_THREADS", "NVIDIA_TF32_OVERRIDE")
PRELUDE = """
import os
import tensorcore as tc

def work():
    return tc.random.default_rng(0).normal(size=1 << 20).tobytes()

def threads():
    return len(os.listdir("/proc/self/task"))
"""
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run(code, first="", **variables):
    """Returns what the process wrote to stderr."""
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    done = subprocess.run(
        [sys.executable, "-c", first + PRELUDE + textwrap.dedent(code)],
        env={**environment, "OPENBLAS_NUM_THREADS": "1", **variables},
        cwd=Path(tc.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("ours", "openmp", "threads", "source"),
    [
        ("3", "5", 3, "TENSORCORE_NUM_THREADS"),
        ("", "5,2", 5, "OMP_NUM_THREADS"),
        ("many", "5", 5, "OMP_NUM_THREADS"),
    ],
)
def test_thread_variables(ours, openmp, threads, source):
    code = f"""
        os.environ["TENSORCORE_NUM_THREADS"] = "9"
        assert tc.current_policy().threads == {threads}
        assert "{source}" in tc.current_policy().explain()
        tc.device("cpu").set_policy(threads=2)
        assert tc.current_policy().threads == 2
    """
    warnings = run(code, TENSORCORE_NUM_THREADS=ours, OMP_NUM_THREADS=openmp)
    assert ("ignoring TENSORCORE_NUM_THREADS='many'" in warnings) == (ours == "many")


@needs_proc
def test_threads_default_to_the_usable_cores():
    first = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    run("assert tc.current_policy().threads == 1", first)


def test_tf32_override_of_1_is_a_default():
    code = """
        del os.environ["NVIDIA_TF32_OVERRIDE"]
        assert tc.current_policy("cuda").allow_tf32
        assert "NVIDIA_TF32_OVERRIDE" in tc.current_policy("cuda").explain()
        with tc.policy(precision="float32"):
            assert not tc.current_policy("cuda").allow_tf32
    """
    run(code, NVIDIA_TF32_OVERRIDE="1")


def test_tf32_override_of_0_is_a_veto_on_cuda():
    code = """
        from tensorcore._core.policy.resolve import product_precision
        cpu, cuda = tc.device("cpu"), tc.device("cuda")
        for precision, allowed in ("tf32", "float32"), ("tf32x3", "float32"), ("bfloat16",) * 2:
            assert product_precision(cuda, precision) == allowed
            with tc.policy(precision=precision, allow_tf32=True):
                assert tc.current_policy(cuda).precision == product_precision(cuda) == allowed
                assert tc.current_policy(cpu).precision == product_precision(cpu) == precision
                assert not tc.current_policy(cuda).allow_tf32
        assert product_precision(cuda, allow_tf32=True) == "float32"
        assert all("OVERRIDE=0 forbids" in tc.current_policy(d).explain() for d in (cpu, cuda))
    """
    run(code, NVIDIA_TF32_OVERRIDE="0")


def test_another_tf32_override_warns_and_is_ignored():
    code = "assert not tc.current_policy('cuda').allow_tf32"
    assert "ignoring NVIDIA_TF32_OVERRIDE='yes'" in run(code, NVIDIA_TF32_OVERRIDE="yes")


@needs_proc
def test_the_threads_field_sizes_the_pool():
    run("""
        alone, results = threads(), set()
        for count in 1, 2, 5:
            with tc.policy(threads=count):
                results.add(work())
            assert threads() == alone + count - 1
        assert len(results) == 1
    """)


@needs_proc
@pytest.mark.parametrize("first", ["", "import threadpoolctl; threadpoolctl.threadpool_info()"])
def test_threadpoolctl_caps_the_pool(first):
    pytest.importorskip("threadpoolctl")
    code = """
        from threadpoolctl import threadpool_info, threadpool_limits

        def reported():
            return [p["num_threads"] for p in threadpool_info() if p["user_api"] == "tensorcore"]

        alone = threads()
        with threadpool_limits(2, user_api="tensorcore"):
            with threadpool_limits(1):
                work()
                assert reported() == [1] and threads() == alone
                assert "threadpoolctl" in tc.current_policy().explain()
            work()
            assert reported() == [2] and threads() == alone + 1
        assert reported() == [3]
        with tc.policy(threads=5):
            work()
        assert threads() == alone + 4
    """
    run(code, first, TENSORCORE_NUM_THREADS="3")


def test_threadpoolctl_is_optional():
    run("work()", "import sys; sys.modules['threadpoolctl'] = None")


@needs_proc
def test_a_forked_child_has_a_pool_of_its_own():
    code = """
        import signal, threading
        expected, stop = work(), threading.Event()

        def keep_the_pool_busy():
            while not stop.is_set():
                work()

        threading.Thread(target=keep_the_pool_busy, daemon=True).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(not (work() == expected and threads() == 3))
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
    """
    run(code, TENSORCORE_NUM_THREADS="3")


@needs_proc
def test_a_signal_stops_a_long_call_and_a_busy_daemon_lets_the_process_end():
    code = """
        import signal, threading, time

        def endless():
            # 2 GiB, whose pages become resident only as they are written.
            tc.random.truncated_normal([-1.0], 1, 1 << 33, dtype="int2")

        def resident_peak():
            with open("/proc/self/status") as status:
                return 1024 * int(status.read().partition("VmHWM:")[2].split()[0])

        tc.random.truncated_normal([-1.0], 1, 8, dtype="int2")  # the signal must not hit an import
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_PROF, 0.05)
        try:
            endless()
        except KeyboardInterrupt:
            pass
        assert tc.memory_stats()["peak_bytes"] >= 1 << 31
        assert resident_peak() < 1 << 30
        assert work() == work()
        threading.Thread(target=endless, daemon=True).start()
        time.sleep(0.15)
    """
    run(code, TENSORCORE_NUM_THREADS="2")


def test_the_allocator_field_decides_whether_blocks_are_kept():
    size = 3 << 20

    def use_a_block():
        before = tc.memory_stats()
        block = tc.ones(size, dtype="uint8")
        assert tc.memory_stats()["allocated_bytes"] - before["allocated_bytes"] == size
        del block
        after = tc.memory_stats()
        assert after["allocated_bytes"] == before["allocated_bytes"]
        return after["cache_hits"] - before["cache_hits"], after["cached_bytes"]

    gc.collect()
    tc.empty_cache()
    with tc.policy(allocator="direct"):
        assert use_a_block() == use_a_block() == (0, 0)
    assert (use_a_block(), use_a_block()) == ((0, size), (1, size))
    with tc.policy(allocator="direct"):
        assert use_a_block() == (0, size)
    assert tc.zeros(size, dtype="uint8").tobytes() == bytes(size)  # from the block of ones
    tc.empty_cache()
    assert tc.memory_stats()["cached_bytes"] == 0


def test_the_cache_keeps_to_its_limit():
    limit = tc.memory_stats()["cache_limit_bytes"]
    blocks = [tc.empty(limit // 3, dtype="uint8") for _ in range(5)]
    blocks.clear()
    assert 0 < tc.memory_stats()["cached_bytes"] <= limit
    tc.empty_cache()


def test_an_impossible_size_raises():
    with pytest.raises(MemoryError, match="cannot allocate"):
        tc.empty(1 << 56, dtype="uint8")


def test_a_long_chain_of_scopes_is_freed_on_a_small_stack():
    run("""
        import contextvars, threading

        scope, contexts = tc.policy(threads=1), [contextvars.copy_context()]
        for _ in range(300_000):
            contexts[0].run(scope.__enter__)
        threading.stack_size(2 << 20)
        threading.Thread(target=contexts.clear).start()
    """)
