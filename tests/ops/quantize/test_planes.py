"""Codebooks, offsets, quantized scales, tiles and permutations: their records and their values."""

import json
import pickle

import numpy as np
import pytest
from oracle import assert_same, from_codes, values_of
from plane_oracle import UNEVEN, UNNAMED, plane_values, random_tensor

import tensorcore as tc
from tensorcore._index import storage
from tensorcore._ops.elementwise import chunks

s = np.s_
# Values and bytes of a block in the format's own container.
CONTAINERS = {
    **{"q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34)},
    **{"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176)},
    **{"q6_k": (256, 210), "iq4_nl": (32, 18), "iq4_xs": (256, 136)},
    **{"nf4": (64, 36), "sign": (128, 18)},
}
SCHEMES = {**{name: tc.scheme(name) for name in CONTAINERS}, **UNNAMED}
KINDS = {"q4_k": SCHEMES["q4_k"], "iq4_xs": SCHEMES["iq4_xs"], **UNNAMED}
every_scheme = pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
every_kind = pytest.mark.parametrize("scheme", KINDS.values(), ids=KINDS)


def floats(x):
    return x if isinstance(x, tc.Tensor) else x.dequantize()


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_named_scheme_is_as_small_as_in_its_container(name):
    values, size = CONTAINERS[name]
    scheme = tc.scheme(name.upper())
    assert (scheme.name, scheme.bits_per_value) == (name, 8 * size / values)
    assert random_tensor(scheme, (3, 512)).nbytes == 3 * 512 // values * size


@every_scheme
def test_a_scheme_is_a_value(scheme):
    copies = eval(repr(scheme), {"Scheme": tc.Scheme}), pickle.loads(pickle.dumps(scheme))
    assert {scheme, *copies, scheme.replace()} == {scheme}
    assert list(SCHEMES.values()).count(scheme) == 1


def test_spellings():
    assert tc.scheme("E4M3FN:128X128") == tc.Scheme("float8_e4m3fn", block=(128, 128))
    assert tc.scheme("uint4:1x32:f16:offset:search") == "q4_1"
    assert tc.scheme("nf4:128:bf16").codebook == tc.scheme("nf4").codebook
    assert tc.scheme("int4:permuted").permuted
    with pytest.raises(ValueError, match="scheme, not a dtype"):
        tc.dtype("Q4_K")


NESTED = tc.Scheme("int8", block=4)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"codebook": [1.0]}, ValueError, "2 to 16 values, not 1"),
        ({"codebook": range(17)}, ValueError, "2 to 16 values, not 17"),
        ({"codebook": [1, 1]}, ValueError, "two different"),
        ({"codebook": [0, float("nan")]}, ValueError, "finite"),
        ({"codebook": [0, 10**400]}, ValueError, "finite"),
        ({"codebook": "nf4"}, TypeError, "real numbers"),
        ({"codebook": UNEVEN, "element": "int4"}, ValueError, "uint1 to uint8"),
        ({"codebook": UNEVEN, "zero_point": True}, ValueError, "no zero_point"),
        ({"offset": 1.5}, TypeError, "True or False"),
        ({"offset": True, "tensor_scale": True}, ValueError, "no tensor_scale"),
        ({"offset": True, "scale": "float64"}, ValueError, "does not hold float64"),
        ({"block": (2, 3, 4)}, ValueError, "rows, columns"),
        ({"block": (0, 4)}, ValueError, "length must be"),
        ({"block": (2, 4), "permuted": True}, ValueError, "both"),
        ({"block": "row", "scale": NESTED}, ValueError, "must be lengths"),
        ({"scale": tc.scheme("q4_k")}, ValueError, "has only"),
        ({"scale": tc.scheme("nf4")}, ValueError, "only with flat_scales"),
        ({"flat_scales": True}, ValueError, "needs quantized scales"),
        ({"flat_scales": True, "scale": NESTED, "offset": True}, ValueError, "no offsets"),
    ],
)
def test_bad_schemes(fields, error, message):
    with pytest.raises(error, match=message):
        tc.Scheme(**{"element": "uint4", **fields})


@every_kind
def test_each_plane_is_checked(scheme):
    planes = random_tensor(scheme, (9, 300)).planes()
    for role in list(planes)[1:]:
        plane = planes[role]
        for bad in (None, tc.stack([plane, plane]), plane.astype("complex64")):
            with pytest.raises((TypeError, ValueError), match=role):
                tc.QuantizedTensor(**{**planes, role: bad}, scheme=scheme)


@pytest.mark.parametrize("order", [[0, 0, 2], [0, 1, 3], [-1, 0, 1]])
def test_a_permutation_holds_each_index_once(order):
    codes, order = tc.zeros(3, dtype="int4"), tc.asarray(order, dtype="int32")
    with pytest.raises(ValueError, match="each of 0 to 2 once"):
        tc.QuantizedTensor(codes, tc.ones(1), "int4:permuted", permutation=order)


def test_a_code_past_the_codebook_is_nan():
    codes = tc.asarray([4, 5, 7], dtype="uint3")
    q = tc.QuantizedTensor(codes, tc.full(1, 2.0), UNNAMED["short codebook"])
    assert_same(q.dequantize(), np.float32([3.4, np.nan, np.nan]))


@every_scheme
def test_dequantizing(scheme):
    cases = [((6, 512), 1), ((7, 301), 1), ((2, 290, 11), 1), ((48, 3), 0), ((45,), 0), ((0, 9), 1)]
    for shape, axis in [*cases, ((3, 0), 1)]:
        q = random_tensor(scheme, shape, axis)
        for dtype in ("float32", "bfloat16") + ("float64", "float8_e5m2") * (shape[0] == 7):
            assert_same(q.dequantize(dtype), plane_values(q, dtype), None, (shape, dtype))


@pytest.mark.large
@pytest.mark.parametrize("name", ["q2_k", "q5_1", "odd nested", "long codebook", "permuted"])
@pytest.mark.parametrize("shape", [(2, 70001), (131, 768)])
def test_dequantizing_across_chunks(name, shape):
    q = random_tensor(SCHEMES[name], shape)
    assert_same(q.dequantize(), plane_values(q))


@pytest.mark.large
def test_a_result_larger_than_the_cache():
    q = random_tensor("q4_k", (8, 2049))
    many = q[None].map_planes(lambda plane: tc.broadcast_to(plane, (400, *plane.shape[1:])))
    assert many.dequantize().tobytes() == q.dequantize().tobytes() * 400


def fields(blocks, start, width, stride, count):
    """Unsigned fields of ggml's blocks. Those of `stride` bytes in a row share a bit position."""
    at, run = np.arange(count), 8 * stride // width
    found = blocks[:, start + stride * (at // run) + at % stride] >> width * (at % run // stride)
    return found & (1 << width) - 1


def ggml_planes(name, b):
    def half(at):
        return b[:, at : at + 2].astype(np.uint8).copy().view(np.float16)

    def nibbles(start, stride=16, count=32):
        return fields(b, start, 4, stride, count)

    if name in ("q4_k", "q5_k"):
        low, top = b[:, 4:12] & 63, b[:, 4:12] >> 6 << 4 | nibbles(12, 4, 8)
        fifth = name == "q5_k"
        codes = nibbles(16 + 32 * fifth, 32, 256) + 16 * fifth * fields(b, 16, 1, 32, 256)
        scales, offsets = (np.hstack([low[:, at], top[:, at]]) for at in (s[:4], s[4:]))
        return codes, scales, half(0), offsets, -half(2)
    return {
        "q4_0": lambda: (nibbles(2) - 8, half(0)),
        "q4_1": lambda: (nibbles(4), half(0), half(2)),
        "q5_0": lambda: (nibbles(6) + 16 * fields(b, 2, 1, 1, 32) - 16, half(0)),
        "q5_1": lambda: (nibbles(8) + 16 * fields(b, 4, 1, 1, 32), half(0), half(2)),
        "q8_0": lambda: (b[:, 2:], half(0)),
        "q2_k": lambda: (
            *(fields(b, 16, 2, 32, 256), b[:, :16] & 15, half(80)),
            *(b[:, :16] >> 4, -half(82)),
        ),
        "q3_k": lambda: (
            fields(b, 32, 2, 32, 256) + 4 * fields(b, 0, 1, 32, 256) - 4,
            nibbles(96, 8, 16) + 16 * fields(b, 104, 2, 4, 16) - 32,
            half(108),
        ),
        "q6_k": lambda: (
            nibbles(0, 64, 256) + 16 * fields(b, 128, 2, 32, 256) - 32,
            *(b[:, 192:208], half(208)),
        ),
        "iq4_nl": lambda: (nibbles(2), half(0)),
        "iq4_xs": lambda: (
            nibbles(8, 16, 256),
            nibbles(4, 1, 8) + 16 * fields(b, 2, 2, 1, 8) - 32,
            half(0),
        ),
    }[name]()


@pytest.mark.parametrize("name", [name for name in CONTAINERS if "q" in name])
def test_ggml_blocks_have_the_values_that_gguf_gives_them(name):
    gguf = pytest.importorskip("gguf")
    blocks = np.random.default_rng(0).integers(0, 256, (40, CONTAINERS[name][1]))
    scheme, planes = tc.scheme(name), {}
    for plane, part in zip(scheme.planes, ggml_planes(name, blocks), strict=True):
        is_half = part.dtype == np.float16
        mask = (1 << plane.dtype.bits) - 1
        planes[plane.role] = from_codes(part.view("u2") if is_half else part & mask, plane.dtype)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks.astype(np.uint8), gguf.GGMLQuantizationType[name.upper()])
    assert_same(tc.QuantizedTensor(**planes, scheme=scheme).dequantize(), expected)


@pytest.mark.large(keep_one_in=5)
@every_kind
@pytest.mark.parametrize("axis", [0, 2])
def test_any_index_gives_the_same_values(scheme, axis):
    shape = (290, 2, 11) if axis == 0 else (2, 11, 290)
    q = random_tensor(scheme, shape, axis)
    values = plane_values(q)
    entries = [1, -1, s[:], s[1:], s[4:10], s[32:100], s[256:], s[::-1], s[270:1:-7], s[8:2]]
    keys = [(*s[:, :][:before], entry) for before in range(3) for entry in entries]
    keys += [(), s[None], s[..., None], s[:, None], s[None, ..., None, 1], s[1, 1, 3], s[1, 1:, 5:]]
    for key in [*keys, [1, 0], ([0], [1])]:
        assert_same(floats(q[key]), values[key], None, key)
    assert_same(q.T.dequantize(), values.T)
    assert_same(floats(q.mT[1]), values.swapaxes(1, 2)[1])


@pytest.mark.parametrize(
    ("name", "key"), [("q4_k", s[2:, 256:]), ("tiles", s[4:, 16:]), ("permuted", s[1::2])]
)
def test_slices_of_whole_groups_and_transposes_are_views(name, key):
    q = random_tensor(SCHEMES[name], (10, 300))
    views = q[key], q.T[key[::-1]].T if isinstance(key, tuple) else q.T[:, key].T
    q.scales[...] = 1
    for view in views:
        assert_same(view.dequantize(), plane_values(q)[key])


@pytest.mark.large(keep_one_in=6)
@every_kind
def test_functions_see_the_values(scheme, monkeypatch):
    q = random_tensor(scheme, (21, 600))
    values = plane_values(q)
    monkeypatch.setattr(chunks, "chunk_values", lambda device: 4096)
    monkeypatch.setattr("tensorcore._ops.reduce.chunks._chunk_size", lambda source: 500)
    assert_same(chunks.in_chunks(tc.negative, [q], q.shape, q.device, None), -values)
    for axis in (0, 1, None):
        assert_same(tc.max(q, axis=axis), values.max(axis))
    assert_same(tc.argmin(q.T, axis=1), values.argmin(0))
    np.testing.assert_allclose(values_of(tc.var(q, axis=0)), values.var(0), rtol=1e-4)
    assert_same(tc.astype(q, "float16"), plane_values(q, "float16"))
    assert_same(tc.take(q, [[599], [3]], axis=1), values[:, [[599], [3]]])
    assert f"nbytes={q.nbytes}" in repr(q)


@every_kind
def test_a_tile_is_filled_from_any_corner(scheme):
    q = random_tensor(scheme, (12, 300))
    for row, column in ((0, 0), (5, 37)):
        tile = tc.zeros((6, 300 - 2 * column))
        q._dequantize_into(tile, (row, column))
        assert_same(tile, plane_values(q)[row : row + 6, column : 300 - column])


@every_kind
@pytest.mark.parametrize("shape", [(5, 300), (3, 2, 70), (0, 4)])
def test_files_and_pickles_keep_every_plane(scheme, shape, tmp_path):
    q = random_tensor(scheme, shape, axis=len(shape) % 3 // 2)
    tc.save(tmp_path / "q.safetensors", {"q": q})
    loaded = tc.load(tmp_path / "q.safetensors")["q"].to_device(q.device)
    for back in (loaded, pickle.loads(pickle.dumps(q.to_device("cpu")))):
        assert (back.scheme, back.axis, back.nbytes) == (scheme, q.axis, q.nbytes)
        assert_same(back.dequantize(), plane_values(q))


@every_scheme
def test_a_file_has_the_lowest_version_that_describes_it(scheme, tmp_path):
    tc.save(tmp_path / "q", {"t": tc.zeros(2, dtype="int4"), "q": random_tensor(scheme, (2, 8))})
    data = (tmp_path / "q").read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    version = json.loads(header["__metadata__"]["tensorcore"])["version"]
    assert version == (1 if scheme.name in ("q4_0", "q5_0", "q8_0") else 2)


@every_kind
def test_an_index_joins_segments_only_if_they_do_not_grow(scheme):
    first, second = random_tensor(scheme, (60, 256)), random_tensor(scheme, (61, 256))
    joined = storage.joined([storage.owned(first), second])
    if scheme.flat_scales or scheme.permuted or scheme.tensor_scale:
        assert joined is None or joined.scheme.scale_format.bits == 64
    else:
        assert_same(joined.dequantize(), np.vstack([plane_values(first), plane_values(second)]))
    if scheme.block_rows > 1 and not scheme.tensor_scale:
        # The first part ends inside a tile, so each row gets scales of its own.
        joined = storage.joined([second, first])
        assert joined.scheme.block_rows == 1
        assert_same(joined.dequantize(), np.vstack([plane_values(second), plane_values(first)]))
