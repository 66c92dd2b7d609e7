"""Making a GPU the thread's current one, without starting any other."""

from threading import local
from typing import Any

from tensorcore._backend.cuda.runtime import library


class _Previous(local):
    def __init__(self) -> None:
        self.indices: list[int] = []


class CurrentDevice:
    """A `with` block in which one GPU is current.

    CuPy's `Device` always goes back to the previous GPU, which in a new thread is GPU 0. Since
    CUDA 12 that makes a context there, of some hundred MB. So this goes back only to a GPU that
    the process has started, as torch does.
    """

    def __init__(self, cupy: Any, index: int) -> None:
        self._runtime, self._index = cupy.cuda.runtime, index
        self._previous = _Previous()
        self._started = {index}

    def __enter__(self) -> None:
        previous = self._runtime.getDevice()
        if previous != self._index:
            self._runtime.setDevice(self._index)
        self._previous.indices.append(previous)

    def __exit__(self, *error: object) -> None:
        previous = self._previous.indices.pop()
        if previous != self._index and (previous in self._started or library.has_context(previous)):
            self._started.add(previous)
            self._runtime.setDevice(previous)
