"""The cache of compiled kernels, and the text that is compiled."""

import importlib.util
from pathlib import Path

import cupy_double
import pytest

import tensorcore as tc
from tensorcore._backend.cuda.runtime.records import Kernel, source_text

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

KERNEL = Kernel("halves", {}, {"OPERATION": 0, "BFLOAT": True})


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """A copy of the module, as a new process has it."""
    monkeypatch.setenv("TENSORCORE_CACHE_DIR", str(tmp_path / "a caché"))
    spec = importlib.util.find_spec("tensorcore._backend.cuda.runtime.compiler")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_a_kernel_is_compiled_once(compiler, tmp_path, monkeypatch):
    path = Path(compiler.cubin_path(KERNEL, "sm_80"))
    assert path.read_bytes().startswith(b"\x7fELF")
    assert list((tmp_path / "a caché").iterdir()) == [path]
    monkeypatch.setattr(compiler, "compile_cubin", None)
    assert compiler.cubin_path(KERNEL, "sm_80") == str(path)


def test_whatever_decides_the_code_decides_the_file(compiler, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "compile_cubin", lambda *_: (b"", ""))
    other = Kernel("halves", {}, {"OPERATION": 1, "BFLOAT": True})
    paths = {compiler.cubin_path(k, arch) for k in (KERNEL, other) for arch in ("sm_80", "sm_90")}
    (tmp_path / "shared").mkdir()
    monkeypatch.setattr(compiler, "CSRC", tmp_path)
    for text in ("// one", "// two"):
        (tmp_path / "shared/format.h").write_text(text)
        compiler._toolchain_digest.cache_clear()
        paths.add(compiler.cubin_path(KERNEL, "sm_80"))
    assert len(paths) == 6


def test_a_failed_compilation_leaves_no_file(compiler, tmp_path):
    with pytest.raises(RuntimeError, match="cannot compile"):
        compiler.cubin_path(KERNEL, "sm_1")
    assert not list((tmp_path / "a caché").iterdir())


def test_a_cache_that_cannot_be_written(compiler, tmp_path):
    (tmp_path / "a caché").write_text("a file")
    with pytest.raises(OSError, match="set TENSORCORE_CACHE_DIR"):
        compiler.cubin_path(KERNEL, "sm_80")


def test_a_formats_name_never_reaches_the_text():
    format = tc.register_float("named_by_a_user", exponent_bits=3, mantissa_bits=5)
    assert "user" not in source_text(Kernel("map", {}, {"RESULT": format}))
    with pytest.raises(TypeError, match="cannot be specialised"):
        source_text(Kernel("map", {}, {"RESULT": "text"}))


@pytest.mark.parametrize(
    ("capability", "cause"),
    [("75", r"7\.5, and 8\.0 .* is needed"), ("990", r"NVRTC .* does not know .* 99\.0")],
)
def test_a_gpu_that_kernels_cannot_be_compiled_for(capability, cause, gpu, record, monkeypatch):
    monkeypatch.setattr(cupy_double.cupy.cuda.Device, "_capability", capability)
    with pytest.raises(RuntimeError, match=f"cannot use cuda:0: .*{cause}"):
        tc.empty(1, device=gpu)


def test_bindings_without_nvrtc(gpu, record, monkeypatch):
    def missing():
        raise RuntimeError("Failure finding libnvrtc.so")

    monkeypatch.setattr(nvrtc, "nvrtcGetSupportedArchs", missing)
    with pytest.raises(RuntimeError, match="cannot use cuda:0: NVRTC cannot be loaded; run `pip"):
        tc.empty(1, device=gpu)
