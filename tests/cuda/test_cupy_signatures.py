"""The double offers nothing that the installed CuPy lacks.

Every call into CuPy reaches the double in the other tests, so each is one that CuPy takes. Array
functions are bound to their real signatures as they are called.
"""

import inspect
from types import SimpleNamespace

import cupy_double
import numpy as np
import pytest
from cupy_double import arrays, runtime
from cupy_double.signatures import real, signature_of

import tensorcore as tc
from tensorcore._backend.cuda.delegate import arrays as delegation
from tensorcore._backend.cuda.runtime import driver, library
from tensorcore._backend.cuda.runtime.memory import address_of

cupy = pytest.importorskip("cupy")
SPECIAL = {"__call__", "__cuda_stream__", "__enter__", "__exit__"}


def members(owner, prefix):
    for name, member in vars(owner).items():
        if name.startswith("_") and name not in SPECIAL:
            continue
        if isinstance(member, SimpleNamespace | arrays.Forwarded):
            yield from members(member, f"{prefix}{name}.")
            continue
        yield prefix + name, getattr(owner, name)
        if isinstance(member, type) and member.__module__.startswith("cupy_double"):
            yield from members(member, f"{prefix}{name}.")


MEMBERS = dict(members(cupy_double.cupy, "")) | dict(members(runtime.RawKernel, "RawKernel."))
# CuPy sets these in `__init__`, and a default here stands in for that.
del MEMBERS["cuda.PinnedMemory.ptr"]


def parameters(signature):
    return [each for each in signature.parameters.values() if each.name not in ("self", "cls")]


@pytest.mark.parametrize("path", MEMBERS)
def test_a_member_of_the_double_is_cupys(path):
    ours, theirs = MEMBERS[path], real(path)
    if type(ours) is int and path.startswith("cuda.runtime."):
        assert ours == theirs
    if not callable(ours) or path.endswith(("__enter__", "__exit__")):
        return
    given, taken = parameters(inspect.signature(ours)), parameters(signature_of(path))
    by_position = [each.name for each in given if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert by_position == [each.name for each in taken][: len(by_position)]
    assert {each.name for each in given} <= {each.name for each in taken}
    needed = {p.name for p in taken if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD}
    assert needed <= {each.name for each in given if each.default is each.empty}


def test_the_attributes_that_we_read():
    import cupyx

    assert {"type", "device"} <= set(dir(cupy.cuda.runtime.PointerAttributes))
    assert {"ptr", "mem"} <= set(dir(cupy.cuda.MemoryPointer))
    assert hasattr(cupy.cuda.PinnedMemoryPointer, "ptr") and cupy.cuda.PinnedMemory(0).ptr == 0
    assert hasattr(cupy.cuda.runtime, "cudaDevAttrMultiProcessorCount")
    error = cupy.cuda.runtime.CUDARuntimeError(library.OUT_OF_MEMORY)
    assert error.status == library.OUT_OF_MEMORY and "cudaErrorMemoryAllocation" in str(error)
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)
    with cupyx.errstate(linalg="raise"):
        assert cupyx.geterr()["linalg"] == "raise"


def test_the_drivers_functions_and_status():
    from cuda.bindings import driver as bindings

    for name, ours in vars(runtime.DRIVER).items():
        (parameter,) = inspect.signature(ours).parameters
        assert getattr(bindings, name).__doc__.partition("\n")[0].endswith(f"{parameter})")
    assert bindings.CUresult.CUDA_ERROR_NOT_INITIALIZED == library.NOT_INITIALIZED
    assert "InitializationError" in str(cupy.cuda.runtime.CUDARuntimeError(library.NOT_INITIALIZED))


def test_cupy_takes_our_streams_and_views(gpu):
    stream = tc.Stream(gpu)
    assert cupy.cuda.Stream.from_external(stream).ptr == stream.__cuda_stream__()[1]
    assert cupy.cuda.Stream.from_external(driver.Handle(1)).ptr == cupy.cuda.runtime.streamLegacy
    x = tc.zeros((3, 4), device=gpu)[::-1, 1::2]
    view = delegation._cupy_view(SimpleNamespace(cupy=cupy), x)
    assert (view.shape, view.strides, view.dtype) == ((3, 2), (-16, 8), np.float32)
    assert view.data.ptr == address_of(x) and view[1:].data.mem is view.data.mem


def test_the_double_refuses_what_cupy_would(gpu, record):
    xp = cupy_double.cupy
    x = xp.asarray([1e-40, 1.0], np.float32)
    assert (x + x).tolist() == [0, 2] and x.copy().tolist()[0] > 0
    with pytest.raises(AttributeError):
        xp.linalg.svdvals(x)
    with pytest.raises(TypeError, match="stable"):
        xp.argsort(x, stable=True)
    with pytest.raises(TypeError, match="order"):
        xp.hypot(x, x, order="C")
    with pytest.raises(TypeError, match="NumPy array"):
        xp.add(x, np.ones(2))
