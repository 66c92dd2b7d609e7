"""Finding CuPy and a driver, or saying which is missing."""

import os
from functools import cache
from importlib import import_module
from typing import Any

from tensorcore._core.device import Device, device as as_device

OLDEST_CUPY = (14, 2)
INSTALL = (
    "`pip install 'cupy-cuda13x[ctk]>=14.2' 'cuda-bindings==13.*'` (the cuda13 extra), or for a "
    "driver older than 580 the same with cupy-cuda12x and 12.* (the cuda12 extra)"
)
OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation, for which CuPy has no public name
NOT_INITIALIZED = 3  # cudaErrorInitializationError, and the driver's CUDA_ERROR_NOT_INITIALIZED
AFTER_FORK = (
    "forked after its parent started CUDA, through any library. CUDA does not survive that; "
    "use multiprocessing's 'spawn' or 'forkserver' method"
)

_started = False
_forked = False


class Unavailable(RuntimeError):
    """Something that CUDA needs is missing."""


def import_cupy() -> Any:
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        raise Unavailable(f"CuPy cannot be imported; run {INSTALL}") from error
    if tuple(map(int, cupy.__version__.split(".")[:2])) < OLDEST_CUPY:
        raise Unavailable(f"CuPy {cupy.__version__} is older than 14.2; run {INSTALL}")
    try:
        import_module("cuda.bindings.nvrtc")
    except ImportError as error:
        raise Unavailable(f"NVRTC's bindings (cuda-bindings) are missing; run {INSTALL}") from error
    return cupy


def import_cupyx() -> Any:
    return import_module("cupyx")


def import_driver() -> Any:
    """NVIDIA's bindings, for the little that CuPy does not wrap."""
    return import_module("cuda.bindings.driver")


def has_context(index: int) -> bool:
    """Whether any library in this process has started that GPU."""
    driver = import_driver()
    _, _, is_active = driver.cuDevicePrimaryCtxGetState(driver.cuDeviceGet(index)[1])
    return bool(is_active)


@cache
def _start() -> tuple[Any, int]:
    global _started
    cupy = import_cupy()
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != NOT_INITIALIZED:
            raise Unavailable(
                f"no NVIDIA driver with a GPU answers ({error}); the driver must be as new as "
                f"CuPy's CUDA, so use {INSTALL}"
            ) from None
        count = None
    # If the parent used CuPy itself, the count may be one that it left behind.
    if count is None or import_driver().cuInit(0)[0] == NOT_INITIALIZED:
        raise Unavailable(f"CUDA cannot be initialized, as in a process that was {AFTER_FORK}")
    _started = True
    return cupy, count


def start() -> tuple[Any, int]:
    """CuPy, and the number of GPUs."""
    if _forked:
        raise Unavailable(f"this process was {AFTER_FORK}")
    return _start()


def is_running() -> bool:
    return _started and not _forked


def device_count() -> int:
    try:
        return start()[1]
    except Unavailable:
        return 0


def usable_devices() -> list[Device]:
    gpus = [as_device(f"cuda:{index}") for index in range(device_count())]
    return [*gpus, as_device("cuda_host")] if gpus else []


def describe_gpus() -> list[str]:
    cupy, count = start()
    return [
        f"{facts['name'].decode()}, {facts['totalGlobalMem'] / 2**30:.0f} GiB"
        for facts in map(cupy.cuda.runtime.getDeviceProperties, range(count))
    ]


def _after_fork() -> None:
    global _forked
    _forked = _started


os.register_at_fork(after_in_child=_after_fork)
