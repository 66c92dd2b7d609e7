"""The namespace beside array-api-strict, the standard's reference implementation."""

import inspect
import math

import array_api_strict as strict
import numpy
import pytest
from array_samples import emulating, random_shape

import tensorcore as tc

NOT_IN_THE_STANDARD = {"Device", "ArrayAPIStrictFlags", "ModuleType", "__version__"}
DTYPES = ["int8", "uint16", "int64", "float32", "float64"]


def standard_functions(module):
    names = set(module.__all__) - NOT_IN_THE_STANDARD
    return sorted(name for name in names if "array_api_strict" not in name)


@pytest.mark.parametrize("path", ["", "fft", "linalg"])
def test_every_name_and_keyword_is_there(path):
    ours, reference = (getattr(tc, path), getattr(strict, path)) if path else (tc, strict)
    for name in standard_functions(reference):
        function, model = getattr(ours, name), getattr(reference, name)
        if inspect.isfunction(model) and inspect.isfunction(function):
            wanted = inspect.signature(model).parameters.values()
            keywords = {
                p.name for p in wanted if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
            }
            assert keywords <= set(inspect.signature(function).parameters), name


def calls(rng, shape):
    axis, flag = int(rng.integers(len(shape))), bool(rng.integers(2))
    n = int(rng.integers(4))
    yield lambda xp, x: xp.sort(x, axis=axis, descending=flag)
    yield lambda xp, x: xp.argsort(x, axis=axis, descending=flag)
    yield lambda xp, x: xp.take_along_axis(x, xp.argsort(x, axis=axis), axis=axis)
    yield lambda xp, x: xp.diff(x, axis=axis, n=n)
    yield lambda xp, x: xp.diff(x, axis=axis, prepend=x, append=xp.flip(x))
    yield lambda xp, x: xp.nonzero(x)
    yield lambda xp, x: xp.unique_all(x)
    yield lambda xp, x: xp.unique_counts(x)
    yield lambda xp, x: xp.searchsorted(xp.sort(xp.reshape(x, (-1,))), x, side="right")
    yield lambda xp, x: xp.isin(xp.astype(x, xp.int8), 2)
    yield lambda xp, x: xp.concat(
        [x, xp.astype(x, xp.float32 if x.dtype == xp.float64 else x.dtype)]
    )
    yield lambda xp, x: xp.unstack(xp.stack([x, xp.roll(x, n)], axis=axis))
    yield lambda xp, x: x[xp.astype(x, xp.bool)]


@pytest.mark.parametrize("dtype", emulating(DTYPES, "float32"))
def test_results_match_the_reference(dtype):
    rng = numpy.random.default_rng(0)
    for _ in range(20):
        values = rng.integers(5, size=random_shape(rng, rng.integers(1, 4))).astype(dtype).T
        for call in calls(rng, values.shape):
            results = call(tc, tc.asarray(values)), call(strict, strict.asarray(values))
            assert getattr(results[0], "_fields", None) == getattr(results[1], "_fields", None)
            parts = (result if isinstance(result, tuple) else (result,) for result in results)
            for ours, expected in zip(*parts, strict=True):
                numpy.testing.assert_array_equal(
                    ours.numpy(), numpy.from_dlpack(expected), strict=True
                )


def test_diff_of_other_formats():
    assert tc.diff(tc.asarray([-8, 7, 5], dtype="int4"), prepend=0).tolist() == [-8, -1, -2]
    assert tc.diff(tc.asarray([True, True, False])).tolist() == [False, True]
    assert tc.diff(tc.asarray([[1, 2], [4, 8]], dtype="bfloat16x2")).tolist() == [[3, 6]]
    assert tc.diff(tc.asarray([1, 3], dtype="int4"), prepend=[0.5]).tolist() == [0.5, 2]
    assert tc.diff(tc.zeros(3), n=10**12).shape == (0,)


def test_astype():
    tensor = tc.asarray([1.3, 1000.0])
    assert tc.astype(tensor, tc.float32, copy=False, device=tensor.device) is tensor
    assert tc.astype(tensor, tc.float32) is not tensor
    assert tc.astype(tensor, "e4m3fn", rounding="up", overflow="saturate").tolist() == [1.375, 448]


def test_constants():
    assert (tc.e, tc.pi, tc.inf, tc.newaxis) == (math.e, math.pi, math.inf, None)
    assert math.isnan(tc.nan)
    assert tc.__array_api_version__ == "2025.12"


def test_inspection():
    info, reference = tc.__array_namespace_info__(), strict.__array_namespace_info__()
    assert info.capabilities().keys() == reference.capabilities().keys()
    assert tc.zeros((1,) * info.capabilities()["max dimensions"]).ndim == 32
    assert info.devices()[0] is tc.device("cpu") and info.default_device() in info.devices()
    for kind in (None, "bool", "numeric", ("signed integer", "complex floating")):
        assert info.dtypes(kind=kind) == {
            name: tc.dtype(name) for name in reference.dtypes(kind=kind)
        }
    for scope in (tc.policy(), tc.policy(float_dtype="f64", int_dtype="int4")):
        with scope:
            assert info.default_dtypes() == {
                "real floating": tc.asarray(1.0).dtype,
                "complex floating": tc.asarray(1j).dtype,
                "integral": tc.asarray(1).dtype,
                "indexing": tc.argsort(tc.zeros(1)).dtype,
            }
