"""Round trips with torch, JAX and tvm-ffi."""

import numpy as np
import oracle
import pytest

import tensorcore as tc

pytestmark = pytest.mark.cpu_only

COMMON = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "bfloat16"]
COMMON += ["float32", "complex64", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"]
COMMON += ["float8_e5m2fnuz", "float8_e8m0fnu"]
VALUES = [[1, 2, 4], [4, 1, 2]]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jnp():
    return pytest.importorskip("jax.numpy")


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", [*COMMON, "int64", "uint64", "float64", "complex32", "complex128"])
def test_torch_shares_both_ways(torch, name):
    x = tc.asarray(VALUES, name).T[1:]
    theirs = torch.from_dlpack(x)
    assert (theirs.dtype, theirs.stride()) == (getattr(torch, name), (1, 3))
    assert tc.dtype(theirs.dtype) is x.dtype
    assert theirs.to(torch.complex64).tolist() == x.tolist()
    for value, back in ((8, tc.from_dlpack(theirs)), (16, tc.asarray(theirs, copy=False))):
        assert (back.dtype, back.tolist()) == (x.dtype, x.tolist())
        back[0, 1] = value = False if name == "bool" else value
        assert x[0, 1].item() == value


def test_torch_takes_fp4_in_pairs(torch):
    x = tc.asarray([0.5, 1, 1.5, 2], "e2m1")
    theirs = torch.from_dlpack(x.view("float4_e2m1fnx2"))
    assert (theirs.dtype, theirs.view(torch.uint8).tolist()) == (
        torch.float4_e2m1fn_x2,
        [0x21, 0x43],
    )
    assert tc.asarray(theirs).dtype is tc.dtype(theirs.dtype)
    assert tc.from_dlpack(theirs).view("e2m1").tolist() == x.tolist()


def test_a_reversed_tensor_reaches_torch(torch):
    assert torch.from_dlpack(tc.asarray([1, 2, 3])[::-1]).tolist() == [3, 2, 1]


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_edge_shapes(torch, jnp, shape):
    for library in (torch, jnp):
        assert tc.from_dlpack(library.from_dlpack(tc.zeros(shape, "bf16"))).shape == shape


def test_torch_tensors_as_values(torch):
    row = torch.tensor([1.5, -2], dtype=torch.bfloat16)
    out = tc.zeros((2, 2), "int4")
    out[:] = row
    assert out.tolist() == tc.asarray([row, row], "int4").tolist() == [[1, -2]] * 2
    assert tc.asarray(row, copy=True).numpy().ctypes.data != row.data_ptr()


def test_torchs_lazy_state_is_never_dropped(torch):
    conjugated = torch.tensor([1 + 2j]).conj()
    learning = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    for source, hint in ((conjugated, "conj"), (conjugated.imag, "neg"), (learning, "detach")):
        for function in (tc.asarray, tc.from_dlpack):
            with pytest.raises((BufferError, RuntimeError), match=hint):
                function(source)


@pytest.mark.parametrize("name", [*COMMON, "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"])
def test_jax_both_ways(jnp, name):
    x = tc.asarray(VALUES, name)
    theirs = jnp.from_dlpack(x)
    assert tc.dtype(theirs.dtype) is tc.dtype(getattr(jnp, name)) is x.dtype
    assert np.asarray(theirs).tobytes() == x.tobytes()
    for back in (tc.from_dlpack(theirs), tc.asarray(theirs)):
        assert (back.dtype, back.tolist()) == (x.dtype, x.tolist())
        assert back.numpy().ctypes.data == theirs.unsafe_buffer_pointer()
        with pytest.raises(ValueError, match="read-only"):
            back[0] = 1


def test_jax_takes_read_only_and_transposed_tensors(jnp):
    x = tc.frombuffer(bytes(range(6)), "int8", shape=(2, 3))
    for view in (x, x.copy().T, x.copy()[:, ::-1]):
        assert jnp.from_dlpack(view).tolist() == view.tolist()


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "float4_e2m1fn"])
def test_jaxs_narrow_formats(jnp, name):
    values = [[0, 1, 1], [1, 0, 1], [1, 1, 1]]
    theirs = jnp.asarray(values, getattr(jnp, name))
    assert (tc.asarray(theirs).dtype.name, tc.asarray(theirs).tolist()) == (name, values)
    if name == "float4_e2m1fn":
        assert tc.from_dlpack(theirs).tolist() == values


@pytest.mark.parametrize(
    "name",
    [
        "int1",
        "int3",
        "uint4",
        "float4_e2m1fn",
        "float6_e2m3fn",
        "float6_e3m2fn",
        "int4x32",
        "float32x4",
    ],
)
def test_tvm_takes_packed_formats_and_lanes(name):
    tvm_ffi = pytest.importorskip("tvm_ffi")
    x = tc.frombuffer(bytearray(np.random.default_rng(0).bytes(200)), name, shape=(2, 5))
    theirs = tvm_ffi.from_dlpack(x)
    assert (str(theirs.dtype), tuple(theirs.shape)) == (name, (2, 5))
    backs = [tc.from_dlpack(theirs), tc.asarray(theirs)]
    x[1] = x[0]
    for back in backs:
        assert back.dtype is x.dtype
        assert (oracle.codes_of(back) == oracle.codes_of(x)).all()


def samples():
    for format in (*tc.dtypes(), tc.dtype("float32x2"), tc.dtype("int4x2")):
        yield tc.asarray(np.array([[1, 2], [2, 1]]), format)
    yield tc.quantize([[1, 2], [2, 1]], "mxfp4")


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", ["asarray", "as_tensor", "tensor", "from_dlpack"])
def test_torch_gets_the_values_or_raises(torch, name):
    taken = set()
    for x in samples():
        try:
            theirs = getattr(torch, name)(x)
        except (BufferError, RuntimeError, TypeError):
            continue
        assert theirs.to(torch.complex128).tolist() == x.tolist(), x
        taken.add(x.dtype.name)
    assert name == "asarray" or taken >= set(COMMON)


def test_torch_never_writes_to_read_only_memory(torch):
    data = bytes(range(1, 5))
    x = tc.frombuffer(data, "uint8")
    for take in (torch.from_dlpack, torch.as_tensor):
        take(x).zero_()
        assert list(data) == [1, 2, 3, 4]


@pytest.mark.parametrize("name", [*COMMON, "int64", "int3", "int4", "float4_e2m1fn", "mxfp4"])
def test_jax_asarray_gets_the_values(jnp, name):
    x = tc.quantize(VALUES, name) if name == "mxfp4" else tc.asarray(VALUES, "int8").astype(name)
    for view in (x, x[:, ::2]):
        assert jnp.asarray(view).tolist() == jnp.array(view).tolist() == np.asarray(view).tolist()
    assert name not in COMMON or jnp.asarray(x).dtype.name == name
