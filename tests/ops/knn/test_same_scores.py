"""Every instruction set gives a pair the same score, so shards on different machines agree."""

import zlib

import distance_oracle as oracle
import numpy
import pytest

import tensorcore as tc


def checksum(metric):
    total = 0
    for width in (1, 2, 3, 4, 7, 9, 17, 45, 131):
        numbers = numpy.arange(1, 11 * width + 1).reshape(11, width)
        rows = (numbers**3 % 1009 + 1) / (numbers % 13 + 3.0)
        for scale in (1.0, 2.0**600) if metric.p is None else (1.0,):
            scores = tc.FlatIndex(rows * scale, metric)._ranked(rows[:3] * scale / 3, 11).scores
            total = zlib.crc32(numpy.nan_to_num(scores.numpy()).tobytes(), total)
    return total


# fmt: off
CHECKSUMS = [
    0x2088CAE9, 0x0CFBD74D, 0x20661962, 0xA5AC7DE6, 0x9272B708, 0x9272B708, 0x9272B708,
    0x24FBBD64, 0x12A43AE6, 0x64A3BC91, 0x5A2A7ED5, 0xF0906807, 0xAF32382F, 0x46CB98A2,
    0x4B9DF4BF, 0x2088CAE9, 0x5C3FCCB2, 0x55833094,
]
# fmt: on


@pytest.mark.cpu_only
def test_scores_have_the_same_bits_in_every_instruction_set():
    assert [checksum(metric) for metric in oracle.METRICS] == CHECKSUMS
