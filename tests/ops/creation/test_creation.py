import pickle
import tracemalloc
from fractions import Fraction

import numpy
import pytest
from oracle import BUILT_IN

import tensorcore as tc

CPU = tc.device("cpu")
FORMATS = [d for d in BUILT_IN if d.name != "int1"]  # int1 holds -1 and 0


def same(a, b):
    return a.dtype is b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("scalar", FORMATS, ids=str)
def test_every_function_agrees_with_asarray(scalar, lanes):
    dtype = scalar.with_lanes(lanes)

    def expected(values, overflow="native"):
        values = numpy.asarray(values, dtype=numpy.int64)
        spread = numpy.repeat(values[..., None], lanes, -1) if lanes > 1 else values
        with tc.policy(overflow=overflow):
            return tc.asarray(spread.tolist(), dtype=dtype)

    model = tc.empty((3, 5), dtype=dtype)
    assert (model.shape, model.dtype) == ((3, 5), dtype)
    for zeros in tc.zeros((3, 5), dtype=dtype), tc.zeros_like(model):
        assert same(zeros, expected(numpy.zeros((3, 5)), "saturate"))
    assert same(tc.full_like(model, 0), expected(numpy.zeros((3, 5))))
    for ones in tc.ones((3, 5), dtype=dtype), tc.ones_like(model), tc.full((3, 5), 1, dtype=dtype):
        assert same(ones, expected(numpy.ones((3, 5))))
    assert same(tc.eye(3, 5, k=1, dtype=dtype), expected(numpy.eye(3, 5, k=1), "saturate"))
    assert same(tc.arange(2, dtype=dtype), expected([0, 1]))
    assert same(tc.linspace(1, 0, 2, dtype=dtype), expected([1, 0]))


def test_zeros_in_a_format_without_zero_are_its_nearest_value():
    assert tc.zeros(2, dtype="float8_e8m0fnu").tolist() == [2.0**-127] * 2


def test_defaults_follow_the_policy():
    with tc.policy(float_dtype="bf16", int_dtype="int4"):
        floats = [tc.zeros(2), tc.ones(2), tc.empty(2), tc.full(2, 1.0), tc.eye(2), tc.arange(2.0)]
        assert {t.dtype for t in [*floats, tc.linspace(0, 1, 2)]} == {tc.bfloat16}
        assert {t.dtype for t in [tc.full(2, 1), tc.arange(2), tc.asarray([1])]} == {tc.int4}
        assert tc.full(2, True).dtype is tc.bool
        assert tc.full(2, 1j).dtype is tc.linspace(0, 1j, 2).dtype is tc.complex64
        assert tc.full(2, numpy.float16(1)).dtype is tc.float16
        assert tc.ones_like(numpy.zeros(2)).dtype is tc.float64


def test_full_broadcasts_and_checks_its_value():
    assert tc.full((2, 2), [1, 2]).tolist() == [[1, 2], [1, 2]]
    assert tc.full(1, [1, 2], dtype="int4x2").tolist() == [[1, 2]]
    assert tc.full((), 2**64 - 1, dtype="uint64").item() == 2**64 - 1
    assert tc.full(1, 1 + 2**-8 + 2**-40, dtype="bf16").item() == 1.0078125
    with pytest.raises(OverflowError, match="int4"):
        tc.full(2, 8, dtype="int4")
    with pytest.raises(OverflowError, match="int1"):
        tc.ones(2, dtype="int1")


def test_full_rounds_each_element_alone_when_stochastic():
    with tc.policy(rounding="stochastic", float_dtype="bf16"):
        assert set(tc.full(1000, 1 + 2**-8).tolist()) == {1, 1 + 2**-7}


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (3, 7), (7, 3), (4, 0)])
def test_eye_on_every_diagonal(shape):
    for k in [*range(-8, 9), 10**30]:
        expected = numpy.eye(*shape, k=min(k, 99))
        assert numpy.array_equal(tc.eye(*shape, k=k, dtype="int3").numpy(), expected)


def test_arange_rounds_each_value_once():
    expected = [4096, 4096, 4100, 4100, 4100, 4104, 4104, 4104]
    assert tc.arange(4097, 4105, dtype="float16").tolist() == expected
    # Through float64 this would become a tie, and go down.
    start = 2**60 + 2**36 + 1
    assert tc.arange(start, start + 1, dtype="float32").item() == 2**60 + 2**37
    with tc.policy(rounding="down"):
        assert tc.arange(4099, 4101, dtype="float16").tolist() == [4096, 4100]
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match="index 47"):
        tc.arange(0, 500, 10, dtype="e4m3fn")


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        ((100_003,), "int32"),
        ((7, -9, -3), "int4"),
        ((5, 5), "int8"),
        ((300, 0), "int8"),
        ((2**63 - 3, 2**63), "int64"),
        ((-(2**63), 2**63, 2**62), "int64"),
        ((2**64 - 1, 0, -(2**62)), "uint64"),
        ((0, 3, 10**30), "int8"),
        ((0, 2**80, 2**78), "float64"),
        ((3,), "complex64"),
    ],
)
def test_arange_of_integers_is_range(arguments, dtype):
    assert tc.arange(*arguments, dtype=dtype).tolist() == list(range(*arguments))


def test_arange_of_floats():
    assert numpy.array_equal(tc.arange(0, 5000, 0.1, dtype="f64"), numpy.arange(0, 5000, 0.1))
    assert tc.arange(1, 0, -0.25).tolist() == [1, 0.75, 0.5, 0.25]
    assert tc.arange(-1.5, 2, dtype="int4").tolist() == [-1, 0, 0, 1]
    assert tc.arange(0, 1e-300, 1e300).tolist() == [0]
    assert tc.arange(-1.5e308, 1.5e308, 1e308, dtype="f64").shape == (3,)
    assert tc.arange(numpy.int8(1), tc.asarray(3)).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: tc.arange(9, dtype="int4"), OverflowError, "reaches 8"),
        (lambda: tc.arange(-1, 2, dtype="uint8"), OverflowError, "reaches -1"),
        (lambda: tc.arange(3, dtype="bool"), OverflowError, "reaches 2"),
        (lambda: tc.arange(0, 1, 0), ValueError, "zero"),
        (lambda: tc.arange(float("inf")), ValueError, "finite"),
        (lambda: tc.arange(float("nan")), ValueError, "finite"),
        (lambda: tc.arange(1e30), ValueError, "too large"),
        (lambda: tc.arange("3"), TypeError, "number"),
        (lambda: tc.arange(1j), TypeError, "real"),
        (lambda: tc.linspace(0, 1, -1), ValueError, "-1"),
        (lambda: tc.linspace(0, 1, 2.0), TypeError, "integer"),
        (lambda: tc.linspace(0, float("inf"), 2), ValueError, "finite"),
        (lambda: tc.linspace(0, 1j, 2, dtype="f32"), TypeError, "complex"),
        (lambda: tc.eye(-1), ValueError, "negative"),
        (lambda: tc.ones(2, device="cuda:99"), RuntimeError, "cuda:99"),
        (lambda: tc.ones(2, options=3), TypeError, "options"),
    ],
)
def test_bad_input_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize(("start", "stop", "num"), [(-1, 1, 99), (0.1, 0.7, 3001), (9, -2, 12)])
def test_linspace_is_the_exact_value_rounded(start, stop, num, endpoint):
    step = (Fraction(stop) - Fraction(start)) / (num - endpoint)
    exact = numpy.array([float(Fraction(start) + i * step) for i in range(num)])
    for name in "float32", "float16":
        values = tc.linspace(start, stop, num, endpoint=endpoint, dtype=name)
        assert numpy.array_equal(values, exact.astype(name))


def test_linspace_edges():
    assert tc.linspace(3, 9, 0).shape == (0,)
    assert tc.linspace(3, 9, 1).tolist() == [3]
    assert tc.linspace(1e20, 0.1, 3, dtype="f64").tolist()[-1] == 0.1
    assert tc.linspace(-1e308, 1e308, 3, dtype="f64").tolist() == [-1e308, 0, 1e308]
    assert tc.linspace(1e-300, 1e300, 2, dtype="f64").tolist() == [1e-300, 1e300]
    assert tc.linspace(-1, 1, 5, dtype="int4").tolist() == [-1, -1, 0, 0, 1]
    assert tc.linspace(1j, 2, 3).tolist() == [1j, 1 + 0.5j, 2]


@pytest.mark.cpu_only
def test_ranges_need_no_memory_beyond_their_result():
    tracemalloc.start()
    before = tc.memory_stats()
    made = tc.arange(0, 6, 6 / 2**24, dtype="e2m1fn"), tc.linspace(0, 6, 2**24, dtype="e2m1fn")
    python_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    needed = before["allocated_bytes"] + sum(t.nbytes for t in made)
    assert tc.memory_stats()["peak_bytes"] <= max(before["peak_bytes"], needed)
    assert python_peak < 1 << 20


def test_options_in_every_spelling():
    options = tc.CreationOptions().with_dtype("int4").with_device("cpu")
    assert options == tc.CreationOptions(device=CPU, dtype=tc.int4)
    makers = [
        lambda **keywords: tc.asarray([1], **keywords),
        lambda **keywords: tc.full(2, 1, **keywords),
        lambda **keywords: tc.full_like([1.0], 1, **keywords),
        lambda **keywords: tc.linspace(0, 1, 2, **keywords),
        *(lambda f=f, **k: f(2, **k) for f in (tc.zeros, tc.ones, tc.empty, tc.eye, tc.arange)),
        *(lambda f=f, **k: f([1.0], **k) for f in (tc.zeros_like, tc.ones_like, tc.empty_like)),
    ]
    for make in makers:
        for spelling in options, (CPU, tc.int4), ("cpu", "int4"), tc.int4, "int4":
            assert make(options=spelling).dtype is tc.int4
        assert make(options=CPU, dtype="int4").dtype is tc.int4
        assert make(options=options, dtype="int4", device="cpu").dtype is tc.int4
        with pytest.raises(ValueError, match="dtype is given twice"):
            make(options=options, dtype="int8")
        with pytest.raises(ValueError, match="device is given twice"):
            make(options="cuda", device="cpu")


def test_options_read_the_policy_when_the_tensor_is_made():
    plain, floats, ints = tc.CreationOptions(), tc.CreationOptions.float(), tc.CreationOptions.int()
    with tc.policy(float_dtype="f16", int_dtype="int5"):
        assert tc.zeros(1, options=plain).dtype is tc.float16
        assert tc.arange(2, options=floats).dtype is tc.float16
        assert tc.zeros(1, options=ints).dtype is ints.dtype_or("f32") is tc.int5
    with tc.device("cuda:1").with_dtype("bf16"):
        assert floats.with_device("cuda:1").dtype_or("f64") is tc.bfloat16
    assert plain.dtype_or("f64") is tc.float64
    assert tc.ones(1, options=tc.CreationOptions.bool()).tolist() == [True]
    assert tc.ones(1, options=floats, dtype="bf16").dtype is tc.bfloat16
    with pytest.raises(ValueError, match="'float'"):
        tc.ones(1, options=floats, dtype="int8")


def test_options_are_immutable_and_pickle_by_public_names():
    for options in tc.CreationOptions("cuda:1", "int4x8"), tc.CreationOptions.int():
        pickled = pickle.dumps(options)
        assert pickle.loads(pickled) == options
        assert hash(pickle.loads(pickled)) == hash(options)
        assert b"_core" not in pickled
        with pytest.raises(AttributeError):
            options.dtype = tc.float32
