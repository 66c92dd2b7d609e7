"""Generators: their words, their state, and what the samplers take and refuse."""

import copy
import os
import pickle
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from oracle import assert_same, round_exact, round_to, values_of
from philox_model import long_words, philox, words

import tensorcore as tc
from tensorcore.random import default_rng

INF, NAN = float("inf"), float("nan")
SAMPLERS = {
    "uniform": (-1, 3),
    "normal": (1, 2),
    "exponential": (2,),
    "truncated_normal": (0.5, 4),
    "bernoulli": (0.3,),
    "integers": (-2, 3),
}

# Recorded with AVX2. They hold every other instruction set, and later releases, to the same bits.
CHECKSUMS = {
    "uniform": 0x505EDFDA,
    "normal": 0x95075DA3,
    "exponential": 0x76548723,
    "truncated_normal": 0x17D226DF,
    "bernoulli": 0x62FA86AD,
    "integers": 0x2C5C8EDA,
}


def draw(source, name, size, **keywords):
    return getattr(source, name)(*SAMPLERS[name], size, **keywords)


# Random123's known answers: counter, key, output.
@pytest.mark.parametrize(
    ("counter", "key", "output"),
    [
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_model_gives_the_published_vectors(counter, key, output):
    assert [int(word) for word in philox(counter, key)] == output


def test_a_generator_gives_the_first_published_vector():
    top_halves = default_rng(0).integers(0, 2**64, 64, "uint64").numpy() >> 32
    assert top_halves[::16].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize("seed", [0, 2**64 - 1, 0x299F31D0A4093822])
def test_words_are_the_models(seed):
    assert_same(default_rng(seed).integers(0, 2**64, 70_001, "uint64"), long_words(seed, 70_001))
    rng = default_rng()
    rng.__setstate__((seed, 2**32 - 32, 0, True))  # the counter carries into its second word
    assert_same(rng.integers(0, 2**16, 999, "uint16"), words(seed, 999, first=2**32 - 32) >> 16)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "int4"])
def test_uniform_is_its_word_rounded_down(dtype):
    exact = -3 + (words(5, 9999) + 0.5) / 2**32 * 8
    assert_same(default_rng(5).uniform(-3, 5, 9999, dtype=dtype), round_to(exact, dtype, "down"))


def test_float64_uniform_has_64_bits():
    exact = [round_exact(Fraction(2 * w + 1, 2**65), "f64") for w in long_words(5, 999).tolist()]
    assert default_rng(5).uniform(size=999, dtype="float64").tolist() == exact


def test_redrawn_integers_are_those_whose_word_would_bias_them():
    count = 2**24 - 100_000
    product = words(5, 99_999) * np.uint64(count)
    kept = product % 2**32 >= 2**32 % count
    same = default_rng(5).integers(0, count, 99_999).numpy() == product >> 32
    assert np.array_equal(same, kept) and not kept.all()


@pytest.mark.parametrize(("dtype", "bits"), [("float32", 32), ("float64", 64)])
def test_exponentials_and_normals_are_accurate_to_the_last_bits(dtype, bits):
    n, eps = 64 * 1000, tc.finfo(dtype).eps
    word = words(3, n) if bits == 32 else long_words(3, n)
    rest = ((2**bits - 1 - word).astype(np.longdouble) + 0.5) / 2**bits
    exact = np.where(rest < 0.5, -np.log1p(-rest), -np.log((word + np.longdouble(0.5)) / 2**bits))
    near = exact < 11
    drawn = default_rng(3).exponential(size=n, dtype=dtype).numpy()
    assert (abs(drawn / exact - 1)[near] < 3 * eps).all()

    x, y = default_rng(3).normal(size=(1000, 2, 32), dtype=dtype).numpy().transpose(1, 0, 2)
    exact, near = exact.reshape(-1, 2, 32)[:, 0], near.reshape(-1, 2, 32)[:, 0]
    assert (abs(np.hypot(x, y) / np.sqrt(2 * exact) - 1)[near] < 4 * eps).all()
    eighth = (word.reshape(-1, 2, 32)[:, 1] % 2 ** (bits - 3) + np.longdouble(0.5)) / 2 ** (
        bits - 3
    )
    slope = np.minimum(abs(x), abs(y)) / np.maximum(abs(x), abs(y))
    assert np.allclose(slope, np.tan(eighth * np.arctan(np.longdouble(1))), 6 * eps, 2.0**-bits)


def test_bernoulli_looks_past_32_bits_of_p():
    word = words(8, 20_000).astype(float)
    assert not default_rng(8).bernoulli(word / 2**32).numpy().any()
    assert default_rng(8).bernoulli((word + 1) / 2**32).numpy().all()
    assert abs(default_rng(8).bernoulli((word + 0.25) / 2**32).numpy().mean() - 0.25) < 0.015


@pytest.mark.parametrize("name", SAMPLERS)
class TestEachSampler:
    @pytest.mark.cpu_only
    def test_a_seed_fixes_each_value_at_any_thread_count_size_and_shape(self, name):
        with tc.policy(threads=1):
            expected = values_of(draw(default_rng(1), name, 200_003, dtype="float6_e2m3fn"))
        for threads, size in (3, 200_003), (2, (7, 11, 13)), (2, 1):
            with tc.policy(threads=threads):
                samples = values_of(draw(default_rng(1), name, size, dtype="float6_e2m3fn"))
            assert_same(samples.ravel(), expected[: samples.size])

    def test_a_seed_fixes_each_value_on_any_instruction_set(self, name):
        samples = [draw(default_rng(1), name, 200_001, dtype=dtype) for dtype in ("f32", "f64")]
        assert zlib.crc32(b"".join(part.tobytes() for part in samples)) == CHECKSUMS[name]

    def test_calls_and_seeds_differ(self, name):
        rng = default_rng(1)
        sources = rng, rng, default_rng(2), default_rng(), default_rng(), default_rng([1, 0])
        assert len({draw(source, name, 999).tobytes() for source in sources}) == len(sources)

    def test_lanes_are_independent_values(self, name):
        laned = draw(default_rng(1), name, (5, 2), dtype="bfloat16x3")
        assert laned.shape == (5, 2)
        assert laned.tobytes() == draw(default_rng(1), name, 30, dtype="bfloat16").tobytes()

    def test_the_policy_gives_the_format_but_not_the_rounding(self, name):
        default = {"bernoulli": tc.bool, "integers": tc.int5}.get(name, tc.float8_e5m2)
        expected = draw(default_rng(1), name, 999, dtype=default)
        fields = {"float_dtype": "e5m2", "int_dtype": "int5", "overflow": "raise"}
        for rounding in "up", "stochastic":
            with tc.policy(rounding=rounding, **fields):
                samples = draw(default_rng(1), name, 999)
            assert samples.dtype is default and samples.tobytes() == expected.tobytes()

    def test_sizes_and_options(self, name):
        rng = default_rng(1)
        assert [draw(rng, name, size).shape for size in (None, (), (0, 3))] == [(), (), (0, 3)]
        assert draw(rng, name, 2, options=("cpu", "f16")).dtype is tc.float16
        with pytest.raises(ValueError, match="twice"):
            draw(rng, name, 2, dtype="f32", options="f16")
        with pytest.raises(ValueError, match="negative"):
            draw(rng, name, -1)
        with pytest.raises(TypeError, match="complex64"):
            draw(rng, name, 2, dtype="complex64")

    def test_module_functions_use_the_current_stream(self, name):
        rng = default_rng(7)
        with tc.Stream():
            tc.random.seed(7)
            assert draw(tc.random, name, 99).tobytes() == draw(rng, name, 99).tobytes()
            with tc.Stream():
                tc.random.seed(8)
                draw(tc.random, name, 99)
            assert draw(tc.random, name, 99).tobytes() == draw(rng, name, 99).tobytes()


def test_samples_saturate():
    rng = default_rng(0)
    for dtype in "e4m3fn", "e5m2", "float16", "bfloat16", "float32", "float64":
        largest = tc.finfo(dtype).max
        samples = values_of(rng.normal(0, largest, 999, dtype=dtype))
        assert (samples.min(), samples.max()) == (-largest, largest)
    assert rng.uniform(0, 1e60, 9).tolist() == [tc.finfo("float32").max] * 9


def test_array_parameters_broadcast():
    loc, scale = np.arange(3000.0)[:, None] * 100, tc.asarray([0, 1, 4], dtype="e2m1fn")
    standard = default_rng(0).normal(size=(3000, 3), dtype="float64").numpy()
    assert_same(default_rng(0).normal(loc, scale, dtype="float64"), loc + standard * [0, 1, 4])
    rng = default_rng(0)
    assert rng.uniform([0, 10], [[20], [30]], (4, 2, 2)).shape == (4, 2, 2)
    assert rng.uniform([0.3, 1.2], [1, 2], dtype="e2m1fn").tolist() == [0.5, 1.5]
    assert rng.integers([1, -5], [2, -4], 2, "int4x2").tolist() == [[1, 1], [-5, -5]]
    assert rng.integers(tc.asarray([1, 1], dtype="uint1")).tolist() == [0, 0]
    assert rng.integers(np.array([7], "uint64"), 7, endpoint=True).tolist() == [7]
    assert rng.bernoulli(tc.asarray([0, 1], dtype="f16x2"), 1, dtype="boolx2").tolist() == [[0, 1]]
    with tc.policy(float_dtype="e2m1fn", int_dtype="int2"):
        assert rng.normal([0.1], 0, dtype="float64").tolist() == [0.1]
        assert rng.integers([99], 100, dtype="int8").tolist() == [99]


@pytest.mark.parametrize(
    ("name", "arguments", "dtype", "error", "cause"),
    [
        ("uniform", (100.1, 100.4), "bf16", ValueError, "bfloat16.*low=100.1"),
        ("uniform", (500, 600), "e4m3fn", ValueError, "float8_e4m3fn"),
        ("uniform", (-900, -448), "e4m3fn", ValueError, "float8_e4m3fn"),
        ("uniform", (-1, 0), "float8_e8m0fnu", ValueError, "e8m0"),
        ("uniform", (1, 1), None, ValueError, "low=1"),
        ("uniform", (0, INF), None, ValueError, "finite"),
        ("uniform", (NAN, 1), "e2m1fn", ValueError, "nan"),
        ("uniform", (2**53 + 1, 2**53 + 5), "int64", ValueError, "integers"),
        ("uniform", (0, 1), "bool", TypeError, "bool"),
        ("uniform", (0, np.r_[np.ones(99_999), 0]), None, ValueError, "this high"),
        ("uniform", ([0, 0], 1, 3), None, ValueError, "broadcast"),
        ("uniform", ([[0], [0]], 1, 2), None, ValueError, "broadcast"),
        ("normal", (0, -1), None, ValueError, "scale=-1"),
        ("normal", (0, -1, 0), None, ValueError, "scale=-1"),
        ("normal", (0, np.float32(-1)), None, ValueError, "scale=-1"),
        ("normal", (INF, 1), None, ValueError, "finite"),
        ("normal", (1j, 1), None, TypeError, "loc must be real"),
        ("normal", ("0", 1), None, TypeError, "str"),
        ("exponential", (NAN,), None, ValueError, "scale=nan"),
        ("truncated_normal", (1, 1), None, ValueError, "low < high"),
        ("truncated_normal", (0.1, 0.4), "e2m1fn", ValueError, "float4_e2m1fn"),
        ("truncated_normal", (NAN, 1), None, ValueError, "nan"),
        ("bernoulli", (1.1,), None, ValueError, "p=1.1"),
        ("bernoulli", ([0.5, NAN],), None, ValueError, "from 0 to 1"),
        ("bernoulli", (0.5,), "int1", ValueError, "int1"),
        ("bernoulli", (0.5,), "float8_e8m0fnu", ValueError, "e8m0"),
        ("integers", (3, 3), None, ValueError, "empty"),
        ("integers", (0,), None, ValueError, "empty"),
        ("integers", (0, 9), "int4", ValueError, "-8 to 7"),
        ("integers", (0, 258), "bf16", ValueError, "-256 to 256"),
        ("integers", (0, 2**63 + 1), None, ValueError, "int64"),
        ("integers", ([0, -9], 0), "int4", ValueError, "-8 to 7"),
        ("integers", (0, [8, 9]), "int4", ValueError, "-8 to 7"),
        ("integers", (0, [-(2**63)]), None, ValueError, "empty"),
        ("integers", ([-1], 2), "uint64", OverflowError, "-1"),
        ("integers", (0, 2.5), None, TypeError, "high must be an integer"),
        ("integers", ([0.5], 2), None, TypeError, "low must be an integer"),
        ("permutation", (-1,), None, ValueError, "-1"),
        ("permutation", (9,), "int4", OverflowError, "int4"),
        ("permutation", (2.5,), None, TypeError, "2.5"),
    ],
)
def test_bad_parameters_name_their_cause(name, arguments, dtype, error, cause):
    with pytest.raises(error, match=cause):
        getattr(default_rng(0), name)(*arguments, dtype=dtype)


def test_a_refused_scalar_leaves_the_generator_as_it_was():
    rng = default_rng(0)
    with pytest.raises(ValueError):
        rng.normal(0, -1, 100)
    assert rng.random(3).tolist() == default_rng(0).uniform(size=3).tolist()


def test_seeds():
    rng = default_rng(np.int8(5))
    assert default_rng(rng) is rng
    assert rng.standard_normal(3).tolist() == default_rng([5]).normal(size=3).tolist()
    assert len({default_rng(seed).random().item() for seed in (0, 2**64, 2**65, [0, 1])}) == 4
    for seed, error in (-1, ValueError), ([], ValueError), (0.5, TypeError), ("1", TypeError):
        with pytest.raises(error):
            default_rng(seed)


def test_permutation_of_a_count_or_an_array():
    order = default_rng(0).permutation(8).tolist()
    assert sorted(order) == list(range(8)) and default_rng(0).permutation(0).shape == (0,)
    for dtype in "uint3", "bfloat16":
        assert default_rng(0).permutation(8, dtype=dtype).tolist() == order
    rows = tc.asarray([[i, -i] for i in range(8)], dtype="int4")
    assert default_rng(0).permutation(rows).tolist() == [[i, -i] for i in order]
    assert default_rng(0).permutation(rows.T, axis=1).tolist()[0] == order


def round_at_random(rng=None):
    return tc.full(999, 1.1).astype("e4m3fn", rounding="stochastic", rng=rng).tobytes()


def test_stochastic_rounding_has_its_own_counter():
    rng = default_rng(4)
    first = round_at_random(rng)
    assert rng.normal(size=9).tolist() == default_rng(4).normal(size=9).tolist()
    with tc.Stream():
        tc.random.seed(4)
        tc.random.normal(size=9)
        assert round_at_random() == first
        assert round_at_random() == round_at_random(rng) != first


@pytest.mark.parametrize("seed", [None, 3])
def test_a_pickle_or_a_copy_goes_on_from_where_it_stood(seed):
    rng = default_rng(seed)
    rng.normal(size=99), round_at_random(rng)
    twins = [pickle.loads(pickle.dumps(rng, protocol)) for protocol in range(6)]
    twins += [copy.copy(rng), copy.deepcopy(rng), rng]
    assert len({(twin.normal(size=99).tobytes(), round_at_random(twin)) for twin in twins}) == 1


def test_an_old_pickle_loads():
    rng = pickle.loads(b"ctensorcore.random\nGenerator\n(I0\ntR(I5\nI16\nI0\nI01\ntb.")
    assert_same(rng.integers(0, 256, 64, "uint8"), words(5, 64, first=16) >> 24)


@pytest.mark.large
def test_threads_that_share_a_generator_never_share_a_value():
    rng, start = default_rng(0), threading.Barrier(8)

    def work(size):
        start.wait()
        return np.concatenate([rng.integers(0, 2**64, size, "uint64").numpy() for _ in range(30)])

    with ThreadPoolExecutor(8) as pool:
        values = np.concatenate(list(pool.map(work, [1, 3, 63, 64, 65, 1000, 3000, 9000])))
    assert len(np.unique(values)) == len(values)


def in_child(function):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, function())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        result = pipe.read()
    os.waitpid(child, 0)
    assert result
    return result


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.cpu_only
def test_unseeded_streams_and_forked_children_differ():
    unseeded, seeded = default_rng(), default_rng(0)
    with tc.Stream():
        for function in (
            lambda: tc.random.normal(size=9).tobytes(),
            lambda: unseeded.normal(size=9).tobytes(),
            lambda: copy.copy(unseeded).normal(size=9).tobytes(),
            round_at_random,
        ):
            assert len({in_child(function), in_child(function), function()}) == 3
    assert in_child(lambda: seeded.random(9).tobytes()) == seeded.random(9).tobytes()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        assert len({pool.submit(round_at_random).result() for pool in (one, other)}) == 2
