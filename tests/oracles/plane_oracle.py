"""Quantized tensors of random planes, and their values in plain NumPy, from the written rule."""

import numpy as np
from oracle import from_codes, is_integer, round_to, values_of

import tensorcore as tc

UNEVEN = [-2.5, -0.3, 0.0, 0.1, 1.7]
BYTE_TABLE = np.sinh(np.linspace(-2, 2.1, 256))

# With the named ones, these reach each field, and each pair of fields that share code.
UNNAMED = {
    "short codebook": tc.Scheme("uint3", block=7, codebook=UNEVEN),
    "long codebook": tc.Scheme("uint8", block="row", codebook=BYTE_TABLE, offset=True),
    "float offset": tc.Scheme("float8_e4m3fn", block="tensor", scale="bfloat16", offset=True),
    "odd nested": tc.Scheme(
        "int16", block=5, offset=True, scale=tc.Scheme("float6_e2m3fn", block=3)
    ),
    "tiles": tc.Scheme("float8_e4m3fn", block=(4, 16)),
    "tiles with zero points": tc.Scheme("int4", block=(3, 8), zero_point=True, tensor_scale=True),
    "tiles with offsets": tc.Scheme("uint2", block=(5, 32), offset=True),
    "permuted": tc.Scheme("uint4", block=16, scale="float16", zero_point=True, permuted=True),
    "permuted nested": tc.scheme("q4_k").replace(permuted=True),
    "flat": tc.scheme("nf4").replace(
        block=16, scale=tc.Scheme("uint8", block=6, codebook=BYTE_TABLE), flat_scales=True
    ),
}


def random_tensor(scheme, shape, axis=-1, seed=0):
    """Every plane is finite and takes both signs, if its format has them."""
    scheme, axis, rng = tc.scheme(scheme), axis % len(shape), np.random.default_rng(seed)
    planes = {}
    for plane in scheme.stored_planes:
        size, format = plane.shape(shape, axis), plane.dtype
        if plane.role == "permutation":
            values = rng.permutation(shape[axis])
        elif plane.role == "codes" and scheme.codebook:
            values = rng.integers(0, len(scheme.codebook), size)
        elif plane.role == "zero_points":
            values = rng.integers(0, 8, size)
        elif is_integer(format):
            planes[plane.role] = from_codes(rng.integers(0, 1 << format.bits, size), format)
            continue
        else:
            values = rng.standard_normal(size)
            is_positive = plane.role == "tensor_scale" or tc.finfo(format).min > 0
            values = np.abs(values) + 0.1 if is_positive else values
        planes[plane.role] = tc.asarray(np.asarray(values)).astype(format, overflow="saturate")
    return tc.QuantizedTensor(**planes, scheme=scheme, axis=axis)


def plane_values(q, dtype="float32"):
    """What `q.dequantize(dtype)` must give, as float64."""
    scheme, axis = q.scheme, q.axis
    planes = {role: values_of(plane) for role, plane in q.planes().items()}
    planes = {
        role: plane if plane.ndim < q.ndim else np.moveaxis(plane, axis, -1)
        for role, plane in planes.items()
    }
    shape = planes["codes"].shape
    rows, columns = scheme.block if isinstance(scheme.block, tuple) else (1, scheme.block)

    def spread(plane):
        if isinstance(columns, str):
            return np.broadcast_to(plane, shape)
        if q.ndim > 1:
            plane = plane[..., np.arange(shape[-2]) // rows, :]
        return plane[..., np.arange(shape[-1]) // columns]

    def looked_up(codes, codebook):
        return np.float32(codes) if codebook is None else np.float32(codebook)[codes]

    def per_block(role):
        inner = scheme.scale
        if not isinstance(inner, tc.Scheme):
            return np.float32(planes[role])
        numbers, supers = looked_up(planes[role], inner.codebook), planes[f"super_{role}"]
        if scheme.flat_scales:
            places = np.arange(numbers.size).reshape(numbers.shape) // inner.block
            return numbers * np.float32(supers)[places] + np.float32(planes["scale_offset"])
        return numbers * np.float32(supers)[..., np.arange(numbers.shape[-1]) // inner.block]

    if scheme.codebook or scheme.offset or isinstance(scheme.scale, tc.Scheme):
        values = spread(per_block("scales")) * looked_up(planes["codes"], scheme.codebook)
        values = values + spread(per_block("offsets")) if scheme.offset else values
    else:
        points = spread(planes["zero_points"]) if scheme.zero_point else 0
        values = (np.float64(planes["codes"]) - points) * spread(planes["scales"])
        values = values * planes.get("tensor_scale", 1)
    if scheme.permuted:
        values = values[..., np.argsort(planes["permutation"])]
    values = np.moveaxis(np.float64(values), -1, axis)
    return values if tc.dtype(dtype).bits == 64 else round_to(values, dtype)
