"""`einsum`, against NumPy's."""

import numpy as np
import pytest
from array_samples import emulating
from numpy.testing import assert_allclose, assert_array_equal

import tensorcore as tc


def random_case(rng):
    lengths = dict(zip("abcDe", rng.choice([0, 1, 2, 3], 5, p=[0.04, 0.16, 0.4, 0.4]), strict=True))
    terms, shapes, dots = [], [], rng.random() < 0.3
    for _ in range(rng.integers(1, 5)):
        own = {letter: 1 if rng.random() < 0.1 else n for letter, n in lengths.items()}
        letters = rng.choice(list(lengths), rng.integers(4)).tolist()
        shape, at = [own[letter] for letter in letters], rng.integers(len(letters) + 1)
        if dots:
            letters[at:at], shape[at:at] = ["..."], [2, rng.choice([1, 3])][rng.integers(3) :]
        terms.append("".join(letters)), shapes.append(shape)
    subscripts = ",".join(terms)
    if rng.random() < 0.7:
        used = rng.permutation(sorted(set(subscripts) & set(lengths))).tolist()
        subscripts += "->" + "".join(used[: rng.integers(4)]) + "..." * dots
    return subscripts, [rng.integers(-3, 4, shape) for shape in shapes]


@pytest.mark.parametrize("dtype", emulating(["float32", "int4", "complex64", "bool"], "float32"))
def test_random_subscripts(dtype, emulated):
    rng = np.random.default_rng(0)
    for _ in range(25 if emulated else 200):
        subscripts, arrays = random_case(rng)
        if dtype in ("complex64", "bool"):
            arrays = [x > 0 if dtype == "bool" else x + 1j * np.flip(x) for x in arrays]
        options = {"dtype": "bool"} if dtype == "bool" else {}
        result = tc.einsum(subscripts, *[tc.asarray(x, dtype) for x in arrays], **options)
        expected = np.einsum(subscripts, *arrays)
        assert result.shape == expected.shape, subscripts
        assert_array_equal(np.reshape(result.tolist(), result.shape), expected, subscripts)


def test_intermediates_stay_wide():
    x, y = tc.asarray([[256, 1]], "bfloat16"), tc.asarray([[1, 1], [1, 0]], "bfloat16")
    result = tc.einsum("ij,jk,kl->il", x, y, tc.asarray([[1] * 9, [-1] * 9], "bfloat16"))
    assert result.dtype is tc.bfloat16 and result.tolist() == [[1] * 9]
    assert tc.einsum("ij,k->k", x, tc.asarray([3], "bfloat16")).tolist() == [772]


def test_formats_are_matmuls_in_any_order():
    fp8, half, byte = (tc.ones(2, name) for name in ("float8_e5m2", "float16", "int8"))
    assert tc.einsum("i,i,i", fp8, fp8, half).dtype is tc.float16
    assert tc.einsum("i,i,i", half, byte, fp8).dtype is tc.float16
    assert tc.einsum("i,i", byte, byte).dtype is tc.int32
    assert tc.einsum("i,i", half, half, dtype="float64").dtype is tc.float64
    assert tc.einsum("i->", byte).dtype is tc.int64 and tc.einsum("i", byte).dtype is tc.int8


@pytest.mark.parametrize("subscripts", ["bij,bkj->bik", "bij,bij->", "aij,bkj->aibk", "aij,bkj->a"])
def test_quantized_operands(subscripts):
    x, w = np.random.default_rng(1).standard_normal((2, 2, 3, 32), np.float32)
    q = tc.quantize(w, "mxfp4")
    expected = np.einsum(subscripts, x, q.dequantize().numpy())
    assert_allclose(tc.einsum(subscripts, x, q).numpy(), expected, 1e-5, 1e-4)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("i,j", [(2,)], "describes 2 operands, not 1"),
        ("i1", [(2, 2)], "has letters"),
        ("i->i->i", [(2,)], "has letters"),
        ("ij", [(2,)], "do not fit an operand with 1 axes"),
        ("i...j", [(2,)], "do not fit"),
        ("i,i", [(2,), (3,)], "'i' has the lengths 2 and 3"),
        ("ii", [(1, 3)], "'i' has the lengths 1 and 3"),
        ("i->j", [(2,)], "only there"),
        ("i->ii", [(2,)], "repeated"),
        ("...i->i", [(2, 2)], "needs '...'"),
    ],
)
def test_bad_subscripts(subscripts, shapes, message):
    with pytest.raises(ValueError, match=message):
        tc.einsum(subscripts, *map(tc.ones, shapes))
