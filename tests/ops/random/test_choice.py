"""`choice` draws with the probabilities that it is given."""

import numpy as np
import pytest

import tensorcore as tc


def assert_frequencies(samples, probabilities):
    expected = np.array(probabilities) * len(samples)
    counts = np.bincount(samples, minlength=len(expected))
    assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all()


def test_with_replacement():
    rng = tc.random.default_rng(0)
    assert_frequencies(rng.choice(3, 3000).numpy(), [1 / 3] * 3)
    weights = tc.asarray([0, 1, 0, 3, 4, 0], "float4_e2m1fn")
    assert_frequencies(rng.choice(6, 8000, p=weights).numpy(), [0, 1 / 8, 0, 3 / 8, 1 / 2, 0])
    assert_frequencies(rng.choice(2, 1000, p=[1e308, 1e308]).numpy(), [0.5, 0.5])


@pytest.mark.large
def test_without_replacement():
    rng = tc.random.default_rng(1)
    assert sorted(rng.choice(9, (3, 3), replace=False).numpy().ravel()) == list(range(9))
    pairs = np.array([rng.choice(4, 2, False, [0.6, 0, 0.3, 0.1]).tolist() for _ in range(600)])
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert_frequencies(pairs[:, 0], [0.6, 0, 0.3, 0.1])
    assert_frequencies(pairs[pairs[:, 0] == 0, 1], [0, 0, 0.75, 0.25])


def test_shapes_and_formats():
    x = tc.asarray([[1, 2, 3], [4, 5, 6]], "int4")
    chosen = tc.random.choice(x, (2, 1), p=[0, 1, 0], axis=1)
    assert chosen.dtype is tc.int4 and chosen.tolist() == [[[2], [2]], [[5], [5]]]
    assert tc.random.choice(5).shape == () and tc.random.choice(0, 0).shape == (0,)
    assert tc.random.choice(5, 2, dtype="uint3").dtype is tc.uint3
    first, second = (tc.random.default_rng(7).choice(99, 9).tolist() for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "cannot choose 1 of 0"),
        ((2, 3, False), "without replacement"),
        ((2, 1, True, [1]), "a weight for each of 2"),
        ((2, 1, True, [-1, 2]), "not negative"),
        ((2, 1, True, [np.nan, 1]), "finite"),
        ((2, 1, True, [0, 0]), "0 of the weights"),
        ((2, 2, False, [0, 1]), "1 of the weights"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        tc.random.choice(*arguments)
