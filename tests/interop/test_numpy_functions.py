"""NumPy's functions and ufunc methods give on a tensor what they give on its values in float64."""

from collections import deque

import ml_dtypes
import numpy as np
import pytest

import tensorcore as tc

pytestmark = pytest.mark.cpu_only

E2M2 = tc.register_float("numpy_e2m2", exponent_bits=2, mantissa_bits=2, specials="finite")
# Each format holds 1, 2 and 4, and none holds the sums.
VALUES = 2.0 ** np.random.default_rng(0).integers(3, size=(3, 2500))
FORMATS = ["bfloat16", "float16", "e4m3fn", "e8m0", "e2m1", "int4", "uint3", E2M2, "mxfp4"]

OF_ONE = """
    nansum nanmean nanvar nanstd nanmedian nanmin nanmax nanargmax nancumsum cumsum average median
    ptp cov corrcoef trapezoid gradient diff ediff1d sort argsort unique count_nonzero nonzero
    trace round sinc i0 angle unwrap nan_to_num fix isreal iscomplexobj isposinf copy ones_like
    zeros_like ravel transpose flip fliplr tril shape ndim size concatenate stack vstack histogram
    linalg.norm linalg.pinv linalg.svdvals linalg.matrix_rank fft.rfft add.reduce add.accumulate
    logaddexp.reduce hypot.reduce cbrt
"""
OF_TWO = """
    dot vdot inner convolve correlate array_equal allclose isclose append union1d intersect1d isin
    fmax heaviside linalg.vecdot
"""
CALLS = {
    **{name: f"np.{name}(x)" for name in OF_ONE.split()},
    **{name: f"np.{name}(x[0], x[1])" for name in OF_TWO.split()},
    "einsum": "np.einsum('ij,kj->ik', x, x)",
    "tensordot": "np.tensordot(x, x)",
    "outer": "np.outer(x[0, :9], x[1, :9])",
    "kron": "np.kron(x[0, :9], x[1, :9])",
    "ufunc outer": "np.multiply.outer(x[0, :9], x[1, :9])",
    "reduceat": "np.add.reduceat(x[0], [0, 2000])",
    "quantile": "np.nanquantile(x, [0.1, 0.5], axis=1)",
    "polyfit": "np.polyfit(x[0], x[1], 1)",
    "polyval": "np.polyval(x[0, :5], x[1])",
    "interp": "np.interp(x[0], [0, 10], x[1, :2])",
    "where": "np.where(x > 1, x, 1000.1)",
    "clip": "np.clip(x, 1.1, 3.3)",
    "pad": "np.pad(x, 1, constant_values=1001)",
    "full_like": "np.full_like(x, 1001)",
    "keyword": "np.average(x[0], weights=x[1])",
    "keywords only": "np.nansum(a=x, axis=1)",
    "list": "np.linalg.multi_dot([x, x.T, x])",
    "nested lists": "np.block([[x, x], [x, x]]).sum()",
    "deque": "np.stack(deque([x, x])).sum()",
    "callback": "np.apply_along_axis(np.sum, 1, x)",
    "beside an array": "np.dot(np.ones(3), x)",
    "initial": "np.sum(x, initial=1)",
}


def make(values, format):
    return tc.quantize(values, format) if format == "mxfp4" else tc.asarray(values, format)


@pytest.mark.parametrize("name", CALLS)
def test_a_function_sees_values_that_it_can_compute_on(name):
    expected = eval(CALLS[name], {"np": np, "deque": deque, "x": VALUES})
    for format in FORMATS:
        found = eval(CALLS[name], {"np": np, "deque": deque, "x": make(VALUES, format)})
        pairs = zip(found, expected, strict=True) if type(found) is tuple else [(found, expected)]
        for ours, theirs in pairs:
            # `vecdot` is ours, and rounds once to bfloat16.
            rtol = 2**-8 if isinstance(ours, tc.Tensor) else 1e-4
            ours = np.asarray(ours, np.complex128)
            np.testing.assert_allclose(ours, theirs, rtol, 1e-4, err_msg=str(format), strict=False)


def test_a_thousand_bfloat16_ones():
    x = tc.ones(1000, "bfloat16")
    assert (np.nanmean(x), np.nansum(x), np.einsum("i,i", x, x)) == (1, 1000, 1000)


@pytest.mark.parametrize("name", ["sum", "mean", "std", "amax", "argmin", "all", "real", "flip"])
def test_a_function_that_calls_our_method_gives_a_tensor(name):
    assert type(getattr(np, name)(tc.ones(4, "bfloat16"))) is tc.Tensor


def test_views_share_the_tensors_memory():
    x = tc.zeros((2, 2), "bfloat16")
    np.ravel(x)[1], np.transpose(x)[0, 1] = 3, 5
    assert x.tolist() == [[0, 3], [5, 0]]
    assert np.shares_memory(x, x[1]) and not np.shares_memory(x[0], x[1])


def test_questions_of_shape_and_type_read_no_values():
    x = tc.broadcast_to(tc.ones((), "bfloat16"), (2**40, 2))
    assert (np.shape(x), np.size(x), np.result_type(x)) == (x.shape, 2**41, ml_dtypes.bfloat16)
    assert np.result_type(tc.ones(1, "int3")) == np.int8


@pytest.mark.parametrize("format", [*FORMATS[:-1], "float32", "complex32", "complex128"], ids=str)
@pytest.mark.parametrize(
    "statement",
    [
        "np.copyto(x, x[::-1])",
        "np.copyto(dst=x, src=4, where=x == 1)",
        "np.put(x, [0, 3], [4, 2])",
        "np.place(x, x == 1, [4])",
        "np.putmask(x, x == 2, 4)",
        "np.put_along_axis(x, np.array([[1], [0]]), 4, 1)",
        "np.fill_diagonal(x, 4)",
        "np.add.at(x, ([0, 0, 0], [0, 0, 0]), 1)",
        "np.multiply(x, 2, out=x, where=x == 1)",
        "assert np.take(x, [1, 0], 0, x) is x",
        "assert np.concatenate([x[1:].copy(), x[:1].copy()], out=x) is x",
        "np.add.accumulate(x[:, :1], out=x[:, 1:])",
        "np.sum(x[:, 0], out=x[0, 0, ...])",
        "np.einsum('ij->ji', x.copy(), out=x)",
    ],
)
def test_what_numpy_writes_reaches_the_tensor(statement, format):
    expected = np.array([[1.0, 2], [1, 4]])
    x = tc.asarray(expected, format, copy=True)
    for target in (expected, x):
        exec(statement, {"np": np, "x": target})
    assert x.tolist() == expected.tolist()


def test_a_stored_value_is_rounded_once_and_the_rest_keep_their_codes():
    x = tc.asarray(np.array([0, 0x7F80, 0xFFC1], np.uint16)).view("bfloat16")
    with tc.policy(overflow="saturate"):
        np.put(x, 0, 1 + 2**-8 + 2**-40)
    assert x.view("uint16").tolist() == [0x3F81, 0x7F80, 0xFFC1]


def test_nan_to_num_in_place_uses_the_formats_extremes():
    x = tc.asarray([np.inf, np.nan], "float16")
    assert np.nan_to_num(x, copy=False, nan=3) is x and x.tolist() == [65504, 3]


def test_lanes_are_written_as_a_last_axis():
    x = tc.zeros(2, "int4x2")
    np.copyto(x, [[1, 2], [3, 4]])
    assert x.tolist() == [[1, 2], [3, 4]]


def test_a_write_that_cannot_arrive_is_refused():
    x, q = tc.zeros(2, "int4"), tc.quantize([1.0, 2.0], "mxfp4")
    with pytest.raises(OverflowError, match="100 does not fit int4"):
        np.put(x, [0, 1], [1, 100])
    assert x.tolist() == [0, 0]
    for write in (lambda y: np.copyto(y, 1), lambda y: np.add.at(y, 0, 1)):
        with pytest.raises(TypeError, match="cannot write into a quantized tensor"):
            write(q)
        for format in ("float32", "bfloat16"):
            with pytest.raises(ValueError, match="read-only"):
                write(tc.frombuffer(bytes(8), format))
    with pytest.raises(TypeError, match="cannot write into a quantized tensor"):
        np.nan_to_num(q, copy=False)


def test_a_saved_tensor_loads_as_numbers(tmp_path):
    np.save(tmp_path / "x.npy", tc.asarray([1.5, 3], "bfloat16"))
    assert np.load(tmp_path / "x.npy").tolist() == [1.5, 3]


def test_a_third_librarys_array_still_takes_the_call():
    class Other:
        def __array_function__(self, function, types, arguments, options):
            return arguments[0]

    assert np.dot(tc.ones(1, "bfloat16"), Other()).dtype == np.float32
