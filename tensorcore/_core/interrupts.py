"""Ctrl-C during a call that cannot look for it, and during a write that must not stop halfway."""

import atexit
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

_Result = TypeVar("_Result")

# In values sorted. This much takes at most half a second, and far longer than starting a thread.
LONG_WORK = 1 << 21
_POLL_SECONDS = 0.05


def run_interruptibly(call: Callable[[], _Result], work: int, uses_blas: bool = False) -> _Result:
    """Runs a long call on a thread of its own, so that the main thread can answer signals.

    An interrupted call runs to its end unobserved, so it must write only to its own memory.
    """
    if work <= LONG_WORK or threading.current_thread() is not threading.main_thread():
        return call()
    results: list[_Result] = []
    errors: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        try:
            results.append(call())
        except BaseException as error:
            errors.append(error)
        done.set()

    thread = threading.Thread(target=copy_context().run, args=(run,), daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the process may have no more threads
        return call()
    try:
        # A signal that the system gives to the other thread does not end a wait.
        while not done.wait(_POLL_SECONDS):
            pass
    finally:
        if uses_blas and not done.is_set():
            atexit.register(_join_at_exit, thread)
    thread.join()
    if errors:
        raise errors.pop()
    return results.pop()


def _join_at_exit(thread: threading.Thread) -> None:
    """OpenBLAS frees its buffers at exit, unless an uncaught Ctrl-C ends the process first."""
    if hasattr(sys, "ps1") or not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        thread.join()


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Holds one Ctrl-C back until the block ends. A second is answered at once."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[tuple[Any, ...]] = []

    def hold(*arguments: Any) -> None:
        if held:
            handler(*held.pop())
        else:
            held.append(arguments)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held.pop())
