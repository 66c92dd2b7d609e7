"""What this machine can do at most, on all cores: multiply float32, and read its memory."""

import ctypes
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import tensorcore as tc
from bench.harness import Call, Limit

OPERATIONS_PER_CORE = 1 << 30
# Far more than the caches hold. The odd part keeps the streams in different sets of them.
BYTES_PER_CORE = (128 << 20) + 5 * 1024


@cache
def _loops() -> tuple[Call, Call, int]:
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "peaks.so")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, Path(__file__).with_suffix(".c"), "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    library.multiply.argtypes = [ctypes.c_int64, ctypes.c_float]
    library.read_all.argtypes = [ctypes.c_void_p, ctypes.c_int64]
    cores = sorted(os.sched_getaffinity(0))
    pool = ThreadPoolExecutor(len(cores))
    memory = tc.ones((len(cores), BYTES_PER_CORE), dtype="uint8").numpy()

    def multiply(worker: int) -> None:
        os.sched_setaffinity(0, [cores[worker]])
        library.multiply(OPERATIONS_PER_CORE, 0.5)

    def read(worker: int) -> None:
        os.sched_setaffinity(0, [cores[worker]])
        library.read_all(memory[worker].ctypes.data, BYTES_PER_CORE)

    workers = range(len(cores))
    return lambda: [*pool.map(multiply, workers)], lambda: [*pool.map(read, workers)], len(cores)


def limits(operations: float, nbytes: float) -> dict[str, Limit]:
    """For work that needs this many operations, and must read this many bytes."""
    multiply, read, cores = _loops()
    return {
        "FMA": Limit(multiply, operations / (cores * OPERATIONS_PER_CORE)),
        "memory": Limit(read, nbytes / (cores * BYTES_PER_CORE)),
    }
