"""The host's machine catches faults that are planted in real kernels, and launches are checked."""

import shutil

import host_kernels
import numpy
import pytest
from host_kernels import KernelFault

import tensorcore as tc
from tensorcore._backend.cuda.runtime import compiler, driver, launch
from tensorcore._backend.cuda.runtime.records import Kernel


@pytest.fixture
def plant(gpu, request, tmp_path, monkeypatch):
    """Changes one passage of a copy of the kernels."""
    if request.config.getoption("--device") == "cuda":
        pytest.skip("only the host's machine reports faults")
    shutil.copytree(compiler.KERNELS, tmp_path / "kernels")

    def change(name, old, new):
        (path,) = (tmp_path / "kernels").rglob(name)
        assert path.read_text().count(old) == 1
        path.write_text(path.read_text().replace(old, new))
        monkeypatch.setattr(compiler, "KERNELS", tmp_path / "kernels")
        forget_kernels()

    yield change
    forget_kernels()


def forget_kernels():
    driver.gpu(tc.device("cuda")).recordings.clear()
    launch._function.cache_clear()
    launch.signature_of.cache_clear()


def measure(gpu):
    rows = numpy.arange(40 * 40, dtype=numpy.float32).reshape(40, 40) % 7
    return tc.pairwise_distance(tc.asarray(rows, device=gpu), rows, "l1")


def add_halves(gpu):
    x = tc.ones(1003, "float16", device=gpu)
    return x + x


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("before", ["first_row, first, columns);\n", "      }\n    }\n"])
def test_a_missing_barrier(before, is_reversed, gpu, plant, monkeypatch):
    monkeypatch.setattr(host_kernels, "orders", iter(lambda: is_reversed, None))
    measure(gpu)
    plant("measure_pairs.cu", f"{before}    __syncthreads();", before)
    with pytest.raises(KernelFault, match=r"data race.*shared memory"):
        measure(gpu)


def test_a_barrier_that_some_threads_miss(gpu, plant):
    plant("measure_pairs.cu", "  Tally tallies", "  if (down <= 0) return;\n  Tally tallies")
    with pytest.raises(KernelFault, match="only 64 of 256 threads reach a barrier"):
        measure(gpu)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("i < size; ++i) out[i]", "i < size; ++i) out[i + 1]", "writing 2 bytes out of bounds"),
        ("first + kRun > size", "first >= size", "reading 16 bytes out of bounds"),
        ("Quad*>(a + first)", "Quad*>(a + first + 1)", "misaligned access of 16 bytes"),
        ("(out + first) =", "(out + first / 16 * 16) =", r"data race.*an array"),
        ("(out + first) =", "((u16*)a + first) =", "only read"),
    ],
)
def test_an_overrun_and_other_bad_accesses(old, new, fault, gpu, plant):
    assert add_halves(gpu).tolist() == [2] * 1003
    plant("halves.cu", old, new)
    with pytest.raises(KernelFault, match=fault):
        add_halves(gpu)


def test_arguments_are_checked_against_the_signature(gpu):
    x, kernel = tc.zeros(8, "float16", device=gpu), Kernel("halves")
    for arguments, message in [
        ((x, x, x), "takes 4 arguments, not 3"),
        ((x, x, x, 8.0), "bad size"),
        ((x, x, x, 2**63), "bad size"),
        ((x, x, 1, 8), "bad b"),
        ((x, tc.zeros(8, "float16"), x, 8), "bad a.*on cpu"),
        ((x.view("int4")[1:], x, x, 8), "bad out.*inside a byte"),
    ]:
        with pytest.raises(TypeError, match=message):
            launch.launch(kernel, gpu, 1, 256, *arguments)
    with pytest.raises(ValueError, match="blocks of 512 threads"):
        launch.launch(kernel, gpu, 1, 512, x, x, x, 8)
    with pytest.raises(ValueError, match="too many"):
        launch.launch(kernel, gpu, (1, 65536), 256, x, x, x, 8)
