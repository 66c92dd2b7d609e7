"""NVRTC compiles every kernel, as the public functions specialise it, with no register spills."""

import re
import runpy
from pathlib import Path

import pytest

import tensorcore as tc
from tensorcore._backend.cuda.elementwise.functors import functor_for
from tensorcore._backend.cuda.runtime import compiler, driver, launch
from tensorcore._backend.cuda.runtime.records import Kernel, expression

pytest.importorskip("cuda.bindings.nvrtc")

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*.py"))
ARCHITECTURES = ["sm_80", "sm_90"]


def kernels_of(sample, device, monkeypatch):
    """What a sample's calls launch."""
    kernels, function_of = {}, launch._function
    driver.gpu(device).recordings.clear()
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
    assert reached == {path.stem for path in compiler.KERNELS.rglob("*.cu")}


EVERY_LANE = """
#define OPERATION_FORMAT %s
#include "elementwise/functors.h"
namespace tc::cuda {
template <class Op, class T>
__noinline__ u64 if_taken(const u64* x, const Parameters& parameters) {
  constexpr int kKind = ops::kIsFloat<T> ? kF32 : ops::kIsSigned<T> ? kI32 : kU32;
  constexpr int kDomain = kKind + (sizeof(T) == 4 ? 0 : ops::kIsFloat<T> ? 1 : 2);
  if constexpr (Op::kDomains >> kDomain & 1 || (kDomain == kI32 && Op::kDomains == kBytes)) {
    return Elementwise<Op, T>()(x[0], x[1], x[2], 0, parameters);
  }
  return 0;
}
extern "C" __global__ void every_lane(u64* x, Parameters parameters) {
%s
}
}
"""


def test_every_elementwise_operation_compiles(monkeypatch):
    """g++ takes some C++ that NVRTC refuses, so running on the host does not show this."""
    table = (compiler.CSRC / "shared/op_table.h").read_text()
    names = re.findall(r'row<.+>\("(\w+)"\)', table)
    assert {"abs", "pow", "trunc"} <= set(names)
    calls = [
        functor_for(name, tc.dtype(lanes), tc.float32).type.replace("Elementwise", "if_taken")
        for name in names
        for lanes in ["int32", "uint32", "int64", "uint64", "float32", "float64"]
    ]
    body = "\n".join(f"x[3] ^= {call}(x, parameters);" for call in calls)
    text = "#include <prelude.h>" + EVERY_LANE % (expression(tc.float32), body)
    monkeypatch.setattr(compiler, "source_text", lambda _: text)
    _, log = compiler.compile_cubin(Kernel("every_lane"), "sm_80")
    assert "used before its value is set" not in log


def test_a_kernel_that_does_not_compile_is_reported_with_the_log():
    with pytest.raises(RuntimeError, match=r'(?s)cannot compile .*"BFLOAT" is undefined'):
        compiler.compile_cubin(Kernel("halves"), "sm_90")
