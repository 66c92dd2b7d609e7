"""Casts amid what else a process does: forks, signals, and other libraries' float modes."""

import os
import subprocess
import sys
import textwrap

import pytest

import tensorcore as tc

pytestmark = pytest.mark.cpu_only


def run(script, **environment):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_forked_child_can_use_threads():
    script = """
        import os, signal, numpy, tensorcore as tc
        tc.device("cpu").set_policy(threads=4)
        x = tc.asarray(numpy.arange(2**20, dtype="f4"))
        before = x.astype("bfloat16").tobytes()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(x.astype("bfloat16").tobytes() != before)
        print(os.wait()[1], x.astype("bfloat16").tobytes() == before)
    """
    assert run(script) == "0 True"


def test_ctrl_c_stops_a_long_cast():
    script = """
        import os, signal, threading, numpy, tensorcore as tc
        signal.signal(signal.SIGINT, signal.default_int_handler)
        repeated = lambda dtype: tc.asarray(
            numpy.lib.stride_tricks.as_strided(numpy.ones(4096, dtype), (2**36, 4096), (0, 1))
        )
        for threads in (1, 4):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                with tc.policy(threads=threads):
                    repeated("int8").astype("uint8", overflow="saturate", out=repeated("uint8"))
            except KeyboardInterrupt:
                print(tc.asarray(numpy.ones(2**20)).astype("int4")[-1].item(), end="")
    """
    assert run(script) == "11"


def test_seeded_stochastic_casts_ignore_instruction_set_threads_and_layout():
    script = """
        import hashlib, numpy, tensorcore as tc
        values, digest = numpy.random.default_rng(0).normal(size=(301, 277)), hashlib.sha256()
        for source in ("float32", "float64"):
            x = tc.asarray(values.astype(source, order="{order}"))
            for dtype in ("bfloat16", "e4m3fn", "e2m1", "int3", "int64", "float32"):
                rng = tc.random.default_rng(1)
                digest.update(x.astype(dtype, rounding="stochastic", rng=rng).tobytes())
        print(digest.hexdigest())
    """
    plainest = tc.instruction_sets()[0]
    plain = run(script.format(order="C"), TENSORCORE_ISA=plainest, TENSORCORE_NUM_THREADS="1")
    assert run(script.format(order="F"), TENSORCORE_NUM_THREADS="3") == plain


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_casts_and_arithmetic_need_little_beside_their_result():
    script = """
        import tensorcore as tc

        def peak():
            return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024

        narrow = tc.ones((1 << 13, 1 << 13), dtype="float6_e2m3fn")  # 256 MiB as float32
        out = narrow.astype("int4")
        before = peak()
        narrow.astype("int4", out=out, rounding="stochastic", overflow="raise")
        narrow[::-1].astype("int4", out=out)
        tc.add(narrow, narrow[0].copy(), out=narrow)
        print(peak() - before)
    """
    assert int(run(script)) < 8 << 20
