"""A damaged file raises ValueError, with its cause."""

import copy
import io
import json
import random

import numpy as np
import pytest

import tensorcore as tc
from tensorcore._io.containers import npy_header as npy

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.safetensors"


def write(path, header, data=b"", length=None):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes((length or len(text)).to_bytes(8, "little") + text + data)


def entry(begin=0, end=4, dtype="F32", shape=(1,)):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize(
    ("header", "nbytes", "cause"),
    [
        (b'{"a": ', 0, "not valid JSON"),
        (b'{"\xff": 1}', 0, "not valid JSON"),
        (b'{"a":' + b"[" * 100_000, 0, "nested too deeply"),
        (b"[]", 0, "header is damaged"),
        (b'{"a": 1, "a": 2}', 0, "duplicate"),
        ({"__metadata__": {"a": 1}}, 0, "strings"),
        ({"a": 3}, 0, "'dtype' is missing"),
        ({"a": entry(dtype="Q4_K")}, 4, "'Q4_K' is unknown"),
        ({"a": entry(shape=[-1, -1])}, 4, "shape"),
        ({"a": entry(shape=[True])}, 4, "shape"),
        ({"a": entry(shape=[1] * 33)}, 4, "33 dimensions"),
        ({"a": entry(shape=[2**62, 2**62])}, 4, "does not match its offsets"),
        ({"a": entry(0, 0, shape=[0, 2**62, 2**62])}, 0, "tensor 'a'"),
        ({"a": entry(0, 2, "F4", [3])}, 2, "whole bytes"),
        ({"a": entry(4, 0)}, 4, "offsets"),
        ({"a": entry(-4, 0)}, 4, "offsets"),
        ({"a": entry(0.0, 4)}, 4, "offsets"),
        ({"a": entry(4, 8)}, 8, "gap"),
        ({"a": entry(), "b": entry(2, 6)}, 6, "overlap"),
        ({"a": entry()}, 3, "truncated"),
        ({"a": entry(0, 2**52, shape=[2**50])}, 4, "truncated"),
        ({"a": entry()}, 5, "1 extra bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_containers(path, header, nbytes, cause):
    write(path, header, bytes(nbytes))
    with pytest.raises(ValueError, match=rf"w\.safetensors: .*{cause}"):
        tc.load(path)


@pytest.mark.parametrize(
    ("length", "cause"), [(2**64 - 1, "too large"), (100_000_001, "too large"), (999, "truncated")]
)
def test_wrong_header_lengths(path, length, cause):
    write(path, {}, length=length)
    with pytest.raises(ValueError, match=cause):
        tc.load(path)


@pytest.mark.parametrize("length", [0x280, 0x8B1F, 101])
def test_lengths_that_look_like_other_files_or_misalign_the_data(path, length):
    write(path, json.dumps({"a": entry()}).encode().ljust(length), np.float32(1.5).tobytes())
    assert tc.load(path)["a"].astype("bf16").tolist() == [1.5]


@pytest.fixture
def rewrite(path):
    """Gives the description of a sound file, and a function that stores another in its place."""
    narrow = tc.register_float("fragile", exponent_bits=2, mantissa_bits=2)
    scheme = tc.Scheme("int4", block=2, zero_point=True, tensor_scale=True)
    tc.save(path, {"t": tc.zeros(3, narrow), "q": tc.quantize(np.ones((2, 4)), scheme)})
    whole = path.read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:start])

    def store(description):
        write(
            path, header | {"__metadata__": {"tensorcore": json.dumps(description)}}, whole[start:]
        )

    return json.loads(header["__metadata__"]["tensorcore"]), store


def changed(description, keys, value):
    record = description = copy.deepcopy(description)
    for key in keys[:-1]:
        record = record[key]
    record[keys[-1]] = value
    return description


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (["version"], 3, "version 3.*newer"),
        (["version"], 0, "reads versions 1 to 2$"),
        (["version"], "1", "'version' cannot be"),
        (["packed", "t", "shape"], [2**40], "does not match"),
        (["packed", "t", "dtype"], "fragile", "does not define it"),
        (["packed", "t", "dtype"], "int9", "unknown dtype"),
        (["packed", "t", "dtype", "exponent_bits"], 99, "exponent_bits"),
        (["packed", "gone"], {}, "missing from the file"),
        (["quantized", "q", "scales"], "gone", "missing from the file"),
        (["quantized", "q", "axis"], 2, "no axis 2"),
        (["quantized", "q", "scheme", "block"], 4, "need scales of shape"),
        (["quantized", "q", "scheme", "block"], [2, "row"], "block .* is not valid"),
        (["quantized", "q", "scheme", "block"], [2, 2, 2], "a tile is"),
        (["quantized", "q", "scheme", "codebook"], [0, "1"], "not a list of numbers"),
        (["quantized", "q", "scheme", "codebook"], [0, 1], "uint1 to uint8"),
        (["quantized", "q", "scheme", "permuted"], True, "'permutation'"),
        (["quantized", "q", "scheme", "offset"], 1, "'offset' cannot be"),
        (["quantized", "q", "scheme", "scale"], {"element": "int8"}, "'scale'"),
        (["quantized", "q", "scheme", "element"], "uint4", "do not match its scheme"),
    ],
)
def test_damaged_descriptions(path, rewrite, keys, value, cause):
    description, store = rewrite
    store(changed(description, keys, value))
    with pytest.raises(ValueError, match=cause):
        tc.load(path)


def key_paths(record, above=()):
    for key, value in record.items():
        yield (*above, key)
        if isinstance(value, dict):
            yield from key_paths(value, (*above, key))


def test_no_value_in_a_description_raises_anything_else(path, rewrite):
    description, store = rewrite
    refused = 0
    for keys in key_paths(description):
        for value in (None, -1, 10**30, 0.5, "", "t", [], [[]], {}):
            store(changed(description, keys, value))
            try:
                tc.load(path)
            except ValueError:
                refused += 1
    assert refused > 200


def test_no_changed_byte_raises_anything_else(path):
    tc.save(path, {"t": tc.zeros((2, 3), "int3"), "q": tc.quantize(np.ones((2, 20)), "nvfp4")})
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    for position in range(len(whole)):
        path.write_bytes(
            whole[:position] + bytes([rng.choice(b'019-"x\xff')]) + whole[position + 1 :]
        )
        try:
            tc.load(path)["q"].dequantize()
        except (ValueError, KeyError):  # KeyError: the byte was in the name
            refused += 1
    assert refused > len(whole) / 2


def test_a_sound_npy_of_too_many_axes_is_not_called_damaged():
    file = io.BytesIO()
    np.save(file, np.ones((1,) * 33))
    with pytest.raises(ValueError, match="33 dimensions"):
        npy.header_of_file(file.getbuffer())


@pytest.mark.parametrize("shard", ["w" * 256, "é" * 128, "w\0"])
def test_an_index_that_lists_an_impossible_name(tmp_path, shard):
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"w": shard}}))
    with pytest.raises(ValueError, match="not the name of a file"):
        tc.load(index)


def test_a_long_value_makes_no_long_message(path):
    tc.save(path, {"q": tc.quantize(tc.zeros(32), "mxfp4")})
    contents = path.read_bytes()
    end = 8 + int.from_bytes(contents[:8], "little")
    write(path, contents[8:end].replace(b"floor", b"floor" * 9999), contents[end:])
    with pytest.raises(ValueError, match="scale_rule must be") as refusal:
        tc.load(path)
    assert len(str(refusal.value)) < 1000
