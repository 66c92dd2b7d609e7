"""What this machine can do at most, on all cores: multiply float32 or bytes, and read memory."""

import ctypes
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import tensorcore as tc

CORES = sorted(os.sched_getaffinity(0))
OPERATIONS_PER_CORE = 1 << 28
# Far more than the caches hold. The odd part keeps the streams in different sets of them.
BYTES_PER_CORE = (128 << 20) + 5 * 1024


@cache
def _loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "peaks.so")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, Path(__file__).with_suffix(".c"), "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    library.multiply.argtypes = [ctypes.c_int64, ctypes.c_float]
    library.multiply_bytes.argtypes = [ctypes.c_int64]
    library.read_all.argtypes = [ctypes.c_void_p, ctypes.c_int64]
    return library


@cache
def _memory() -> Any:
    return tc.ones((len(CORES), BYTES_PER_CORE), dtype="uint8").numpy()


def _multiply(worker: int) -> None:
    _loops().multiply(OPERATIONS_PER_CORE, 0.5)


def _multiply_bytes(worker: int) -> None:
    _loops().multiply_bytes(OPERATIONS_PER_CORE)


def _read(worker: int) -> None:
    _loops().read_all(_memory()[worker].ctypes.data, BYTES_PER_CORE)


def _seconds(loop: Callable[[int], None], calls: float) -> float:
    """For this many calls, shared among the cores. Each times itself, so waking is not counted."""
    together = threading.Barrier(len(CORES))

    def rate(worker: int) -> float:
        os.sched_setaffinity(0, [CORES[worker]])
        together.wait()
        start = time.perf_counter()
        loop(worker)
        return 1 / (time.perf_counter() - start)

    with ThreadPoolExecutor(len(CORES)) as pool:
        return calls / sum(pool.map(rate, range(len(CORES))))


def limits(
    operations: float, nbytes: float, in_bytes: bool = False
) -> dict[str, Callable[[], float]]:
    """For work of this many operations, on floats or bytes, that must read this many bytes."""
    _loops(), _memory()  # before any thread needs them
    name, loop = ("int8 dots", _multiply_bytes) if in_bytes else ("FMA", _multiply)
    return {
        name: partial(_seconds, loop, operations / OPERATIONS_PER_CORE),
        "memory": partial(_seconds, _read, nbytes / BYTES_PER_CORE),
    }
