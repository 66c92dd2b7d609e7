"""Ctrl-C is answered while a long call runs, and never leaves an update half done."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import tensorcore as tc
from tensorcore._backend.cpu import delegate
from tensorcore._core.interrupts import LONG_WORK, interrupt_deferred, run_interruptibly
from tensorcore._ops.elementwise import chunks

pytestmark = pytest.mark.cpu_only


@contextmanager
def stalled(monkeypatch, module, name):
    """Makes a function send Ctrl-C, and then not return until that has been answered."""
    answered = threading.Event()

    def stall(*_):
        assert threading.current_thread() is not threading.main_thread(), "C would keep it waiting"
        os.kill(os.getpid(), signal.SIGINT)
        answered.wait(60)

    monkeypatch.setattr(module, name, stall)
    try:
        yield
    finally:
        answered.set()


@pytest.mark.parametrize(
    "call",
    [
        *("tc.sort(x)", "tc.argsort(x)", "tc.unique_values(x)", "tc.unique_all(x)"),
        *("tc.isin(x[:2], x)", "tc.searchsorted(x, x)", "tc.unique_values(z)"),
        *("tc.linalg.inv(x[:490_000].reshape(700, 700))", "x[:2000, None] ** z[:2000]"),
    ],
)
def test_ctrl_c_does_not_wait_for_numpy(monkeypatch, call):
    x, z = tc.zeros(LONG_WORK + 1), tc.zeros(LONG_WORK + 1, "complex64")
    with stalled(monkeypatch, delegate, "_on_numpy"), pytest.raises(KeyboardInterrupt):
        eval(call, {"tc": tc, "x": x, "z": z})


def test_a_long_call_gives_its_result_or_its_error():
    values = np.random.default_rng(0).permutation(LONG_WORK + 1)
    x = tc.asarray(values)
    assert np.array_equal(tc.unique_inverse(x).inverse_indices, values)
    assert tc.topk(x, 600_000).values[-1] == LONG_WORK + 1 - 600_000
    with pytest.raises(tc.linalg.LinAlgError):
        tc.linalg.inv(tc.zeros((400, 400)))


def test_a_long_call_runs_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert run_interruptibly(lambda: 7, LONG_WORK + 1) == 7


@pytest.mark.parametrize(("caught", "status"), [("KeyboardInterrupt", 0), ("()", -signal.SIGINT)])
def test_a_process_ends_cleanly_beside_an_interrupted_factorization(caught, status):
    script = f"""if True:
        import signal, tensorcore as tc
        x, svd = tc.random.normal(size=(600, 600)), tc.linalg.svd
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.03)
        try:
            while True:
                svd(x)
        except {caught}:
            pass
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == status


def test_an_update_in_place_is_finished_first(monkeypatch):
    chunk = chunks._chunk

    def interrupted_midway(value, key):
        if isinstance(value, tc.Tensor) and key[0].start == chunks.CHUNK_VALUES:
            signal.raise_signal(signal.SIGINT)
        return chunk(value, key)

    monkeypatch.setattr(chunks, "_chunk", interrupted_midway)
    w = tc.ones(3 * chunks.CHUNK_VALUES)
    step = tc.quantize(w, "mxfp4")
    with pytest.raises(KeyboardInterrupt):
        w += step
    assert tc.all(w == 2) and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_an_assignment_is_finished_first():
    class Source:
        def __array__(self, dtype=None, copy=None):
            signal.raise_signal(signal.SIGINT)
            return np.ones(())

    w = tc.zeros(1 << 23, "int4")
    with pytest.raises(KeyboardInterrupt):
        w[:] = Source()
    assert tc.all(w == 1)


def test_a_second_ctrl_c_is_answered_at_once():
    sent = 0
    with pytest.raises(KeyboardInterrupt), interrupt_deferred():
        for sent in range(1, 4):  # noqa: B007
            signal.raise_signal(signal.SIGINT)
    assert sent == 2
