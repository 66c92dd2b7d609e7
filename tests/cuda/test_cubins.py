"""NVRTC compiles every kernel, as the public functions specialise it, with no register spills."""

import re
import runpy
from pathlib import Path

import pytest

from tensorcore._cuda import compiler, launch
from tensorcore._cuda.records import Kernel

pytest.importorskip("cuda.bindings.nvrtc")

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*.py"))
ARCHITECTURES = ["sm_80", "sm_90"]


def kernels_of(sample, device, monkeypatch):
    """What a sample's calls launch."""
    kernels, function_of = {}, launch._function
    with monkeypatch.context() as patch:
        patch.setattr(
            launch, "_function", lambda k, gpu: function_of(kernels.setdefault(k, k), gpu)
        )
        runpy.run_path(sample)["calls"](device)
    return list(kernels)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_kernels_compile_with_no_spills(sample, architecture, gpu, monkeypatch):
    # Every area also casts and copies, which the sample of the maps covers.
    kernels = [
        kernel
        for kernel in kernels_of(sample, gpu, monkeypatch)
        if sample.stem == "maps" or ("FUNCTOR", "PassThrough") not in kernel.static
    ]
    assert kernels
    for kernel in kernels:
        cubin, log = compiler.compile_cubin(kernel, architecture)
        assert cubin.startswith(b"\x7fELF")
        assert f"'{kernel.name}' for '{architecture}'" in log
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, f"{kernel}\n{log}"
        # The C library's float64 sine keeps 40 bytes there. More is an array that left registers.
        assert max(map(int, re.findall(r"(\d+) bytes stack frame", log))) <= 40, f"{kernel}\n{log}"


def test_the_samples_reach_every_kernel(gpu, monkeypatch):
    reached = {k.name for sample in SAMPLES for k in kernels_of(sample, gpu, monkeypatch)}
    assert reached == {path.stem for path in compiler.KERNELS.glob("*.cu")}


def test_a_kernel_that_does_not_compile_is_reported_with_the_log():
    with pytest.raises(RuntimeError, match=r'(?s)cannot compile .*"BFLOAT" is undefined'):
        compiler.compile_cubin(Kernel("halves"), "sm_90")
