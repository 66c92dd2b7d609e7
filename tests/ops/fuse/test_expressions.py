"""Seeded random expressions, against float64 and against the same function unfused."""

import numpy as np
import oracle
import pytest

import tensorcore as tc

U = 2.0**-24
FORMATS = [
    "float32",
    "float64",
    "bfloat16",
    "float16",
    "e4m3fn",
    "e3m2fn",
    "e2m1fn",
    "int4",
    "int16",
]
SHAPES = [(), (5,), (3, 7), (7, 7), (4, 1), (2, 3, 40), (6, 64), (3, 0), (0, 4), (3, 601)]


def centred(x):
    return x - x.mean(axis=-1, keepdims=True)


def row_bound(x, dx):
    return dx.mean(axis=-1, keepdims=True) + 4 * U * abs(x).mean(axis=-1, keepdims=True)


# Each is a function of a namespace and two operands, and a bound on the error that it passes on.
OPERATIONS = [
    (lambda xp, x, y: x + y, lambda x, y, dx, dy: dx + dy),
    (lambda xp, x, y: y - x, lambda x, y, dx, dy: dx + dy),
    (lambda xp, x, y: x * y, lambda x, y, dx, dy: abs(x) * dy + abs(y) * dx + dx * dy),
    (lambda xp, x, y: 0.375 * x + y, lambda x, y, dx, dy: dx + dy + U * abs(x)),
    (lambda xp, x, y: 1.5 - x, lambda x, y, dx, dy: dx),
    (lambda xp, x, y: x / (abs(y) + 1.0), lambda x, y, dx, dy: dx + abs(x) * dy),
    (lambda xp, x, y: xp.sqrt(x**2 + 1.0), lambda x, y, dx, dy: dx),
    (lambda xp, x, y: xp.tanh(x) * y, lambda x, y, dx, dy: abs(y) * dx + dy),
    (lambda xp, x, y: xp.exp(-abs(x)), lambda x, y, dx, dy: dx),
    (lambda xp, x, y: xp.maximum(x, y), lambda x, y, dx, dy: dx + dy),
    (lambda xp, x, y: xp.clip(x, -1.0, 0.5), lambda x, y, dx, dy: dx),
    (lambda xp, x, y: xp.where(x > y, x - y, 0.25 * (x - y)), lambda x, y, dx, dy: 2 * (dx + dy)),
]
REDUCTIONS = [
    (lambda xp, x, y: centred(x), lambda x, y, dx, dy: dx + row_bound(x, dx)),
    (
        lambda xp, x, y: y - xp.max(x, axis=-1)[..., None],
        lambda x, y, dx, dy: dy + dx.max(axis=-1, keepdims=True),
    ),
    (
        lambda xp, x, y: xp.sum(x, axis=-1, keepdims=True) * 0.125,
        lambda x, y, dx, dy: x.shape[-1] * row_bound(x, dx),
    ),
    (
        lambda xp, x, y: xp.std(x, axis=-1, keepdims=True) + y,
        lambda x, y, dx, dy: (
            dy + dx.max(axis=-1, keepdims=True) + U * abs(x).max(-1, keepdims=True)
        ),
    ),
]


def random_layout(rng, values, format):
    """The values in a view that may be transposed, stepped, reversed or start inside a byte."""
    if not values.ndim or rng.random() < 0.4:
        return tc.asarray(values).astype(format)
    order, steps = rng.permutation(values.ndim), rng.choice([1, 1, 2, -1], values.ndim)
    room = [values.shape[axis] * abs(step) + 1 for axis, step in zip(order, steps, strict=True)]
    view = tc.zeros(room, dtype=format)[(slice(1, None),) * values.ndim]
    view = view[tuple(slice(None, None, int(step)) for step in steps)]
    view = tc.permute_dims(view, tuple(np.argsort(order).tolist()))
    view[...] = tc.asarray(values).astype(format)
    return view


def random_case(rng, shape, formats):
    """Inputs, and steps that each read two earlier values. The first input has the whole shape."""
    inputs = []
    for number in range(rng.integers(1, 5)):
        own = [1 if number and rng.random() < 0.25 else length for length in shape]
        own = own[rng.integers(len(own) + 1) if number and rng.random() < 0.3 else 0 :]
        values = np.asarray(rng.normal(0, 1.5, own).clip(-5, 5))
        inputs.append(random_layout(rng, values, rng.choice(formats)))
    steps, shapes = [], [x.shape for x in inputs]
    for count in range(len(inputs), len(inputs) + rng.integers(1, 10)):
        first, second = count - 1 - rng.integers(min(count, 2)), rng.integers(count)
        reduces = shapes[first][-1:] not in ((), (0,)) and rng.random() < 0.25
        choices = REDUCTIONS if reduces else OPERATIONS
        steps.append((*choices[rng.integers(len(choices))], first, second))
        with np.errstate(all="ignore"):
            shapes.append(
                np.shape(steps[-1][0](np, np.ones(shapes[first]), np.ones(shapes[second])))
            )
    return inputs, steps, [-1, *rng.integers(len(shapes), size=rng.integers(3))]


def function_of(steps, returned):
    def function(*inputs):
        values = [x if tc.isdtype(x.dtype, "real floating") else x * 1.0 for x in inputs]
        for operation, _, first, second in steps:
            values.append(operation(tc, values[first], values[second]))
        return [values[index] for index in returned]

    return function


def exact_with_bounds(inputs, steps, returned):
    values = [oracle.values_of(x).astype(np.float64) for x in inputs]
    bounds = [U * abs(x) for x in values]
    for operation, passed_on, i, j in steps:
        value = np.asarray(operation(np, values[i], values[j]))
        bounds.append(passed_on(values[i], values[j], bounds[i], bounds[j]) + 6 * U * abs(value))
        bounds[-1] = bounds[-1] + 1e-37
        values.append(value)
    return [(values[index], bounds[index]) for index in returned]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.large(keep_one_in=4)
def test_any_formats_and_layouts_agree_with_float64(shape, emulated):
    rng = np.random.default_rng([1, *shape])
    for _ in range(1 if emulated else 25):
        inputs, steps, returned = random_case(rng, shape, FORMATS)
        function = function_of(steps, returned)
        with tc.policy(overflow="saturate"):
            results = tc.fuse(function)(*inputs)
        plain = results if emulated else function(*inputs)
        expected = exact_with_bounds(inputs, steps, returned)
        for result, other, (exact, bound) in zip(results, plain, expected, strict=True):
            assert (result.dtype, result.shape) == (other.dtype, exact.shape)
            low, high = (
                oracle.round_to(end, result.dtype, overflow="saturate")
                for end in (exact - bound, exact + bound)
            )
            actual = oracle.values_of(result)
            assert ((low <= actual) & (actual <= high)).all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [*SHAPES, (130, 1024), (700, 190), (3, 40000)], ids=str)
def test_float32_gives_the_unfused_bits_at_any_thread_count(shape):
    rng = np.random.default_rng([2, *shape])
    for _ in range(25 if np.prod(shape) < 10_000 else 6):
        inputs, steps, returned = random_case(rng, shape, ["float32"])
        function = function_of(steps, returned)
        # The plain sum's order follows the layout, and the fused one's is that of contiguous rows.
        expected = function(*(x.copy() for x in inputs))
        for threads in (1, 3):
            with tc.policy(threads=threads):
                results = tc.fuse(function)(*inputs)
            for result, plain in zip(results, expected, strict=True):
                oracle.assert_same(result, oracle.values_of(plain))


def elementwise_functions():
    names = [name for name in dir(tc) if name in vars(tc) and type(vars(tc)[name]) is type(tc.add)]
    assert len(names) > 60
    return [getattr(tc, name) for name in names]


@pytest.mark.large
@pytest.mark.parametrize(
    "formats",
    [
        "float32 float32",
        "bfloat16 e4m3fn",
        "float64 int32",
        "int4 int4",
        "uint8 int16",
        "bool bool",
    ],
)
def test_one_operation_gives_what_it_gives_unfused(formats):
    rng = np.random.default_rng(3)
    values = np.concatenate([rng.normal(0, 3, (2, 70)), [[0, np.inf, np.nan], [0, 1, 2]]], axis=1)
    x, y = (tc.asarray(row).astype(f) for row, f in zip(values, formats.split(), strict=True))
    for function in elementwise_functions():
        is_unary = "(x, /" in str(function.__signature__)
        for arguments in [(x,)] if is_unary else [(x, y), (x, 2), (0.5, y), (x, 1000)]:
            try:
                expected = function(*arguments)
            except (TypeError, OverflowError) as error:
                with pytest.raises(type(error)):
                    tc.fuse(function)(*arguments)
                continue
            result = tc.fuse(function)(*arguments)
            assert result.dtype is expected.dtype
            oracle.assert_same(result, oracle.values_of(expected), note=function.__name__)


def test_integers_wrap_at_each_step_and_bools_combine():
    def function(a, b, c):
        wrapped = (a + a) // 3 - (a >> 1)
        return wrapped, tc.where((wrapped < b) ^ c, b * b, 7), ~c | (a == -8)

    a = np.arange(-8, 8).repeat(3)
    b, c = np.arange(48) * 5, np.arange(48) % 3 == 0
    results = tc.fuse(function)(tc.asarray(a, "int4"), tc.asarray(b, "uint8"), tc.asarray(c))
    wrapped = (((2 * a + 8) % 16 - 8) // 3 - (a >> 1) + 8) % 16 - 8
    expected = wrapped, np.where((wrapped < b) ^ c, b * b % 256, 7), ~c | (a == -8)
    assert [result.dtype.name for result in results] == ["int4", "uint8", "bool"]
    assert [result.tolist() for result in results] == [each.tolist() for each in expected]


# Exact in float64 on small integers, so any order of summation gives the same bits.
SHAPE_CHANGES = [
    lambda x, y, rng: x + y,
    lambda x, y, rng: tc.maximum(x, y) - 1,
    lambda x, y, rng: x[..., None],
    lambda x, y, rng: tc.sum(x, axis=-1),
    lambda x, y, rng: y + tc.max(x, axis=-1),
    lambda x, y, rng: x - tc.min(x, axis=-1, keepdims=True),
    lambda x, y, rng: (x / 4).astype("int32", rounding="stochastic", rng=rng).astype("float64"),
]


@pytest.mark.large
@pytest.mark.parametrize("side", [3, 70])
def test_any_mix_of_broadcasts_reductions_and_overlaps(side):
    rng = np.random.default_rng(side)
    for _ in range(100):
        shapes = [rng.choice([side, side, 1], rng.integers(3 + (side < 10))) for _ in range(3)]
        inputs = [tc.asarray(np.asarray(rng.integers(-9, 9, s), np.float64)) for s in shapes]
        steps, plain, bits = [], list(inputs), tc.random.default_rng(0)
        for _ in range(8):
            step, (i, j) = rng.choice(SHAPE_CHANGES), rng.integers(len(plain), size=2)
            if 0 < plain[i].ndim < 3 or step is SHAPE_CHANGES[0]:
                steps.append((step, i, j))
                plain.append(step(plain[i], plain[j], bits))
        returned = rng.integers(len(plain), size=3)

        def function(inputs, bits, steps=steps, returned=returned):
            values = list(inputs)
            for step, i, j in steps:
                values.append(step(values[i], values[j], bits))
            return [values[index] for index in returned]

        expected = [(plain[index].shape, plain[index].tobytes()) for index in returned]
        spare = {x.shape: x for x in inputs}
        out = [spare.pop(shape, None) for shape, _ in expected]
        results = tc.fuse(function)(inputs, tc.random.default_rng(0), out=out)
        assert [(result.shape, result.tobytes()) for result in results] == expected
