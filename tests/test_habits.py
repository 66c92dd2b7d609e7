"""What people type who come from NumPy, torch, SciPy or FAISS: it works, or says what would."""

import math
import re

import ml_dtypes
import numpy
import pytest

import tensorcore as tc
from tensorcore._interop.other_names import INSTEAD

pytestmark = pytest.mark.cpu_only
VALUES = numpy.array([[1, 2, 3], [4, 6, 0.5]], numpy.float32)


@pytest.mark.parametrize(
    ("module", "name", "hint"),
    [
        (tc, "concatenate", "tc.concat"),
        (tc, "bf16", "tc.bfloat16"),
        (tc, "fp8", "float8_e4m3fn, float8_e5m2 or another float8"),
        (tc, "nvfp4", "tc.quantize(x, 'nvfp4')"),
        (tc.random, "randint", "tc.random.integers"),
        (tc.linalg, "norm", "tc.linalg.vector_norm or tc.linalg.matrix_norm"),
    ],
)
def test_another_librarys_name_leads_to_ours(module, name, hint):
    with pytest.raises(AttributeError) as caught:
        getattr(module, name)
    assert str(caught.value) == f"module {module.__name__!r} has no attribute {name!r}; use {hint}"


def test_each_hint_is_for_a_missing_name_and_gives_one_that_exists():
    assert not [name for name in INSTEAD if hasattr(tc, name)]
    for path in re.findall(r"tc(?:\.\w+)+", " ".join(INSTEAD.values())):
        assert callable(eval(path))
    with pytest.raises(AttributeError, match=r"no attribute 'nothing'$"):
        _ = tc.nothing


@pytest.mark.parametrize(
    ("call", "error", "hint"),
    [
        (lambda x: tc.zeros(2, 3), TypeError, "a shape is one argument"),
        (lambda x: tc.random.random(2, 3), TypeError, "a shape is one argument"),
        (lambda x: x.view(-1), TypeError, "reshape changes it"),
        (lambda x: x.astype(tc.scheme("mxfp4")), TypeError, "made by tc.quantize"),
        (lambda x: tc.quantize(x, "int4"), ValueError, "as in 'int4:32:f16'"),
        (lambda x: tc.quantize(x, "int4:channel"), ValueError, "'channel' is not an option"),
        (lambda x: tc.quantize(x, "int4:32:row"), ValueError, "sets one field of its scheme twice"),
        (lambda x: tc.pairwise_distance(x, "cosine"), TypeError, "pass metric='cosine'"),
        (lambda x: tc.FlatIndex(32), ValueError, "tc.zeros((0, 32))"),
        (lambda x: tc.quantize(x, "mxfp9:search"), ValueError, "names no scheme"),
        (lambda x: tc.sort(x, axis=None), TypeError, "the axis here is one integer, not None"),
        (lambda x: x.reshape(6 / 2, 2), TypeError, "a shape's lengths are integers, not 3.0"),
        (lambda x: tc.concat({"x": x}), TypeError, "concat takes a sequence of tensors, not dict"),
    ],
)
def test_a_mistake_says_what_to_type(call, error, hint):
    with pytest.raises(error, match=re.escape(hint)):
        call(tc.asarray(VALUES))


def test_the_command_lines_names_for_schemes_work_here():
    assert tc.scheme("int4:32:f16") == tc.Scheme("int4", block=32, scale="float16")
    assert tc.scheme("UINT8:zero_point:row") == tc.Scheme("uint8", block="row", zero_point=True)
    assert tc.scheme("mxfp4:search") == tc.scheme("mxfp4").replace(scale_rule="search")
    assert tc.quantize(VALUES, "int8:row").scales.shape == (2, 1)


@pytest.mark.parametrize(
    ("make", "name", "spelling", "other"),
    [
        (tc.dtype, "bfloat16", "BF16", "float16"),
        (tc.device, "cuda:0", "cuda", "cpu"),
        (tc.scheme, "mxfp4", "fp4:32:e8m0", "mxfp4:ceil"),
        (tc.Metric, "l2", "euclidean", "sqeuclidean"),
    ],
)
def test_what_has_a_name_equals_it(make, name, spelling, other):
    named = make(name)
    assert named == name and named == spelling and {name: 1}[named] == 1
    assert named != other and named != make(other) and named != "nothing:" and named != 1


def test_names_can_be_padded_for_a_table():
    assert f"{tc.int4:6}|{tc.device('cpu'):>4}|{tc.scheme('nvfp4'):^7}" == "int4  | cpu| nvfp4 "


def test_topk_takes_k_by_name():
    assert tc.topk(VALUES, k=1).indices.tolist() == [[2], [1]]


def test_python_rounds_a_tensor_of_one_value():
    x = tc.asarray(-2.625, dtype="bfloat16")
    assert (round(x), round(x, 1)) == (-3, -2.6)
    assert (math.trunc(x), math.floor(x), math.ceil(x)) == (-2, -3, -2)
    large = tc.asarray(2**62 + 1)
    assert {f(large) for f in (round, math.trunc, math.floor, math.ceil)} == {2**62 + 1}


def test_numpys_reductions_take_their_own_keywords():
    x, out = tc.asarray(VALUES, dtype="float4_e2m1fn"), numpy.zeros(3)
    assert numpy.sum(x, where=x > 2) == 13 and numpy.max(x, initial=9) == 9
    assert numpy.std(x, ddof=1, where=x > 0) == numpy.std(VALUES, ddof=1)
    assert numpy.mean(x, axis=0, out=out) is out and out.tolist() == [2.5, 4, 1.75]


def test_numpys_ufuncs_treat_a_quantized_tensor_as_a_plain_one():
    q = tc.quantize(VALUES, "mxfp4")
    for result in (numpy.add(q, q), VALUES + q, numpy.float32(2) * q):
        assert type(result) is tc.Tensor and result.tolist() == (2 * VALUES).tolist()
    assert numpy.matmul(VALUES, q.T).tolist() == (VALUES @ VALUES.T).tolist()
    assert numpy.array_equal(numpy.cbrt(q), numpy.cbrt(VALUES))
    total = same = VALUES.copy()
    total += q
    assert total is same and total.tolist() == (2 * VALUES).tolist()
    with pytest.raises(TypeError, match="cannot write into a quantized tensor"):
        numpy.add(VALUES, 1, out=q)


@pytest.mark.skipif(numpy.lib.NumpyVersion(numpy.__version__) < "2.4.0", reason="a newer protocol")
def test_numpy_takes_our_dtypes():
    assert numpy.zeros(1, tc.float16).dtype == numpy.float16
    assert VALUES.astype(tc.bfloat16).dtype == ml_dtypes.bfloat16
    for format in (tc.int3, tc.dtype("float32x4")):
        with pytest.raises(TypeError):
            numpy.dtype(format)
        assert numpy.dtype("float32") != format


def test_torchs_devices_stand_for_their_names():
    torch = pytest.importorskip("torch")
    assert tc.zeros(1, device=torch.device("cpu")).device is tc.device("cpu")
    assert tc.device(torch.device("cuda", 1)) is tc.device("cuda:1")


@pytest.mark.parametrize(
    "spelling", ["bf16", "BFloat16", "torch.bfloat16", tc.bfloat16, ml_dtypes.bfloat16], ids=repr
)
def test_a_precision_has_every_spelling_of_its_format(spelling):
    x = tc.asarray([[1 + 2**-10]])
    assert tc.matmul(x, x, precision=spelling).item() == 1
    assert tc.matmul(x, x, precision="FP32").item() == (1 + 2**-10) ** 2
    with tc.policy(precision=spelling):
        assert tc.current_policy().precision == "bfloat16" and (x @ x).item() == 1
    assert tc.Metric("cosine", precision=spelling) == tc.Metric("cosine", precision="bfloat16")


@pytest.mark.parametrize("other", ["fp16", tc.float64, "bf16x2", 16, ["bf16"]], ids=repr)
def test_other_formats_are_no_precision(other):
    with pytest.raises(ValueError, match="precision must be one of"):
        tc.policy(precision=other)


def test_a_choice_has_any_letter_case():
    with tc.policy(rounding="Toward-Zero", overflow="RAISE", precision="TF32", allocator="Direct"):
        now = tc.current_policy()
    chosen = now.rounding, now.overflow, now.precision, now.allocator
    assert chosen == ("toward_zero", "raise", "tf32", "direct")
    assert tc.asarray([0.5]).astype("INT4", rounding="UP").tolist() == [1]
    assert tc.Scheme("INT8", block="Row", scale_rule="SEARCH") == "int8:row:search"
    fields = {"exponent_bits": 3, "mantissa_bits": 1, "specials": "FN"}
    assert tc.finfo(tc.register_float("habits_e3m1", **fields)).specials == "fn"
    assert tc.isdtype("BF16", "Real Floating") and tc.CreationOptions(kind="Int").kind == "int"


def test_torchs_objects_are_options_too():
    torch = pytest.importorskip("torch")
    assert tc.zeros(1, options=torch.bfloat16).dtype is tc.bfloat16
    assert tc.zeros(1, options=torch.device("cpu")).device == "cpu"
