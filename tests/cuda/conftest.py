"""Fixtures that forget recorded launches, and that read the CuPy double's record."""

import gc

import cupy_double
import pytest

from tensorcore._backend.cuda.runtime import driver


def forget_recordings():
    for place in driver.started_gpus().values():
        place.recordings.clear()


@pytest.fixture(autouse=True)
def fresh_recordings():
    """Tests watch which kernels are planned, and replace kernels and planners' constants."""
    forget_recordings()
    yield
    forget_recordings()


class Record:
    def clear(self):
        cupy_double.log.clear()

    def of(self, stream):
        """The kinds of work that a `tc.Stream`, CuPy's stream or a handle was given."""
        handle = stream if isinstance(stream, int) else stream.__cuda_stream__()[1]
        return [what.split()[0] for what, line in cupy_double.log if line and line.handle == handle]

    def host_waited(self):
        return any(what.startswith("synchronize") for what, _ in cupy_double.log)


@pytest.fixture
def record(gpu, monkeypatch):
    """GPUs that have seen no stream yet. Memory freed too early fails the test."""
    if driver.gpu(gpu).cupy is not cupy_double.cupy:
        pytest.skip("reads the record of the stand-in for CuPy")
    monkeypatch.setattr(driver, "_gpus", {})
    cupy_double.log.clear()
    yield Record()
    for place in driver.started_gpus().values():
        place.empty_cache()
    gc.collect(1)
    cupy_double.model.raise_late_violations()
