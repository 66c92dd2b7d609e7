"""A stand-in for CuPy on machines with no GPU, which checks how it is used.

Work runs at once, on host memory. What CUDA does not promise is not given: an event passes, and a
copy reaches the host, only once the host has waited for it; and two accesses to one allocation, one
of them a write, must be ordered by a stream, an event or the host. `model` keeps that record,
`runtime` has CuPy's classes over it, and `arrays` forwards array functions to NumPy.
"""

from types import SimpleNamespace

from tensorcore._backend.cuda.runtime import library

from . import arrays, cublas, model, runtime
from .model import Violation, current_stream, log, resolve

__all__ = ["Violation", "cupy", "cupyx", "current_stream", "install", "log", "model", "resolve"]

cupy = arrays.Forwarded(
    "",
    RawModule=runtime.RawModule,
    asarray=arrays.asarray,
    cuda=SimpleNamespace(**runtime.CUDA, cublas=cublas.MEMBERS),
    fft=arrays.Forwarded("fft"),
    get_default_memory_pool=runtime.get_default_memory_pool,
    get_default_pinned_memory_pool=runtime.get_default_pinned_memory_pool,
    linalg=arrays.Forwarded("linalg"),
    ndarray=arrays.ndarray,
)
cupyx = SimpleNamespace(errstate=arrays.errstate)


def install(load_kernel):
    """`load_kernel(path)` gives an object with `run(blocks, threads, arguments, resolve)`."""
    runtime.load_kernel = load_kernel
    library.import_cupy = lambda: cupy
    library.import_cupyx = lambda: cupyx
    library.import_driver = lambda: runtime.DRIVER
