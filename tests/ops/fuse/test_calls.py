"""What a fused function takes and returns, what it refuses, and that no trace goes stale."""

import pickle
import subprocess
import sys
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tensorcore as tc
from tensorcore._ops.fuse import passes


def normal(shape, format="float32", seed=0):
    return tc.asarray(np.random.default_rng(seed).normal(size=shape)).astype(format)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@tc.fuse
def scaled_sum(x, y, scale=2.0):
    """Scales and adds."""
    return x * scale + y


@tc.fuse
def swapped(x, y):
    return y, x + 1


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(passes, "chunk_values", lambda device: 4096)


def test_intermediates_are_rounded_only_by_astype():
    x = tc.asarray([256.0], dtype="bfloat16")
    assert tc.fuse(lambda x: (x + 1) - x)(x).item() == 1
    assert tc.fuse(lambda x: (x + 1).astype(x.dtype) - x)(x).item() == 0 == ((x + 1) - x).item()


@pytest.mark.parametrize("rounding", ["nearest_away", "toward_zero", "up", "down", "stochastic"])
def test_astype_rounds_in_any_mode(rounding):
    def function(x, row, rng):
        def narrow(value, format):
            return tc.astype(value, format, rounding=rounding, overflow="saturate", rng=rng)

        peak = narrow(tc.max(x, axis=-1, keepdims=True), "e4m3fn").astype("float32")
        return narrow(x * 3, "e2m1fn") + narrow(row * 3, "int4") + peak

    x, row = normal((9, 300)), normal(300, seed=1)
    expected = function(x, row, tc.random.default_rng(5))
    assert_same(tc.fuse(function)(x, row, tc.random.default_rng(5)), expected)


def test_a_result_follows_the_policy_where_it_was_computed():
    @tc.fuse
    def nudge(x):
        with tc.policy(rounding="up"):
            up = x + 0.001
        return up, x + 0.001

    x = tc.ones(4000, dtype="bfloat16")
    assert [set(each.tolist()) for each in nudge(x)] == [{1 + 2**-7}, {1}]
    with tc.policy(rounding="stochastic"):
        first, second = nudge(x)[1], nudge(x)[1]
    assert abs(np.mean(first.tolist()) - 1.001) < 3e-4 and first.tolist() != second.tolist()


def test_overflow_can_raise_and_then_nothing_is_written(small_chunks):
    x = tc.ones((5, 2000))
    x[3, 17] = 300
    wide, narrow = tc.zeros(x.shape), tc.zeros(x.shape, dtype="e4m3fn")
    both = tc.fuse(lambda x: (x + 1, (x * 2).astype("e4m3fn", overflow="raise")))
    with pytest.raises(OverflowError, match=r"600.0 at index \(3, 17\) does not fit float8_e4m3fn"):
        both(x, out=(wide, narrow))
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match=r"\(3, 17\)"):
        scaled_sum(x, x, out=narrow)
    assert not tc.any(wide) and not tc.any(narrow)
    assert tc.max(both(x / 2)[1]).item() == 288


@pytest.mark.large
def test_nothing_is_answered_from_a_stale_trace():
    state = {"scale": 2.0, "shift": tc.ones(3), "power": 2}
    function = tc.fuse(lambda x: (x * state["scale"] + state["shift"]) ** state["power"])
    x = tc.asarray([1.0, 2, 3])
    assert function(x).tolist() == [9, 25, 49]
    for change, expected in [
        ({"scale": 3.0}, [16, 49, 100]),
        ({"shift": tc.zeros(3)}, [9, 36, 81]),
        ({"power": 1}, [3, 6, 9]),
        ({"shift": tc.asarray([[0], [1]])}, [[3, 6, 9], [4, 7, 10]]),
        ({"shift": 0.25}, [3.25, 6.25, 9.25]),
    ]:
        state.update(change)
        assert function(x).tolist() == expected
    x[0] = 5
    assert function(x[:1]).tolist() == [15.25]
    assert function(x.astype("e4m3fn")).tolist() == [15, 6, 9]
    with tc.policy(rounding="up"):
        assert function(x.astype("e4m3fn")).tolist() == [16, 6.5, 10]


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("body", "change"),
    [
        ("tc.exp(x) * scale", "scale = 3.0"),
        ("abs(x)", "abs = tc.exp"),
        ("x + shift", "shift += 1"),
        ("x * state[0]", "state[0] = 5"),
        ("x * settings.scale", "settings.scale = 5"),
        ("helper(x)", "scale = 3.0"),
        ("[x * scale for _ in (1,)][0]", "scale = 3.0"),
        ("x + 1", "function.__code__ = helper.__code__"),
        ("x * 3", "x = x[:2]"),
        ("x * 3", "x = x.astype('int8')"),
        ("x * 3", "x = x[::-1]"),
        ("x * 3", "x[0] = 9"),
        ("x.astype('e2m1fn')", "policy = tc.policy(rounding='up')"),
        ("tc.where(x > 2, 1, 0.1)", "policy = tc.policy(float_dtype='float64')"),
        ("x + tc.full((), 0.1)", "policy = tc.policy(float_dtype='float64')"),
    ],
)
def test_a_call_that_is_repeated_often_still_sees_every_change(body, change):
    names = {"tc": tc, "scale": 2.0, "shift": tc.ones(3), "state": [2]}
    names |= {"settings": SimpleNamespace(scale=2), "policy": tc.policy(threads=1)}
    names["x"] = tc.asarray([1.1, 2, 3])
    exec(f"def helper(x): return x * scale\ndef function(x): return {body}", names)
    fused = tc.fuse(names["function"])
    for _ in range(40):
        before = fused(names["x"])
    assert_same(before, names["function"](names["x"]))
    exec(change, names)
    with names["policy"]:
        after = fused(names["x"])
        assert_same(after, names["function"](names["x"]))
    assert after.tobytes() != before.tobytes()


@pytest.mark.cpu_only
def test_a_pure_function_is_not_traced_for_ever():
    fused, x, called = tc.fuse(lambda a, b: tc.silu(a) * b + 1), tc.ones(8), []
    sys.setprofile(lambda frame, event, _: called.append((event, frame.f_code)))
    results = {fused(x, x).tobytes() for _ in range(100)}
    sys.setprofile(None)
    assert len(results) == 1 and 0 < called.count(("call", fused.__wrapped__.__code__)) < 40


@pytest.mark.cpu_only
def test_repeated_calls_tell_their_other_arguments_apart():
    fused, x = tc.fuse(lambda x, scale: x * scale), tc.asarray([1, 2], dtype="int8")
    for _ in range(60):
        for scale in (0.0, -0.0, 2, 2.0, True):
            assert_same(fused(x, scale), x * scale)
        for eps in (0.0, 1.5):
            assert tc.rms_norm(x, eps=eps)[0].item() == pytest.approx((2.5 + eps) ** -0.5)


@pytest.mark.parametrize("size", [5, 64, pytest.param(100_003, marks=pytest.mark.large)])
@pytest.mark.parametrize("format", ["float32", "bfloat16", "int4"])
def test_out_may_overlap_the_inputs(format, size):
    whole = normal(2 * size + 2, format)
    a, b = slice(size), slice(size, 2 * size)
    evens, odds = slice(0, 2 * size, 2), slice(1, 2 * size, 2)
    backwards, shifted = slice(size - 1, None, -1), slice(size + 1, 2 * size + 1)
    for first, second in [(a, b), (b, a), (backwards, shifted), (evens, odds)]:
        actual, expected = whole.copy(), whole.copy()
        expected[first], expected[second] = whole[b], whole[a] + 1
        out = actual[first], actual[second]
        results = swapped(actual[a], actual[b], out=out)
        assert results[0] is out[0] and results[1] is out[1]
        assert_same(actual, expected)


@pytest.mark.large
def test_out_may_be_an_input_that_is_broadcast_or_read_by_a_later_pass():
    x, v = normal((40, 40)), normal(40, seed=1)
    for function in [
        lambda x, v: (tc.sum(x * v, axis=-1), x),
        lambda x, v: (v + 1, x * v),
        lambda x, v: (v + tc.sum(x, axis=-1), x - tc.max(x * v, axis=-1)),
    ]:
        expected, own_x, own_v = tc.fuse(function)(x, v), x.copy(), v.copy()
        tc.fuse(function)(own_x, own_v, out=(own_v, own_x))
        assert_same(own_v, expected[0])
        assert_same(own_x, expected[1])


def test_out_takes_any_float_format_and_may_be_partial():
    x = tc.asarray([256.0], dtype="bfloat16")
    assert scaled_sum(x, 1, out=tc.empty(1, dtype="float32")).item() == 513
    kept = tc.zeros(1, dtype="float64")
    first, second = swapped(x, x, out=(None, kept))
    assert (first.item(), second is kept, kept.item()) == (256, True, 257)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (lambda x: x, ValueError, "gives 2 results, but out has 1"),
        (lambda x: (x, x), ValueError, "the same memory"),
        (lambda x: (x, x[:2]), ValueError, r"shape \(3,\) into a tensor of \(2,\)"),
        (lambda x: (x, x.astype("int8")), TypeError, "float32 into a tensor of int8"),
        (lambda x: (x, np.ones(3)), TypeError, "out must be a tensor"),
        (lambda x: (x, tc.broadcast_to(x[:1], (3,))), ValueError, "read-only"),
    ],
)
def test_a_bad_out_is_refused_before_anything_is_written(out, error, message):
    x = tc.ones(3)
    with pytest.raises(error, match=message):
        swapped(x, x * 2, out=out(x))
    assert x.tolist() == [1, 1, 1]


def write_to_input(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else -x, "cannot branch on a tensor's value"),
        (lambda x: x * float(x), "to a Python number"),
        (lambda x: x.item(), "Tensor.item cannot be fused"),
        (lambda x: x.T + 1, "Tensor.T cannot be fused"),
        (lambda x: x[0], "indexing"),
        (lambda x: x @ x, "a matrix product cannot be fused"),
        (lambda x: tc.ones((2, 2)) @ x, "cannot be fused"),
        (lambda x: tc.sort(x), "cannot be fused"),
        (lambda x: tc.concat([x, x]), "cannot be fused"),
        (lambda x: tc.argmax(x, axis=-1), "argmax cannot be fused"),
        (lambda x: tc.cumulative_sum(x, axis=-1), "cumulative_sum cannot be fused"),
        (lambda x: x.sum(), "only over the last axis, but sum has axis=None"),
        (lambda x: tc.log_softmax(x, axis=0), "only over the last axis"),
        (write_to_input, "cannot write to a tensor"),
        (lambda x: [[x]], "a flat tuple, list or dict"),
    ],
)
def test_what_cannot_be_fused_is_named(function, message):
    with pytest.raises(TypeError, match=message):
        tc.fuse(function)(tc.ones((2, 2)))


def test_a_stand_in_is_no_use_after_its_call():
    kept = []
    tc.fuse(kept.append)(tc.ones(2))
    for use in [lambda x: x + 1, tc.exp, lambda x: x.copy(), lambda x: scaled_sum(x, tc.ones(2))]:
        with pytest.raises(RuntimeError, match="used outside that call"):
            use(kept[0])


@pytest.mark.large
def test_arguments_and_results_may_be_containers_and_calls_may_nest():
    Pair = namedtuple("Pair", "low high")

    @tc.fuse
    def spread(pair, *, options):
        total = scaled_sum(pair.low, pair.high, scale=options["scale"])
        total += tc.fuse(sum)([pair.low, options["shift"]])
        return {"total": total, "name": "same", "low": Pair(*pair).low}

    pair = Pair(tc.asarray([1.0, 2]), np.float32([10, 20]))
    result = spread(pair, options={"scale": 3, "shift": tc.asarray(0.5)})
    assert result["total"].tolist() == [14.5, 28.5] and result["name"] == "same"
    assert result["low"].tolist() == [1, 2] and result["low"] is not pair.low
    assert scaled_sum(1, 2) == 4


def test_a_change_to_a_container_is_kept_or_refused():
    def count(x, state, log):
        state["steps"] += 1
        log.append(x.shape)
        return x

    state, log = {"steps": 0}, []
    tc.fuse(count)(tc.ones(2), state, log=log)
    assert (state, log) == ({"steps": 1}, [(2,)])
    for change, state in [
        (lambda state: state.update(m=state["m"] * 2), {"m": tc.ones(2)}),
        (lambda state: state.update(steps=1), {"m": tc.ones(2), "steps": 0}),
        (lambda state: state[0].pop(), ([tc.ones(2)],)),
    ]:
        with pytest.raises(TypeError, match=r"cannot change a (dict|list) of tensors"):
            tc.fuse(change)(state)


def test_any_dict_is_traced_and_may_be_the_out():
    function = tc.fuse(lambda state: {"a": (state["a"] + 1) - state["a"], "b": state["a"]})
    state = OrderedDict(a=tc.asarray([256.0], dtype="bfloat16"))
    result = function(state, out=state)
    assert result["a"] is state["a"] and (result["a"].item(), result["b"].item()) == (1, 256)
    with pytest.raises(ValueError, match=r"gives \['a', 'b'\], but out has \['c'\]"):
        function(state, out={"c": state["a"]})
    z = tc.asarray([1j])
    assert tc.fuse(lambda z: (z * z, 2))(z, out=(z, None))[1] == 2 and z.item() == -1


def test_a_view_follows_a_value_that_changes_in_place():
    def function(x):
        y = x + 1
        column = y[..., None]
        deep, before = column[..., None], column * 1
        y *= 10
        return before, column, deep

    results = tc.fuse(function)(tc.ones(1))
    assert [each.tolist() for each in results] == [[[2]], [[20]], [[[20]]]]
    with pytest.raises(TypeError, match="cannot write to a tensor"):
        tc.fuse(lambda x: x.astype(x.dtype, copy=False).__imul__(2))(tc.ones(1))


def test_numpy_spellings():
    function = tc.fuse(lambda x: np.float32([1, 2]) * np.sqrt(x) + x.var(-1, ddof=1))
    assert function(tc.asarray([1.0, 9])).tolist() == [33, 38]
    with pytest.raises(TypeError, match=r"numpy\.add cannot be fused"):
        tc.fuse(np.add.accumulate)(tc.ones(2))


@pytest.mark.large
def test_a_fused_function_is_still_a_function():
    class Layer:
        shift = 1.0
        apply = tc.fuse(lambda self, x: x + self.shift)

    assert Layer().apply(tc.ones(1)).item() == 2
    assert (scaled_sum.__name__, scaled_sum.__doc__) == ("scaled_sum", "Scales and adds.")
    assert pickle.loads(pickle.dumps(tc.fuse(tc.exp)))(tc.zeros(1)).item() == 1
    with pytest.raises(TypeError, match="takes a function"):
        tc.fuse(3)


@pytest.mark.cpu_only
def test_a_long_function_and_many_threads():
    @tc.fuse
    def count(x, steps):
        for _ in range(steps):
            x = x + 1
        return x

    assert count(tc.zeros(3), 3000).tolist() == [3000] * 3
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: tc.min(count(tc.zeros(50_000), n % 5 + 1)).item(), range(60))
    assert list(results) == [n % 5 + 1 for n in range(60)]


@pytest.mark.large
@pytest.mark.parametrize("shape", [(100, 70), (3, 67, 130), (512, 256)], ids=str)
def test_transposed_inputs(shape):
    x, y = normal(shape), normal(shape[::-1], "bfloat16", 1).T
    assert_same(scaled_sum(x, y), x * 2 + y)
    assert_same(scaled_sum(x, y, out=x.T.copy().T), x * 2 + y)
    assert_same(tc.layer_norm(y), tc.layer_norm(y.copy()))
    assert scaled_sum(y, y).T.numpy().flags.c_contiguous


@pytest.mark.cpu_only
@pytest.mark.parametrize("columns", [50, 1001, 3000])
def test_results_that_outgrow_the_caches(columns):
    @tc.fuse
    def function(x):
        shifted = x - x.min(-1, keepdims=True)
        return shifted, shifted * 2

    x = tc.arange((3_200_000 // columns + 1) * columns, dtype="float32").reshape(-1, columns)
    shifted = x - x[:, :1]
    assert_same(tc.fuse(lambda x: x - x.min(-1, keepdims=True))(x), shifted)
    assert [each.tobytes() for each in function(x)] == [shifted.tobytes(), (shifted * 2).tobytes()]
    row = normal(columns)
    for steps in (
        lambda x: x / x.max(-1)[:, None] * row + 1,
        lambda x: (x * 3 - row) * x * row + 1,
    ):
        assert_same(tc.fuse(steps)(x), steps(x))
    room = tc.zeros(x.size + 4)
    assert_same(scaled_sum(x, x, out=room[3:-1].reshape(x.shape)), x * 3)
    assert room[:3].tolist() == [0, 0, 0] and room[-1].item() == 0


def test_lanes_fuse_and_complex_values_run_unfused():
    laned = tc.full((2, 12), 256.0, dtype="bfloat16").view("bfloat16x4")
    result = tc.fuse(lambda x, y: (x + y.sum(axis=-1)[..., None]) - x)(
        laned, tc.asarray([[1, 0], [1, 2]], dtype="bfloat16")
    )
    assert result.dtype is laned.dtype and result.tolist() == [[[1] * 4] * 3, [[3] * 4] * 3]
    assert_same(tc.fuse(lambda x: x.sum(axis=-1))(laned), laned.sum(axis=-1))
    z = tc.asarray([1 + 2j, 3j])
    assert scaled_sum(z, z, out=z) is z and z.tolist() == [3 + 6j, 9j]


@pytest.mark.parametrize(
    ("scheme", "axis", "shape"),
    [
        ("mxfp4", -1, (37, 320)),
        ("int4:32:f16", 0, (96, 100)),
        pytest.param("nvfp4", -1, (2, 70_000), marks=pytest.mark.large),
        pytest.param("q4_k", -1, (40, 256), marks=pytest.mark.large),
    ],
)
def test_quantized_inputs_are_read_by_chunks(scheme, axis, shape, small_chunks):
    @tc.fuse
    def function(q, x, rng):
        return (q * x - q.mean(axis=-1, keepdims=True)).astype(
            "e4m3fn", rounding="stochastic", rng=rng
        )

    q = tc.quantize(normal(shape), scheme, axis=axis)
    x = normal(shape[-1], seed=1)
    expected = function(q.dequantize(), x, tc.random.default_rng(1))
    assert_same(function(q, x, tc.random.default_rng(1)), expected)


MEMORY_SCRIPT = """
import tensorcore as tc

def peak():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024

narrow = tc.ones((1 << 12, 1 << 13), dtype="float4_e2m1fn")
scales = tc.ones((1 << 12, 1 << 8), dtype="float8_e8m0fnu")
quantized = tc.QuantizedTensor(narrow, scales, "mxfp4")
centred = tc.fuse(lambda x: (x - x.mean(axis=-1, keepdims=True) + 2).astype("float4_e2m1fn"))
before = peak()
for x in (narrow, quantized, narrow.reshape(-1)):
    centred(x, out=narrow.reshape(x.shape) if x is not quantized else None)
with tc.policy(overflow="raise"):
    centred(narrow, out=narrow)
for axis in (0, 1):
    tc.logsumexp(quantized, axis=axis)
assert peak() - before < 64 << 20, peak() - before
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.cpu_only
def test_memory_is_the_result_and_a_little_more():
    subprocess.run([sys.executable, "-c", MEMORY_SCRIPT], check=True)
