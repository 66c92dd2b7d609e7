"""Every public function, with its tensors in every place, against the same call on the CPU."""

import copy
import pickle
import re
from functools import cache
from tempfile import TemporaryDirectory

import numpy
import pytest

import tensorcore as tc
from tensorcore._backend.cuda.runtime import library

# The arguments are those of `argument`, and `d` is their device.
CALLS = """
x + y; 2 - x; x * 2; x == y; -x; m & m; 1 in x
o.__iadd__(x); o.__imatmul__(s); tc.add(x, y, out=o); tc.add(1, 2, out=o[0, 0])
tc.where(m, x, y, out=o); tc.where(m, 1, 2.0); tc.clip(x, y, v, out=o); tc.clip(x, 1, 2)
tc.conj(x, out=o); tc.real(x, out=o); tc.imag(x, out=o); tc.nan_to_num(x, out=o); x.real; x.imag
tc.asarray(x); tc.asarray(x, "float16"); tc.asarray(x, copy=True); tc.asarray([v, v])
tc.astype(x, "int8"); tc.astype(x, o.dtype, out=o); x.astype(o.dtype, out=o); x.view("uint8")
x.astype("float4_e2m1fn", rounding="stochastic", rng=rng); x.astype("int3", overflow="raise")
tc.zeros_like(x); tc.ones_like(x); tc.empty_like(x).shape; tc.full_like(x, 2); tc.full_like(x, v)
tc.zeros(2, device=d); tc.ones(2, device=d); tc.empty(0, device=d); tc.full(2, 1.5, device=d)
tc.eye(2, device=d); tc.arange(3, device=d); tc.linspace(0, 1, 3, device=d); tc.from_dlpack(x)
type(tc.memory_stats(d))
tc.arange(x[0, 0], device=d); tc.linspace(x[0, 0], 2, 3, device=d); tc.full((2, 3), v, device=d)
x.copy(); copy.deepcopy(x); pickle.loads(pickle.dumps(x)).tolist(); x.to_device(d); x.tobytes()
x.tolist(); x.numpy().tolist(); x[0, 0].item(); float(x[0, 0]); int(x[0, 0]); bool(x[0, 0])
complex(x[0, 0]); [5, 6, 7][i[0]]; format(x[0, 0], ".1f"); repr(x)[:9]; str(x)[:9]; bytes(x)
list(x)
x.dtype; x.shape; x.ndim; x.size; x.nbytes; x.device is d; x.T; x.mT; x.reshape(-1); saved(x, d)
tc.result_type(x, 1); tc.can_cast(x, "float64"); tc.finfo(x).bits; tc.iinfo(i).bits
x[1]; x[::-1, 1:]; x[i]; x[i, i]; x[m]; x[:, i[0]]; x[None, ..., i]; x[True]
stored(o, ..., x); stored(o, i, v); stored(o, m, 2); stored(o, (i, i), 1); stored(o, m, v[0])
tc.take(x, i, axis=1); tc.take_along_axis(x, j); tc.nonzero(x); tc.repeat(x, i, axis=0)
tc.concat([x, y]); tc.stack([x, y]); tc.unstack(x); tc.tile(x, (2,)); tc.repeat(x, 2); tc.roll(x, 1)
tc.broadcast_arrays(x, v); tc.broadcast_to(v, (2, 3)); tc.meshgrid(v, w); tc.flip(x); tc.squeeze(x)
tc.expand_dims(x); tc.moveaxis(x, 0, 1); tc.permute_dims(x, (1, 0)); tc.matrix_transpose(x)
tc.reshape(x, (-1,)); tc.tril(x); tc.triu(x); tc.diff(x, prepend=y); tc.diff(x, append=y)
tc.diff(x); tc.pad(x, 1); tc.pad(x, (2, 1), "reflect"); tc.split(x, [1], axis=-1); tc.one_hot(i)
tc.put_along_axis(o, j, v[0]) or o; tc.add_at(o, i, x) or o; tc.isclose(x, y); tc.allclose(x, y)
tc.attention(x, s, s, mask=m); tc.attention(x, q, q, causal=True); tc.rope(x[:, :2], i)
tc.einsum("ab,bc,c->a", x, s, v); tc.einsum("ii", s); tc.bincount(i); tc.bincount(i, w)
tc.histogram(x, 3); tc.histogram(x, v, weights=y); tc.median(x); tc.quantile(x, t, axis=0)
tc.nanmedian(x); tc.nanquantile(x, t); tc.nansum(x); tc.nanprod(x); tc.nanmean(x); tc.nanvar(x)
tc.nanstd(x); tc.nanmin(x); tc.nanmax(x); tc.nanargmin(x); tc.nanargmax(x); tc.nancumsum(x)
tc.nancumprod(x); rng.choice(x, 3); rng.choice(3, 2, p=v); rng.choice(3, 2, False, device=d)
tc.fft.fft(v); tc.fft.ifft(v); tc.fft.rfft(v); tc.fft.irfft(v); tc.fft.hfft(v); tc.fft.ihfft(v)
tc.fft.fftn(x); tc.fft.ifftn(x); tc.fft.rfftn(x); tc.fft.irfftn(x); tc.fft.fftshift(x)
tc.fft.ifftshift(x); tc.fft.fftfreq(3, device=d); tc.fft.rfftfreq(3, device=d)
tc.sort(x); tc.argsort(x); tc.topk(x, 1); tc.searchsorted(v, x, sorter=k); tc.isin(x, v)
tc.isin(2, v); tc.searchsorted(v, 2); tc.unique_all(x); tc.unique_counts(x); tc.unique_inverse(x)
tc.unique_values(x); tc.count_nonzero(x); tc.softmax(x); tc.cumulative_sum(x, axis=0)
tc.cumulative_prod(v, include_initial=True); tc.sum(x); tc.prod(x); tc.mean(x); tc.var(x); tc.std(x)
tc.min(x); tc.max(x); tc.argmin(x); tc.argmax(x); tc.any(x); tc.all(x); x.sum(0); x.prod(0)
x.mean(0); x.var(0); x.std(0); x.min(0); x.max(0); x.argmin(0); x.argmax(0); x.any(0); x.all(0)
tc.fuse(tc.add)(x, y, out=o); tc.rms_norm(x, v); tc.layer_norm(x); tc.log_softmax(x)
tc.logsumexp(x)
x @ s; tc.matmul(x, s, out=o); tc.vecdot(x, y); tc.tensordot(x, s, axes=1, out=o); x @ v
tc.matmul(x, q.T, precision="int8:32")
tc.quantize(x, SCHEME, rounding="stochastic", rng=tc.random.default_rng(0))
tc.pairwise_distance(x); tc.pairwise_distance(x, y); tc.knn(x, s, 2, mask=n); tc.knn(v, s, 1)
tc.FlatIndex(s).search([[1, 2, 3]], 2); index.search(x, 2, n); grown(index, y).search(x, 1)
tc.knn_graph(s, 1); index.range_search(x, 3.5, n); index.ids; index.get([1, 0]); index.remove(1)
index.add(y, ids=[1, 7]); index.search(x, 3, among=[0], partial=True); index.storage
pickle.loads(pickle.dumps(index)).search([[1, 2, 3]], 1)[1].tolist()
tc.quantize(x, SCHEME); q.to_device(d); tc.add(i, [[1], [2]], out=o[:, :2])
tc.quantize(x, SCHEME, covariance=[[2, 1, 0], [1, 2, 0], [0, 0, 1]]).dequantize()
tc.QuantizedTensor(codes, scales, SCHEME); q.dequantize("float16"); q.T; q.mT; q[0]; q[i]; list(q)
q.codes; q.scales; q.zero_points; q.tensor_scale; q.axis; q.scheme; q.nbytes; saved(q, d)
q.take(i).dequantize(); q.copy().dequantize(); q.concat([q, q]).dequantize(); q.offsets
q.super_scales; q.super_offsets; q.scale_offset; q.permutation; list(q.planes())
q.map_planes(copy.deepcopy).dequantize()
saved(x, d, tc.load_weights); saved(q, d, tc.load_weights)
q @ s; x @ q.T; q + x; tc.knn(x, q, 1); copy.deepcopy(q); pickle.loads(pickle.dumps(q)).shape
linalg.cholesky(s); linalg.det(s); linalg.slogdet(s); linalg.inv(s); linalg.solve(s, v)
linalg.eig(s)[0]; linalg.eigh(s)[0]; linalg.eigvals(s); linalg.eigvalsh(s); linalg.svdvals(x)
linalg.svd(x).S; linalg.qr(x).R[0, 0] * linalg.qr(x).Q[0, 0]; linalg.pinv(x); linalg.pinv(x, rtol=t)
linalg.matrix_rank(x)
linalg.matrix_rank(x, rtol=t); linalg.matrix_power(s, 0); linalg.matrix_power(s, 2)
linalg.matrix_power(s, -1); linalg.cross(x, y); linalg.outer(v, w); linalg.diagonal(x)
linalg.trace(x); linalg.vector_norm(x); linalg.matrix_norm(x); linalg.matrix_norm(x, ord=2)
rng.random(2, device=d); rng.standard_normal(2, device=d); rng.uniform(x, h); rng.normal(x, h)
rng.exponential(h); rng.truncated_normal(x, h); rng.bernoulli(t); rng.integers(i, high)
rng.permutation(x); rng.permutation(3, device=d); rng.uniform(size=2, device=d)
tc.sum([v, v]); tc.concat([x, [v]]); tc.matmul([[1.0]], [[1]], out=o[:1, :1])
tc.vecdot([1.0], [2], out=o[0, 0]); tc.tensordot([1.0], [2], axes=1, out=o[0, 0])
tc.where([True], [1], [2], out=o[0, :1]); tc.clip([1.0], 0, 2, out=o[0, :1])
tc.logical_and([1], 2, out=o[0, :1])
tc.random.seed(1, device=d) or tc.random.uniform(x, h); numpy.asarray(x); len(x)
numpy.add(x, y, out=o); numpy.negative(x); numpy.ones(3, "float32") + x
numpy.add(q, q); numpy.sqrt(abs(q)); numpy.negative(q); numpy.ones((1, 2), "float32") @ q
numpy.matmul(x, s, out=o); numpy.sum(x); numpy.mean(x, axis=0); numpy.max(x); numpy.shape(x)
"""
CALLS = re.split("; |\n", CALLS.strip())
# These take no array, and make none on a device of the caller's choosing.
WITHOUT_ARRAYS = """
broadcast_shapes current_policy current_stream device dtype dtypes empty_cache frombuffer isdtype
instruction_set instruction_sets load_metadata policy register_float scheme schemes default_rng
set_default_device metric width
compare convert
"""

SCHEME = tc.Scheme("int4", block=2)
# These take each of the KINDS.
VALUES = {
    "x": [[1, 0, 3], [2, 2, 1]],
    "y": [[2, 1, 1], [3, 1, 2]],
    "o": [[1, 1, 1], [1, 1, 1]],
    "s": [[4, 1, 0], [1, 3, 1], [0, 1, 2]],
    "v": [1, 2, 3],
    "w": [3, 1],
}
OTHERS = {
    "h": [[4.0, 5.0, 6.0], [7.0, 8.0, 9.0]],
    "t": 0.25,
    "i": [1, 0],
    "j": [[2], [0]],
    "k": [0, 1, 2],
    "high": [5, 9],
    "m": [[True, False, True], [False, False, True]],
    "n": [True, False, True],
}
ARRAYS = {*VALUES, *OTHERS, "q", "codes", "scales", "index"}
KINDS = {
    "float32": lambda x: x,
    "packed": lambda x: x.astype("float4_e2m1fn"),
    "lanes": lambda x: tc.stack([x, x], axis=-1).astype("bfloat16").view("bfloat16x2")[..., 0],
    "complex": lambda x: x.astype("complex64"),
    "quantized": lambda x: tc.quantize(x, SCHEME),
    "0-d": lambda x: x.reshape(-1)[0],
    "empty": lambda x: x[:0],
}


def argument(name, kind, device):
    if name in OTHERS:
        return tc.asarray(OTHERS[name], device=device)
    if name == "index":
        return tc.FlatIndex(argument("s", "float32", device), copy=True)
    if name not in VALUES:
        q = argument("x", "quantized", device)
        return q if name == "q" else getattr(q, name)
    make = KINDS["float32" if (name, kind) == ("o", "quantized") else kind]
    return make(tc.asarray(VALUES[name], "float32", device="cpu")).to_device(device)


@cache
def names_in(call):
    return sorted(ARRAYS.intersection(re.findall(r"(?<![.\w])\w+\b(?!=)", call)))


def stored(target, key, value):
    target[key] = value
    return target


def grown(index, rows):
    index.add(rows)
    return index


def saved(x, device, load=tc.load):
    with TemporaryDirectory() as folder:
        tc.save(f"{folder}/x", {"x": x})
        return load(f"{folder}/x", device=device)["x"]


def outcome(call, kind, device, default="cpu", **given):
    """What the call returns or raises."""
    arrays = {name: argument(name, kind, device) for name in names_in(call)}
    modules = {"tc": tc, "linalg": tc.linalg, "numpy": numpy, "copy": copy, "pickle": pickle}
    others = {"d": tc.device(device), "rng": tc.random.default_rng(1), **modules}
    try:
        with tc.policy(device=default):
            return eval(call, globals() | others | arrays | given)
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        return error


def check_same(result, expected, device, call):
    assert type(result) is type(expected), (call, result, expected)
    if isinstance(result, tc.QuantizedTensor):
        check_same((result.codes, result.scales), (expected.codes, expected.scales), device, call)
    elif isinstance(result, tc.Tensor):
        assert result.device is tc.device(device), call
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), call
        numpy.testing.assert_allclose(result.tolist(), expected.tolist(), 1e-5, 1e-6, err_msg=call)
    elif isinstance(result, list | tuple):
        for ours, theirs in zip(result, expected, strict=True):
            check_same(ours, theirs, device, call)
    else:
        assert repr(result) == repr(expected), call


@pytest.fixture
def last_gpu(gpu):
    return f"cuda:{library.device_count() - 1}"


def test_the_calls_cover_every_public_function():
    classes = (tc.Tensor, tc.QuantizedTensor, tc.FlatIndex)
    members = {name: getattr(owner, name) for owner in classes for name in dir(owner)}
    for module in (tc, tc.fft, tc.linalg, tc.random):
        for name in dir(module):
            member = getattr(module, name)
            # The elementwise functions differ only in their kernels.
            if callable(member) and not isinstance(member, type | type(tc.add)):
                members[name] = member
    covered = {*re.findall(r"\.(\w+)", " ".join(CALLS)), *WITHOUT_ARRAYS.split(), "save", "load"}
    assert not {name for name in members if name[0] != "_"} - covered
    assert not [call for call in CALLS if isinstance(outcome(call, "float32", "cpu"), Exception)]


@pytest.mark.parametrize("kind", KINDS)
def test_results_are_the_cpus_and_stay_beside_their_operands(last_gpu, kind):
    places = [(last_gpu, "cpu")]
    if kind == "float32":
        places += [(last_gpu, "cuda"), ("cpu", "cuda"), ("cuda_host", "cuda")]
    for call in CALLS:
        if kind == "float32" or VALUES.keys() & names_in(call):
            expected = outcome(call, kind, "cpu")
            for device, default in places:
                result = outcome(call, kind, device, default)
                # A quantized tensor has no method for NumPy's reductions to call.
                if kind != "quantized" or "runs on the host" not in repr(result):
                    check_same(result, expected, device, call)


@pytest.mark.parametrize("plain", [tc.Tensor.tolist, tc.Tensor.numpy])
def test_lists_and_numpy_arrays_join_the_tensors(last_gpu, plain):
    for call in (call for call in CALLS if len(names_in(call)) > 1):
        for name in set(names_in(call)) - {"q", "index"}:
            expected, result = (
                outcome(call, "float32", device, **{name: plain(argument(name, "float32", "cpu"))})
                for device in ("cpu", last_gpu)
            )
            if "runs on the host" not in repr(result):
                check_same(result, expected, last_gpu, f"{call} with a plain {name}")


@pytest.mark.parametrize("kind", ["float32", "quantized"])
def test_an_operand_on_another_device_is_refused(last_gpu, kind):
    pairs = {("cuda:0", "cpu"), ("cpu", "cuda:0"), ("cpu", "cuda_host"), ("cuda:0", last_gpu)}
    for call in (call for call in CALLS if len(names_in(call)) > 1):
        if isinstance(outcome(call, kind, "cpu"), Exception):
            continue
        for name in names_in(call):
            for here, there in pairs - {("cuda:0", "cuda:0")}:
                error = outcome(call, kind, here, **{name: argument(name, kind, there)})
                assert isinstance(error, ValueError), (call, name, here, there)
                assert {here, there} <= set(re.findall(r"\w+(?::\d)?", str(error))), (call, error)


def test_a_quantized_tensor_shows_its_device(gpu):
    assert repr(argument("q", "quantized", gpu)).endswith(", device='cuda:0')")


@pytest.mark.parametrize("kind", ["float32", "quantized"])
def test_numpys_ufuncs_never_copy_to_the_host_unasked(gpu, kind):
    x = argument("x", kind, gpu)
    assert numpy.add(x, x).device is gpu
    for call in (numpy.cbrt, numpy.add.reduce, lambda x: numpy.sum(x, initial=1)):
        with pytest.raises(TypeError, match="runs on the host, and the tensor is on cuda:0"):
            call(x)


@pytest.mark.parametrize("kind", ["float32", "quantized"])
def test_numpys_other_functions_work_on_a_copy_on_the_host(gpu, kind):
    x = argument("x", kind, gpu)
    assert numpy.median(x) == numpy.median(numpy.asarray(x))


def test_a_sequence_of_tensors_goes_where_its_first_is(gpu):
    here, there = tc.asarray([1.0], device="cpu"), tc.asarray([2.0], device=gpu)
    for pair in ([here, there], [there, here]):
        joined = tc.asarray(pair)
        assert joined.device is pair[0].device and joined.tolist() == [x.tolist() for x in pair]
        with pytest.raises(ValueError, match="one tensor is on"):
            tc.stack(pair)
