"""A truncated or lying GGUF file raises ValueError, with its cause, and costs little memory."""

import struct
import tracemalloc

import pytest
from gguf_model import Tensor, build, floats, pair, random_tensor, string

import tensorcore as tc

pytestmark = pytest.mark.cpu_only

A, B = random_tensor("q8_0", (2, 64), "a"), floats("b", *range(1, 9))
HUGE = 2**60


def array(item_type, count):
    return string("k") + struct.pack("<IIQ", 9, item_type, count)


def nested(depth):
    return ("a", [nested(depth - 1)]) if depth else ("B", [])


def refusal(path):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError) as caught:
            tc.load(path)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    message = str(caught.value)
    assert message.startswith(f"{path}: ") and message.isprintable()
    assert len(message) < len(str(path)) + 300
    return message


@pytest.fixture
def path(tmp_path):
    """Loads once, so that no test counts the memory of the imports."""
    path = tmp_path / "w.gguf"
    path.write_bytes(build([A]))
    tc.load(path)
    return path


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"GGUG" + build([A])[4:], "magic number"),
        (b"tjgg" + bytes(60), "came before GGUF"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (build([A], version=1), "version 1"),
        (build([A], version=4), "version 4"),
        (build([A], version=3 << 24), "big-endian"),
        (build([A], counts=(HUGE, 0)), "limit is 65,536"),
        (build([A], counts=(1, HUGE)), "limit is 65,536"),
        (build([A, B], counts=(1, 0)), "counts 1 tensors, but has more"),
        (build([], [struct.pack("<Q", HUGE)]), "runs past"),
        (build([], [string("k" * 70_000)]), "a name claims 70,000 bytes"),
        (build([], [string("k") + struct.pack("<IQ", 8, 2**64 - 1)]), "key 'k': the file is trunc"),
        (build([], [string("k") + struct.pack("<I", 13)]), "no value has the type 13"),
        (build([], [array(4, HUGE)]), "runs past"),
        (build([], [array(8, HUGE)]), "runs past"),
        (build([], [array(9, HUGE)]), "runs past"),
        (build([], [array(8, 1) + struct.pack("<Q", 2**64 - 8)]), "runs past"),
        (build([], [pair("k", "a", nested(50))]), "8 levels"),
        (build([], [pair("k\x1b[2J\n", "B", 1)] * 2), "twice"),
        (build([A], [pair("general.alignment", "I", 0)]), "uint32 above zero"),
        (build([A], [pair("general.alignment", "s", "32")]), "uint32 above zero"),
        (build([A], [pair("general.alignment", "a", ("I", [32]))]), "uint32 above zero"),
        (build([A], [pair("general.alignment", "I", 2**31)]), "truncated"),
        (build([A], [pair("split.count", "H", 2)]), "one of 2 shards"),
        (build([A, A]), "tensor 'a': the header has it twice"),
        (build([A._replace(shape=(1,) * 5)]), "5 axes"),
        (build([A._replace(shape=(2, 48))]), "multiple of 32 long, not 48"),
        (build([A._replace(shape=())]), "multiple of 32 long, not 1"),
        (build([A._replace(shape=(2**32, 2**32))]), "too large"),
        (build([A._replace(shape=(0, 2**63))]), "too large"),
        (build([A._replace(shape=(2**30, 64))]), "truncated"),
        (build([A._replace(number=4)]), "retired"),
        (build([A._replace(number=15)]), "q8_k, is for activations"),
        (build([A._replace(number=139)]), "number 139, is unknown"),
        (build([A._replace(offset=2**64 - 32)]), "truncated"),
        (build([A, B._replace(offset=164)]), "no multiple of the alignment"),
        (build([A, B._replace(offset=128)]), "overlap"),
        (build([A._replace(number=2), B]), "belongs to no tensor"),
        (build([A._replace(shape=(1, 64)), B]), "belongs to no tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lies(path, contents, cause):
    path.write_bytes(contents)
    assert cause in refusal(path)


def test_every_truncation(path):
    contents = build([A, B], [pair("tokens", "a", ("s", ["x", "yz"])), pair("n", "I", 1)])
    for length in range(1, len(contents)):
        path.write_bytes(contents[:length])
        with pytest.raises(ValueError, match="truncated"):
            tc.load_metadata(path)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (build([], [array(0, 10**8)]), "exceed 4,194,304 items"),
        (build([], [array(9, 10**6)]), "exceed 4,194,304 items"),
        (build([], [string("k") + struct.pack("<IQ", 8, 10**9)]), "limit of 200,000,000 bytes"),
        (build([], [array(8, 4 * 10**6)], counts=(0, 3)), "twice"),
        (build([], [string("k") + struct.pack("<IQ", 8, 10**8)], counts=(2, 1)), "twice"),
        (build([Tensor("a", 0, (2**40,), b"")]), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lies_that_a_large_file_has_room_for(path, start, cause):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(1 << 32)
    assert cause in refusal(path)
