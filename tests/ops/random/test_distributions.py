"""Each sampler's frequencies against exact probabilities. Every test is seeded."""

import itertools
from collections import Counter

import numpy as np
import pytest
from oracle import FLOATS, INTEGERS, decode, round_to, values_of
from scipy import special

import tensorcore as tc

N = 200_000
INF = float("inf")
NARROW = [
    *(d for d in FLOATS if d.bits <= 16),
    tc.register_float("sampled_e3m3", exponent_bits=3, mantissa_bits=3, specials="finite"),
    tc.register_float("sampled_wide", exponent_bits=8, mantissa_bits=3, bias=140),
    tc.int3,
    tc.uint4,
]


@pytest.fixture
def rng():
    return tc.random.default_rng(2024)


def finite_values(dtype):
    values = decode(np.arange(1 << dtype.bits), dtype).astype(float)
    return np.unique(values[np.isfinite(values)])


def assert_fits(counts, probabilities):
    """Pearson's test. Neighbours are pooled until each cell expects about 20."""
    expected = np.asarray(probabilities) * counts.sum()
    assert expected.sum() == pytest.approx(counts.sum())
    assert counts[expected == 0].sum() == 0
    cells = np.minimum(np.cumsum(expected) - expected / 2, counts.sum() - 20) // 20
    cells = np.unique(cells, return_inverse=True)[1]
    seen, expected = np.bincount(cells, counts), np.bincount(cells, expected)
    seen, expected = seen[expected > 0], expected[expected > 0]
    if len(seen) > 1:
        assert special.chdtrc(len(seen) - 1, ((seen - expected) ** 2 / expected).sum()) > 1e-5


def counts_of(samples, values):
    samples = values_of(samples).ravel()
    assert np.isin(samples, values).all()
    return np.bincount(np.searchsorted(values, samples), minlength=len(values))


def assert_nearest(samples, values, cdf):
    """Each value takes the mass that is nearest to it, and the two ends take the tails."""
    edges = np.concatenate([[0], cdf((values[1:] + values[:-1]) / 2), [1]])
    assert_fits(counts_of(samples, values), np.diff(edges))


def assert_uniform(fractions):
    assert fractions.min() >= 0 and fractions.max() <= 1
    assert_fits(np.histogram(fractions, 500, (0, 1))[0], np.full(500, 1 / 500))


def truncated_cdf(low, high):
    if low + high < 0:
        return lambda x: 1 - truncated_cdf(-high, -low)(-x)

    def beyond(x):
        return np.expm1(special.log_ndtr(-x) - special.log_ndtr(-low))

    return lambda x: beyond(x) / beyond(high)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.large
class TestEachCode:
    @pytest.mark.parametrize(("low", "high"), [(0, 1), (-1.3, 2.9), (0.7, 1000)])
    def test_uniform(self, rng, dtype, low, high):
        values = finite_values(dtype)
        values = values[(values >= low) & (values < high)]
        shares = np.diff(values, append=high) / (high - values[0])
        assert_fits(counts_of(rng.uniform(low, high, N, dtype=dtype), values), shares)

    @pytest.mark.parametrize(("loc", "scale"), [(0, 1), (3, 200)])
    def test_normal(self, rng, dtype, loc, scale):
        samples = rng.normal(loc, scale, N, dtype=dtype)
        assert_nearest(samples, finite_values(dtype), lambda x: special.ndtr((x - loc) / scale))

    def test_exponential(self, rng, dtype):
        samples, values = rng.exponential(1.5, N, dtype=dtype), finite_values(dtype)
        assert_nearest(samples, values[values >= 0], lambda x: -np.expm1(-x / 1.5))

    @pytest.mark.parametrize(("low", "high"), [(-2, 2), (0.3, 2.7)])
    def test_truncated_normal(self, rng, dtype, low, high):
        samples, values = rng.truncated_normal(low, high, N, dtype=dtype), finite_values(dtype)
        assert_nearest(
            samples, values[(values >= low) & (values <= high)], truncated_cdf(low, high)
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.large
class TestWideFormats:
    def test_uniform(self, rng, dtype):
        assert_uniform((rng.uniform(-3, 5, N, dtype=dtype).numpy() + 3) / 8)

    def test_uniform_over_a_few_values(self, rng, dtype):
        eps = tc.finfo(dtype).eps
        for low in 1, -1.5:
            samples = rng.uniform(low, low + 3 * eps, N, dtype=dtype)
            assert_fits(counts_of(samples, low + eps * np.arange(3)), [1 / 3] * 3)
        tiny = tc.finfo(dtype).smallest_subnormal
        assert set(rng.uniform(-2 * tiny, 0, 999, dtype=dtype).tolist()) == {-2 * tiny, -tiny}

    def test_normal(self, rng, dtype):
        samples = rng.normal(1, 2, N, dtype=dtype).numpy()
        assert_uniform(special.ndtr((samples - 1.0) / 2))
        # Box and Muller's pairs sit 32 apart.
        for lag, power in itertools.product((1, 32, 64, 1024), (1, 2)):
            assert abs(np.corrcoef(samples[lag:] ** power, samples[:-lag] ** power)[0, 1]) < 0.011

    def test_exponential(self, rng, dtype):
        assert_uniform(np.exp(-rng.exponential(2, N, dtype=dtype).numpy() / 2))

    def test_tails(self, rng, dtype):
        """Past 11.1 an exponential, and past 4.7 a normal, is made of two draws."""
        far = np.concatenate(
            [(x := rng.exponential(1, 1 << 21, dtype=dtype).numpy())[x > 9] for _ in range(8)]
        )
        assert abs(len(far) - 2070) < 200
        assert_uniform(np.exp(9 - far))
        far = np.concatenate(
            [(x := rng.normal(0, 1, 1 << 21, dtype=dtype).numpy())[abs(x) > 4] for _ in range(8)]
        )
        assert abs(len(far) - 1063) < 140
        assert_uniform(special.ndtr(-abs(far)) / special.ndtr(-4))

    @pytest.mark.parametrize(
        ("low", "high"),
        [
            (-INF, INF),
            (-1, 1),
            (-2, 0.4),
            (-0.1, 3),
            (0, INF),
            (0, 1.1),
            (1, 1.5),
            (8, INF),
            (-41, -40),
            (100, 100.009),
        ],
    )
    def test_truncated_normal(self, rng, dtype, low, high):
        count = N if low < 100 or dtype == "float64" else 2000  # few float32 values lie there
        for bound in low, np.full(count, low):
            samples = rng.truncated_normal(bound, high, count, dtype=dtype).numpy().astype(float)
            assert low <= samples.min() and samples.max() <= high
            assert_uniform(truncated_cdf(low, high)(samples))


@pytest.mark.large
def test_truncated_normal_at_extremes(rng):
    samples = rng.truncated_normal(1e5, INF, N, dtype="float64").numpy()
    assert_uniform(np.exp(-(samples - 1e5) * 1e5))
    assert_uniform(rng.truncated_normal(0, 1e-200, N, dtype="float64").numpy() * 1e200)
    assert set(rng.truncated_normal(-INF, -1e300, 99, dtype="float64").tolist()) == {-1e300}


def test_bfloat16_uniform_between_100_and_101(rng):
    samples = rng.uniform(100, 101, N, dtype="bfloat16")
    assert_fits(counts_of(samples, np.array([100, 100.5])), [0.5, 0.5])


def test_bfloat16_normals_keep_their_tails(rng):
    samples = values_of(rng.normal(size=400_000, dtype="bfloat16"))
    assert abs((abs(samples) > 3.5).sum() - 186) < 4 * 14
    assert abs(samples.mean()) < 0.005


@pytest.mark.parametrize("p", [0, 1e-4, 0.3, 0.9999, 1])
@pytest.mark.large
def test_bernoulli(rng, p):
    for dtype in None, "uint1", "bfloat16", "float4_e2m1fn":
        assert_fits(counts_of(rng.bernoulli(p, 10**6, dtype=dtype), np.arange(2)), [1 - p, p])


@pytest.mark.parametrize("dtype", [tc.bool, *INTEGERS], ids=str)
def test_integers_cover_the_whole_format(rng, dtype):
    low, high = (0, 1) if dtype is tc.bool else tc.iinfo(dtype)[2:]
    cells = min(high - low + 1, 256)
    for samples in (
        rng.integers(low, high + 1, 50_000, dtype),
        rng.integers(np.array([low], "u8" if low == 0 else "i8"), high, 50_000, dtype, True),
    ):
        offsets = values_of(samples).astype(np.uint64) - np.uint64(low % 2**64)
        for part in offsets % cells, offsets // ((high - low + 1) // cells):
            assert_fits(np.bincount(part.astype(int), minlength=cells), np.full(cells, 1 / cells))


def test_integers_are_unbiased_where_scaling_a_word_is_not(rng):
    # Without the redraw, every third value would take half of the samples.
    samples = rng.integers(0, 3 << 62, N, "uint64").numpy()
    assert_fits(np.bincount((samples % 3).astype(int)), [1 / 3] * 3)


@pytest.mark.large
def test_every_permutation_is_as_likely(rng):
    seen = Counter(map(tuple, rng.permutation(4, dtype="int8x12000").numpy().T))
    assert set(seen) == set(itertools.permutations(range(4)))
    assert_fits(np.array(list(seen.values())), [1 / 24] * 24)


def test_a_long_permutation_mixes_its_ends(rng):
    order = rng.permutation(N).numpy()
    assert np.array_equal(np.sort(order), np.arange(N))
    moves = np.bincount(order * 20 // N * 20 + np.arange(N) * 20 // N)
    assert_fits(moves, np.full(400, 1 / 400))


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.large
def test_stochastic_rounding_is_unbiased(rng, dtype, source):
    values = finite_values(dtype)
    values = values[(abs(values) > 1e-30) | (values == 0)]
    below = np.unique(np.linspace(0, len(values) - 2, 9).astype(int))
    for share in 0.003, 0.37, 0.9:
        x = (values[below] + np.diff(values)[below] * share).astype(source)
        down, up = (round_to(x, dtype, mode) for mode in ("down", "up"))
        spread = tc.asarray(np.broadcast_to(x, (20_000, len(x))))
        rounded = values_of(spread.astype(dtype, rounding="stochastic", rng=rng))
        assert ((rounded == down) | (rounded == up)).all()
        p = (x - down) / (up - down)
        assert (abs((rounded == up).mean(0) - p) <= 4.5 * np.sqrt(p * (1 - p) / 20_000)).all()


@pytest.mark.large
def test_stochastic_rounding_sees_a_sixteenth_bit(rng):
    x = tc.asarray(np.broadcast_to(np.float32(1 + 2**-3 * 2**-16), 1 << 23))
    rounded = x.astype("e4m3fn", rounding="stochastic", rng=rng).astype("float32").numpy()
    assert abs((rounded > 1).sum() - 128) < 45
