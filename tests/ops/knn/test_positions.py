"""The rows that a mask selects, against NumPy."""

import numpy
import pytest

from tensorcore._ops.knn.positions import true_positions

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("count", [0, 7, 8, 4096, 9003])
def test_true_positions(count, share):
    rng = numpy.random.default_rng(count)
    codes = rng.integers(1, 256, count + 1, numpy.uint8) * (rng.random(count + 1) < share)
    for flags in (codes.view(bool)[1:], codes.view(bool)[::-2]):
        expected = numpy.flatnonzero(flags.view(numpy.uint8))
        assert true_positions(flags, len(expected)).tolist() == expected.tolist()
