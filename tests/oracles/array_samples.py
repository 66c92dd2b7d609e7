"""Random tensors of any format and layout, each beside its codes in NumPy."""

import numpy
import pytest

import tensorcore as tc

E5M6 = tc.register_float("arrays_e5m6", exponent_bits=5, mantissa_bits=6)
E2M2 = tc.register_float("arrays_e2m2", exponent_bits=2, mantissa_bits=2, specials="fnuz")
# One format for each way of storing an element.
STORAGES = [
    *("uint1", "int3", "float4_e2m1fn", "float6_e3m2fn", "float8_e5m2", "bfloat16", "float32"),
    *("int64", "complex32", "complex128", "int4x2", "int3x5", "float16x3", E5M6.name),
]


def emulating(formats, *few):
    """Parameters of which an emulated GPU takes only a few."""
    return [f if str(f) in few else pytest.param(f, marks=pytest.mark.large) for f in formats]


def bits_of(tensor):
    """An array of the tensor's shape, with each element's bits along one more axis."""
    width = tensor.dtype.bits * tensor.dtype.lanes
    stream = numpy.unpackbits(numpy.frombuffer(tensor.tobytes(), "u1"), bitorder="little")
    return stream[: tensor.size * width].reshape(*tensor.shape, width)


def codes_of(tensor):
    """Each element's bits as one opaque NumPy item, which NumPy can move but not change."""
    bits = bits_of(tensor)
    return bits.copy().view(f"V{bits.shape[-1]}")[..., 0]


def random_shape(rng, ndim=None, shortest=0, longest=5):
    ndim = rng.integers(5) if ndim is None else ndim
    lengths = rng.integers(1, longest + 1, ndim)
    return tuple(numpy.where(rng.random(ndim) < 0.06, shortest, lengths).tolist())


def random_tensor(rng, format, shape):
    """Random bits: packed, or in a view with shuffled, stepped and reversed axes."""
    format = tc.dtype(format)
    plain = rng.random() < 0.3
    order = numpy.arange(len(shape)) if plain else rng.permutation(len(shape))
    steps = [1 if plain else int(rng.choice([1, 1, 2, -1])) for _ in shape]
    margin = 0 if plain else int(rng.integers(2))
    lengths = [shape[axis] * abs(step) + margin for axis, step in zip(order, steps, strict=True)]
    nbytes = -(-int(numpy.prod(lengths)) * format.bits * format.lanes // 8)
    base = tc.frombuffer(bytearray(rng.bytes(nbytes)), format, shape=lengths)
    base = base.to_device(tc.current_policy().device)
    view = base[(slice(margin, None),) * len(shape)][tuple(slice(None, None, s) for s in steps)]
    return tc.permute_dims(view, numpy.argsort(order).tolist())


def assert_codes(tensor, format, expected):
    assert type(tensor) is tc.Tensor
    assert tensor.dtype is tc.dtype(format)
    assert tensor.shape == expected.shape
    assert codes_of(tensor).tobytes() == expected.tobytes()
