"""Chooses the device that the tests run on, and which of their cases run."""

import platform
import random
import signal
from collections import Counter
from functools import cache

import pytest

import tensorcore as tc


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "emulated", "cuda"],
        default="cpu",
        help="the default device. `emulated` is cuda, with its kernels run on the host",
    )
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run about 1 case in N")
    parser.addoption("--seed", default="0", help="chooses the cases for --one-in")


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and child processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    device = config.getoption("--device")
    one_in, seed = config.getoption("--one-in"), config.getoption("--seed")
    cases = Counter()

    def is_left_out(item):
        # Each case draws for itself, so adding a test leaves the rest of a slice as it was.
        if random.Random(f"{seed} {tc.instruction_set()} {item.nodeid}").randrange(one_in):
            return True
        if device != "cpu" and item.get_closest_marker("cpu_only"):
            return True
        large = item.get_closest_marker("large")
        if device != "emulated" or not large:
            return False
        cases[item.function] += 1
        step = large.kwargs.get("keep_one_in")
        return step is None or cases[item.function] % step != 1

    left_out = set(filter(is_left_out, items))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@cache
def emulate_cuda():
    import cupy_double
    import host_kernels

    from tensorcore._backend.cuda.runtime import compiler

    cupy_double.install(host_kernels.load_kernel)
    compiler.cubin_path = host_kernels.stand_in_path


@pytest.fixture(scope="session")
def gpu(request):
    """The cuda device: a real one under --device=cuda, and else an emulated one."""
    if request.config.getoption("--device") != "cuda":
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            pytest.skip("the host runs CUDA kernels only on x86-64 Linux")
        pytest.importorskip("cupy", reason="the `nvrtc` extra is not installed")
        emulate_cuda()
    return tc.device("cuda")


@pytest.fixture(scope="session")
def emulated(request):
    """Whether the default device is emulated, so that a test should keep its arrays small."""
    return request.config.getoption("--device") == "emulated"


@pytest.fixture(autouse=True)
def default_device(request):
    if request.config.getoption("--device") == "cpu" or request.path.parent.name == "cuda":
        yield
        return
    tc.set_default_device(request.getfixturevalue("gpu"))
    yield
    tc.set_default_device(None)
