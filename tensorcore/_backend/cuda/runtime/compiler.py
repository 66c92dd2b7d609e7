"""Kernels to cubins, by NVRTC, kept on disk.

CuPy's own compiler is no use here: it flushes subnormals to zero, and needs a driver.
"""

import os
import tempfile
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from tensorcore._backend.cuda.runtime.library import INSTALL, Unavailable
from tensorcore._backend.cuda.runtime.records import KERNELS as KERNELS, Kernel, source_text

CSRC = Path(__file__).parents[3] / "_csrc"

# As on the CPU, an FMA is always written out.
_OPTIONS = [
    "--std=c++17",
    "--device-as-default-execution-space",
    "--fmad=false",
    "--ftz=false",
    "--ptxas-options=--verbose",
    "-DTC_ISA=cuda",
]

OLDEST_GPU = 80  # the first with bfloat16 and TF32


def _call(name: str, *arguments: object) -> list[Any]:
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, name)(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"{name} failed with {status.name}")
    return list(results)


def _fetch(what: str, program: object) -> bytearray:
    (size,) = _call(f"nvrtcGet{what}Size", program)
    contents = bytearray(size)
    _call(f"nvrtcGet{what}", program, contents)
    return contents


def check_gpu(capability: str) -> None:
    """Raises unless kernels can be compiled for a compute capability, such as "90"."""
    name = f"compute capability {capability[:-1]}.{capability[-1]}"
    if int(capability) < OLDEST_GPU:
        raise Unavailable(f"it has {name}, and 8.0 (Ampere) or later is needed")
    try:
        (known,) = _call("nvrtcGetSupportedArchs")
    except RuntimeError as error:
        raise Unavailable(f"NVRTC cannot be loaded; run {INSTALL}") from error
    if int(capability) not in known:
        major, minor = _call("nvrtcVersion")
        raise Unavailable(
            f"NVRTC {major}.{minor} does not know its {name}; upgrade the cuda-toolkit package"
        )


def compile_cubin(kernel: Kernel, architecture: str) -> tuple[bytes, str]:
    """The machine code, and the compiler's log."""
    folders = [f"-I{folder}" for folder in (KERNELS / "runtime/gpu", KERNELS, CSRC)]
    options = [os.fsencode(option) for option in (f"-arch={architecture}", *_OPTIONS, *folders)]
    (program,) = _call("nvrtcCreateProgram", source_text(kernel).encode(), b"kernel.cu", 0, [], [])
    try:
        try:
            _call("nvrtcCompileProgram", program, len(options), options)
        except RuntimeError as error:
            log = _log(program)
            raise RuntimeError(f"cannot compile {kernel} for {architecture}:\n{log}") from error
        return bytes(_fetch("CUBIN", program)), _log(program)
    finally:
        _call("nvrtcDestroyProgram", program)


def _log(program: object) -> str:
    return _fetch("ProgramLog", program).rstrip(b"\0").decode(errors="replace")


@cache
def _toolchain_digest() -> bytes:
    """Of all that decides a cubin, besides its own macros and architecture."""
    digest = sha256(repr((_call("nvrtcVersion"), _OPTIONS)).encode())
    for path in sorted([*KERNELS.rglob("*.h"), *KERNELS.rglob("*.cu"), *CSRC.glob("shared/*.h")]):
        digest.update(sha256(path.read_bytes()).digest())
    return digest.digest()


def _cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("TENSORCORE_CACHE_DIR") or caches / "tensorcore").expanduser()


def cubin_path(kernel: Kernel, architecture: str) -> str:
    """The kernel's file, compiled now if no process has done so before."""
    digest = sha256(_toolchain_digest() + source_text(kernel).encode()).hexdigest()[:32]
    path = _cache_folder() / f"{kernel.name}-{architecture}-{digest}.cubin"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Renamed into place, so that no other process can load half of it, even after a crash.
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch, path.name)
                with draft.open("wb") as file:
                    file.write(compile_cubin(kernel, architecture)[0])
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
    except OSError as error:
        raise OSError(
            f"cannot keep compiled kernels in {path.parent} ({error.strerror}); "
            "set TENSORCORE_CACHE_DIR to a folder that can be written"
        ) from error
    return str(path)
