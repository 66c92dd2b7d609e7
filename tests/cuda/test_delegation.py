"""Cold functions through CuPy."""

import numpy as np
import pytest

import tensorcore as tc
from tensorcore._ops.delegate import delegate
from tensorcore._ops.elementwise import functions

UNARY = """abs acos acosh asin asinh atan atanh cos cosh exp expm1 isfinite isinf isnan log log10
log1p log2 negative positive reciprocal round sign sin sinh sqrt square tan tanh"""
BINARY = "add divide equal multiply not_equal pow subtract"


@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY.split()])
@pytest.mark.parametrize("format", ["complex64", "complex128"])
def test_complex_functions(gpu, name, format):
    values = np.array([0.5 + 2j, -1.25 - 0.5j, 3 + 0.25j], format)
    operands = [values] if name in UNARY.split() else [values, values[::-1]]
    function = getattr(functions, name)
    result = function(*(tc.asarray(x, device=gpu) for x in operands))
    expected = getattr(np, name)(*operands)
    assert (result.device, result.dtype.name) == (gpu, expected.dtype.name)
    np.testing.assert_allclose(result.numpy(), expected, rtol=16 * np.finfo(format).eps)


def test_subnormals_are_kept(gpu):
    tiny = 2.0**-140
    z = tc.asarray([complex(tiny, -tiny)], device=gpu)
    assert (z + z).tolist() == [complex(2 * tiny, -2 * tiny)]
    assert (z == 0).tolist() == [False]
    assert tc.linalg.det(tc.asarray([[tiny, 0], [0, 1]], device=gpu)).item() == tiny


def test_a_view_stays_a_view_and_a_misaligned_one_is_copied(gpu):
    x = tc.asarray(np.arange(17, dtype=np.uint8), device=gpu)
    delegate(lambda _, view: view[2:], x)[0] = 99
    assert x[2].item() == 99
    words = x[1:].view("int32")
    assert delegate(lambda library, view: library.add(view, 0), words).tolist() == words.tolist()


def test_results_and_writes_in_place_are_ordered(gpu):
    x = tc.asarray(np.array([3, 1, 2]), device=gpu)

    def sort(_, view):
        view.sort()
        return view * 2

    streams = [tc.Stream(gpu, allocator="direct") for _ in range(3)]
    with streams[0]:
        doubled = delegate(sort, x, in_place=True)
    with streams[1]:
        assert x.tolist() == [1, 2, 3]
    with streams[2]:
        assert doubled.tolist() == [2, 4, 6]


def test_a_failed_factorization_names_its_cause(gpu):
    zeros = tc.zeros((2, 2), device=gpu)
    for call, cause in [
        (lambda: tc.linalg.cholesky(zeros), "not positive definite"),
        (lambda: tc.linalg.solve(zeros, [1.0, 2.0]), "Singular"),
        (lambda: tc.linalg.eigvals(zeros / zeros), "finite"),
    ]:
        with pytest.raises(np.linalg.LinAlgError, match=cause):
            call()
