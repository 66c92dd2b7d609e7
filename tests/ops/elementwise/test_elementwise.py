"""Broadcasting, strides, lanes, `out=`, operators, and use with NumPy."""

import inspect
import operator
import pickle
import pydoc

import array_api_strict as strict
import numpy as np
import oracle
import pytest

import tensorcore as tc
from tensorcore._ops.elementwise import functions
from tensorcore._ops.elementwise.resolve import resolve

STANDARD = [
    name
    for name, function in vars(strict._elementwise_functions).items()
    if hasattr(strict, name)
    and getattr(function, "__module__", "").endswith("elementwise_functions")
]
STANDARD_DTYPES = ["bool", "int8", "uint16", "int32", "int64", "float32", "float64", "complex64"]


def random_view(rng, shape, dtype):
    """A tensor of this shape with scrambled strides, and its values."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 2, -1], len(shape))
    stored = [shape[axis] * abs(step) + 1 for axis, step in zip(order, steps, strict=True)]
    t = tc.asarray(rng.normal(size=stored) * 3).astype(dtype, overflow="saturate")
    t = t[(slice(1, None),) * len(shape)][tuple(slice(None, None, step) for step in steps)]
    t = tc.permute_dims(t, tuple(np.argsort(order)))
    return t, np.array(t.tolist(), float).reshape(shape)


@pytest.mark.parametrize("name", STANDARD)
def test_against_array_api_strict(name):
    rng = np.random.default_rng(0)
    theirs, ours = getattr(strict, name), getattr(tc, name)
    arity = 2 if "x2" in inspect.signature(theirs).parameters else 1
    compared = 0
    for names in np.stack(np.meshgrid(*[STANDARD_DTYPES] * arity), -1).reshape(-1, arity):
        arrays = [rng.uniform(0, 5, shape).astype(n) for shape, n in zip([(3, 1), 70], names)]  # noqa: B905
        try:
            with np.errstate(all="ignore"):
                expected = np.asarray(theirs(*map(strict.asarray, arrays))._array)
        except TypeError:
            continue
        actual = ours(*map(tc.asarray, arrays)).numpy()
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, rtol=1e-6 * (actual.dtype.kind in "fc"))
        compared += 1
    assert compared


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.large(keep_one_in=2)
def test_any_shapes_strides_and_formats(seed):
    rng = np.random.default_rng(seed)
    formats = [d for d in oracle.FLOATS if tc.finfo(d).signed] + [tc.int3, tc.int8, tc.uint5]
    for _ in range(5):
        shape = tuple(rng.choice([0, 1, 2, 3, 17, 70], rng.integers(0, 4), p=[0.04, *[0.192] * 5]))
        shapes = [np.where(rng.random(len(shape)) < 0.2, 1, shape).astype(int) for _ in range(2)]
        a, x = random_view(rng, tuple(shapes[0]), rng.choice(formats))
        b, y = random_view(rng, tuple(shapes[1][rng.integers(0, 2) :]), rng.choice(formats[:-3]))
        for op in (tc.add, tc.multiply, tc.maximum):
            exact = getattr(np, op.__name__)(x, y)
            result = op(a, b)
            assert result.dtype is tc.result_type(a, b) and result.shape == exact.shape
            np.testing.assert_array_equal(
                result.tolist(), oracle.round_to(exact, result.dtype).tolist()
            )
            out, _ = random_view(rng, exact.shape, result.dtype)
            assert op(a, b, out=out) is out and out.tobytes() == result.tobytes()
        assert (a < b).tolist() == (x < y).tolist()
        assert tc.where(a < b, a, b).tolist() == np.where(x < y, x, y).tolist()


@pytest.mark.parametrize("dtype", ["int3", "int32"])
@pytest.mark.parametrize("size", [9, pytest.param(301, marks=pytest.mark.large)])
def test_overlap_gives_what_copies_would(dtype, size):
    start = np.random.default_rng(1).integers(-2, 2, (size, size))
    views = [
        lambda m: (m[1:], m[:-1]),
        lambda m: (m[:, :-1], m[:, 1:]),
        lambda m: (m, m.T),
        lambda m: (m, m[0]),
        lambda m: (m, m[::-1, ::-1]),
        lambda m: (m, m),
    ]
    for pick in views:
        t, values = tc.asarray(start, dtype=dtype), start.copy()
        operator.iadd(*pick(t))
        operator.iadd(*pick(values))
        assert t.tolist() == values.tolist()


def test_operators_are_the_functions():
    a, b = tc.asarray([5, -6, 7], dtype="int6"), tc.asarray([2, 1, 2], dtype="int6")
    names = "add sub mul floordiv mod pow lshift rshift and or xor"
    for name in names.split():
        op, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
        expected = [(op(x, y) + 32) % 64 - 32 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        target = a.copy()
        assert op(a, b).tolist() == expected
        assert in_place(target, b) is target and target.tolist() == expected
        assert op(3, b).tolist() == [op(3, y) for y in b.tolist()]
    assert [(-a).tolist(), abs(a).tolist(), (~a).tolist()] == [[-5, 6, -7], [5, 6, 7], [-6, 5, -8]]
    assert (a == None) is False  # noqa: E711
    with pytest.raises(TypeError):
        a + "1"
    with pytest.raises(TypeError):
        hash(a)


def test_in_place_keeps_the_format_and_rounds_once():
    w = tc.asarray([1.0], dtype="bf16")
    w += tc.asarray([2.0**-8 + 2.0**-20], dtype="f32")
    assert w.dtype is tc.bfloat16 and w.tolist() == [1.0078125]
    counts = tc.asarray([7], dtype="int4")
    counts += tc.asarray([1], dtype="int32")
    assert counts.tolist() == [-8]
    with pytest.raises(TypeError, match="result of float32 into a tensor of int4"):
        counts /= 2


def test_lanes_work_lane_by_lane():
    values = np.arange(-6, 6).reshape(3, 4)
    t = tc.asarray(values, dtype="int4x4")
    assert (t + t).dtype is t.dtype and (t + 1).tolist() == (values + 1).tolist()
    scales = tc.asarray([1, 2, 3], dtype="f32")
    assert (t * scales).dtype.name == "float32x4"
    assert (t * scales).tolist() == (values * [[1], [2], [3]]).tolist()
    assert (t > 0).dtype.name == "boolx4"
    assert tc.where(t > 0, t, -1).tolist() == np.where(values > 0, values, -1).tolist()
    assert tc.where(scales > 1, t, 0).tolist() == [[0] * 4, *values[1:].tolist()]
    with pytest.raises(TypeError, match="int4x4 and int4x2"):
        t + tc.zeros(3, dtype="int4x2")


def test_where_and_clip():
    t = tc.asarray([-np.inf, 0.5, np.nan, 3], dtype="bf16")
    with tc.policy(overflow="saturate"):
        assert tc.where([1, 0, 0, 0], t, 2).tolist() == [-np.inf, 2, 2, 2]
    oracle.assert_same(tc.clip(t, 0, 1), np.array([0, 0.5, np.nan, 1]))
    oracle.assert_same(tc.clip(t, max=1), np.array([-np.inf, 0.5, np.nan, 1]))
    assert tc.clip(tc.asarray([-8, 7], dtype="int4"), -100, 3).tolist() == [-8, 3]
    assert tc.where([True, False], tc.asarray([1j, 2j]), t[1]).tolist() == [1j, 0.5]


def test_bools():
    a, b = tc.frombuffer(bytes([0, 0, 2, 255]), "bool"), tc.asarray([False, True, False, True])
    a = a.to_device(b.device)
    assert (a & b).tolist() == (a * b).tolist() == [False, False, False, True]
    assert (a ^ b).tolist() == (a != b).tolist() == [False, True, True, False]
    assert (~a).tolist() == [True, True, False, False]
    assert (a + 1).dtype is tc.int64 and (a + 1).tolist() == [1, 1, 2, 2]
    assert tc.logical_and(tc.asarray([0.0, np.nan], dtype="e5m2"), 2).tolist() == [False, True]


def test_complex_expm1_at_infinity():
    z = tc.asarray([complex(np.inf, 0), complex(-np.inf, np.inf), 1e-20j], dtype="complex128")
    np.testing.assert_allclose(tc.expm1(z).numpy(), [complex(np.inf, 0), -1, 1e-20j])


@pytest.mark.parametrize("dtype", ["complex32", "complex64", "complex128"])
def test_complex_sums_take_each_part_alone(dtype):
    parts = np.random.default_rng(0).integers(-99, 99, (2, 5, 5, 2))
    x = parts[0] + 1j * parts[1]
    x[0, 0, 0] = complex(np.inf, 1)
    z = tc.asarray(x, dtype, copy=True)
    assert (z[1:, ::2] - z[2, 0]).tolist() == (x[1:, ::2] - x[2, 0]).tolist()
    assert (-z).tolist() == (-x).tolist()
    pairs = tc.asarray(z, z.dtype.with_lanes(2))
    assert tc.asarray(pairs + z[..., 0], dtype).tolist() == (x + x[..., :1]).tolist()
    z += z[::-1]
    assert z.tolist() == (x + x[::-1]).tolist()


def test_half_precision_complex():
    z = tc.asarray([3 + 4j], dtype="complex32")
    assert (z * z).dtype is tc.complex32 and (z * z).tolist() == [-7 + 24j]
    assert abs(z).dtype is tc.float16 and abs(z).tolist() == [5]
    assert (tc.conj(z).tolist(), z.real.tolist(), z.imag.tolist()) == ([3 - 4j], [3], [4])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tc.zeros((2, 3)) + tc.zeros(4), ValueError, r"\(2, 3\) and \(4,\)"),
        (lambda: tc.exp(tc.zeros(3), out=tc.zeros(4)), ValueError, r"\(3,\).*\(4,\)"),
        (lambda: tc.exp(tc.zeros(3), out=np.zeros(3)), TypeError, "ndarray"),
        (lambda: tc.exp(tc.zeros(1), out=tc.frombuffer(b"1234")), ValueError, "read-only"),
        (lambda: tc.zeros(1) & tc.zeros(1), TypeError, "bitwise_and is not defined for float32"),
        (lambda: -tc.asarray([True]), TypeError, "negative is not defined for bool"),
        (lambda: tc.asarray([1j]) < 1, TypeError, "complex64"),
        (lambda: tc.zeros(1, "uint64") + tc.zeros(1, "int2"), TypeError, "uint64 and int2"),
        (lambda: tc.add(tc.zeros(1)), TypeError, r"add\(x1, x2"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.cpu_only
def test_numpy_functions_and_operators():
    t, array = tc.asarray([1, 2], dtype="e4m3fn"), np.array([10, 20], np.float32)
    assert np.sin(t).dtype is t.dtype and np.sin(t).tolist() == [0.8125, 0.9375]
    assert np.arcsinh(t).tolist() == tc.asinh(t).tolist()
    assert (array + t).dtype is tc.float32 and (array + t).tolist() == [11, 22]
    assert (np.float32(3) * t).tolist() == [3, 6]
    # With no function of ours, NumPy works on the exact values.
    assert np.cbrt(t).dtype == np.float32 and np.add.reduce(t) == 3
    array += t
    assert type(array) is np.ndarray and array.tolist() == [11, 22]
    assert np.cbrt(array, out=t) is t and t.tolist() == [2.25, 2.75]


@pytest.mark.cpu_only
def test_operators_take_other_libraries_arrays():
    torch = pytest.importorskip("torch")
    result = tc.ones(2, dtype="e4m3fn") + torch.ones(2, dtype=torch.bfloat16)
    assert result.dtype is tc.bfloat16 and result.tolist() == [2, 2]


def test_numpy_reductions_accumulate_wide():
    halves = tc.asarray([0.5] * 600, dtype="bf16")
    assert np.sum(halves) == halves.sum() == 300 and np.mean(halves) == 0.5
    t = tc.asarray([[1, 3], [5, 7]], dtype="int4")
    assert np.var(t, axis=0, ddof=1).tolist() == [8, 8] and np.argmax(t) == 3
    assert t.max(1, keepdims=True).tolist() == [[3], [7]]


def test_functions_describe_themselves():
    assert str(inspect.signature(tc.add)) == "(x1, x2, /, *, out=None)"
    assert "exp(x, /, *, out=None)\n    e ** x." in pydoc.plain(pydoc.render_doc(tc.exp))
    assert pickle.loads(pickle.dumps(tc.exp)) is tc.exp
    assert tc.zeros(1).__array_namespace__(api_version="2025.12") is tc


def test_the_declared_signatures_have_the_operations_arities():
    for name, signature in functions.__annotations__.items():
        assert getattr(tc, name).operation.arity == {"Unary": 1, "Binary": 2}[signature.__name__]


def test_types_resolve_from_formats_alone():
    for function, operands, expected in [
        (tc.add, [tc.bfloat16, 0.1], ("add", tc.bfloat16, tc.float32)),
        (tc.add, [tc.int4, tc.int4], ("add", tc.int4, tc.int8)),
        (tc.less, [tc.int32, tc.float32], ("less", tc.float32, tc.float64)),
        (tc.pow, [tc.float16, 2], ("square", tc.float16, tc.float32)),
    ]:
        step = resolve(function, operands)
        assert (step.operation.name, step.dtype, step.compute_type) == expected
