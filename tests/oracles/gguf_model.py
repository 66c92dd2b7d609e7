"""GGUF in plain Python and NumPy: a builder that can also lie, and a decoder of most types."""

import struct
from math import prod
from typing import NamedTuple

import numpy as np

# Name: number, values in a block, bytes of a block.
PLAIN = {
    **dict(float32=(0, 1, 4), float16=(1, 1, 2), bfloat16=(30, 1, 2), float64=(28, 1, 8)),
    **dict(int8=(24, 1, 1), int16=(25, 1, 2), int32=(26, 1, 4), int64=(27, 1, 8)),
}
SCALAR = {
    **dict(q4_0=(2, 32, 18), q4_1=(3, 32, 20), q5_0=(6, 32, 22), q5_1=(7, 32, 24)),
    **dict(q8_0=(8, 32, 34), q2_k=(10, 256, 84), q3_k=(11, 256, 110), q4_k=(12, 256, 144)),
    **dict(q5_k=(13, 256, 176), q6_k=(14, 256, 210), iq4_nl=(20, 32, 18), iq4_xs=(23, 256, 136)),
    **dict(mxfp4=(39, 32, 17), nvfp4=(40, 64, 36), q1_0=(41, 128, 18), q2_0=(42, 64, 18)),
    **dict(tq1_0=(34, 256, 54), tq2_0=(35, 256, 66)),
}
GRIDS = {
    **dict(iq1_s=(19, 256, 50), iq1_m=(29, 256, 56), iq2_xxs=(16, 256, 66), iq2_xs=(17, 256, 74)),
    **dict(iq2_s=(22, 256, 82), iq3_xxs=(18, 256, 98), iq3_s=(21, 256, 110)),
}
QUANTIZED = SCALAR | GRIDS
TYPES = PLAIN | QUANTIZED

# The types of values, by number, as `struct` spells them. "s" is a string and "a" an array.
VALUE_CODES = "BbHhIif?saQqd"


class Tensor(NamedTuple):
    """`offset` is by default that which follows the tensor before."""

    name: str | bytes
    number: int
    shape: tuple
    data: bytes
    offset: int | None = None


def random_tensor(type, shape, name="w", seed=0):
    """Any bytes at all, except the one scale of each fp4 type that is no number."""
    number, block, nbytes = TYPES[type]
    count = prod(shape) // block
    data = np.random.default_rng(seed).integers(0, 256, (count, nbytes), np.uint8)
    scales = data[:, : {"mxfp4": 1, "nvfp4": 4}.get(type, 0)]
    scales[scales == 255] = 254
    return Tensor(name, number, shape, data.tobytes())


def floats(name, *values):
    return Tensor(name, 0, (len(values),), np.array(values, "<f4").tobytes())


def string(text):
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def bare_value(code, item):
    """An array is (the code of its items, the items)."""
    if code == "a":
        start = struct.pack("<IQ", VALUE_CODES.index(item[0]), len(item[1]))
        return start + b"".join(bare_value(item[0], each) for each in item[1])
    return string(item) if code == "s" else struct.pack(f"<{code}", item)


def pair(key, code, item):
    return string(key) + struct.pack("<I", VALUE_CODES.index(code)) + bare_value(code, item)


def build(tensors=(), pairs=(), version=3, alignment=32, counts=None):
    def padded(data):
        return data + bytes(-len(data) % alignment)

    header = struct.pack("<4sIQQ", b"GGUF", version, *(counts or (len(tensors), len(pairs))))
    header = bytearray(header + b"".join(pairs))
    data = b""
    for name, number, shape, contents, offset in tensors:
        fields = len(shape), *shape[::-1], number, len(data) if offset is None else offset
        header += string(name) + struct.pack(f"<I{len(shape)}QIQ", *fields)
        data += padded(contents)
    return bytes(padded(header) + data)


def split_keys(number, count, tensors):
    keys = ("split.no", "split.count", "split.tensors.count")
    return list(map(pair, keys, "HHi", (number, count, tensors)))


IQ4 = np.float32([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


@np.errstate(all="ignore")
def decode(type, data):
    """The float32 values of a type in SCALAR, a block to a row."""
    _, block, nbytes = SCALAR[type]
    raw = np.frombuffer(data, np.uint8).reshape(-1, nbytes)

    def fields(start, width, stride, count=block):
        """Each `stride` bytes hold that many fields in their low bits, then in the next bits."""
        i, group = np.arange(count), 8 * stride // width
        holders = raw[:, start + stride * (i // group) + i % stride]
        return (holders >> width * (i % group // stride) & (1 << width) - 1).astype(np.int16)

    def half(start):
        return raw[:, start : start + 2].copy().view("<f2").astype(np.float32)

    def spread(scales):
        return scales.repeat(block // scales.shape[1], axis=1)

    def six_bits(start, nibble):
        low = raw[:, start : start + 4]
        return np.hstack([low & 63, raw[:, 12:16] >> nibble & 15 | low >> 6 << 4])

    def less_minimum(codes, scales, minimums, start):
        return spread(half(start) * scales) * codes - spread(half(start + 2) * minimums)

    def digits(start, count, places):
        run = raw[:, start : start + count].astype(np.int16)
        return [run * 3**place % 256 * 3 // 256 for place in range(places)]

    match type:
        case "q1_0":
            return half(0) * (2 * fields(2, 1, 1) - 1)
        case "q2_0":
            return half(0) * (fields(2, 2, 1) - 1)
        case "tq1_0":
            return half(52) * (
                np.hstack(digits(0, 32, 5) + digits(32, 16, 5) + digits(48, 4, 4)) - 1
            )
        case "tq2_0":
            return half(64) * (fields(0, 2, 32) - 1)
        case "q4_0":
            return half(0) * (fields(2, 4, 16) - 8)
        case "q4_1":
            return half(0) * fields(4, 4, 16) + half(2)
        case "q5_0":
            return half(0) * (fields(6, 4, 16) + 16 * fields(2, 1, 1) - 16)
        case "q5_1":
            return half(0) * (fields(8, 4, 16) + 16 * fields(4, 1, 1)) + half(2)
        case "q8_0":
            return half(0) * raw[:, 2:].view(np.int8)
        case "q2_k":
            return less_minimum(fields(16, 2, 32), raw[:, :16] & 15, raw[:, :16] >> 4, 80)
        case "q3_k":
            scales = half(108) * (fields(96, 4, 8, 16) + 16 * fields(104, 2, 4, 16) - 32)
            return spread(scales) * (fields(32, 2, 32) + 4 * fields(0, 1, 32) - 4)
        case "q4_k":
            return less_minimum(fields(16, 4, 32), six_bits(4, 0), six_bits(8, 4), 0)
        case "q5_k":
            codes = fields(48, 4, 32) + 16 * fields(16, 1, 32)
            return less_minimum(codes, six_bits(4, 0), six_bits(8, 4), 0)
        case "q6_k":
            scales = half(208) * raw[:, 192:208].view(np.int8)
            return spread(scales) * (fields(0, 4, 64) + 16 * fields(128, 2, 32) - 32)
        case "iq4_nl":
            return half(0) * IQ4[fields(2, 4, 16)]
        case "iq4_xs":
            scales = half(0) * (fields(4, 4, 1, 8) + 16 * fields(2, 2, 1, 8) - 32)
            return spread(scales) * IQ4[fields(8, 4, 16)]
        case "mxfp4":
            return np.ldexp(E2M1[fields(1, 4, 16)], raw[:, :1].astype(np.int32) - 127)
        case "nvfp4":
            exponents, fractions = raw[:, :4].astype(np.int32) >> 3 & 15, raw[:, :4] & 7
            scales = np.ldexp(np.float32(fractions + 8 * (exponents > 0)), exponents.clip(1) - 10)
            return spread(scales * (raw[:, :4] != 0x7F)) * E2M1[fields(4, 4, 8)]
