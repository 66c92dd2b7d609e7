"""The rows that have some ids, against a dictionary."""

import numpy
import pytest

from tensorcore._index.lookup import positions_of

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("ascends", [True, False])
@pytest.mark.parametrize("count", [1, 2, 127, 1000, 20_000])
def test_positions_of(count, ascends):
    rng = numpy.random.default_rng(count)
    pool = numpy.append(rng.choice(3 * count, 2 * count, replace=False), [-(2**63), 2**63 - 1])
    listed = rng.permutation(pool)[:count]
    listed = numpy.sort(listed) if ascends else listed
    known = {id: position for position, id in enumerate(listed.tolist())}
    for wanted in (numpy.sort(pool), numpy.sort(pool)[::37], pool[:0]):
        found = positions_of(wanted, listed, None if ascends else listed.argsort())
        assert found.tolist() == [known.get(id, -1) for id in wanted.tolist()]


def test_a_damaged_order_gives_no_position_outside_the_rows():
    found = positions_of(numpy.arange(4), numpy.arange(4), numpy.array([-9, 2**40, 4, -1]))
    assert set(found.tolist()) <= {-1, 0, 1, 2, 3}
