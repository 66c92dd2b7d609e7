"""The GGUF container: metadata, lazy reading, split files and saving."""

import copy
import json
import pickle
import subprocess
import sys

import ggml_library
import gguf_model as model
import numpy as np
import pytest
from gguf_model import Tensor, build, floats, pair, random_tensor, split_keys
from numpy.testing import assert_array_equal

import tensorcore as tc
from tensorcore._io.containers import gguf_kernels

pytestmark = pytest.mark.cpu_only

NUMBERS = {"B": 255, "b": -128, "H": 65535, "h": -2, "I": 2**32 - 1, "i": 5, "f": 0.5, "?": True}
NUMBERS |= {"Q": 2**64 - 1, "q": -(2**63), "d": 0.1}
VALUES = NUMBERS | {"s": "naïve\n\0"}
TENSORS = [floats("a", 1, 2, 3), random_tensor("q4_0", (2, 64), "b"), floats("c", 4)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.gguf"


@pytest.mark.parametrize("version", [2, 3])
def test_metadata_goes_back_with_its_types(path, version):
    pairs, expected = [], {}
    for code, item in VALUES.items():
        pairs += pair(code, code, item), pair(f"{code}s", "a", (code, [item] * 2))
        pairs += [pair(f"no {code}", "a", (code, []))]
        expected |= {code: item, f"{code}s": [item] * 2, f"no {code}": []}
    path.write_bytes(build(TENSORS, pairs, version))
    metadata = tc.load_metadata(path)
    assert json.dumps(metadata) == json.dumps(expected)
    assert (metadata["H"].dtype, metadata["ds"].dtype) == ("uint16", "float64")
    for same in (metadata, copy.deepcopy(metadata), pickle.loads(pickle.dumps(metadata))):
        tc.save(path, tc.load(path), same)
        assert path.read_bytes() == build(TENSORS, pairs)


def test_tokens_that_are_not_utf8_go_back_unchanged(path):
    contents = build([], [pair("tokens", "a", ("s", [b"\xe2\x96", b"", "é"]))])
    path.write_bytes(contents)
    assert tc.load_metadata(path) == {"tokens": ["\udce2\udc96", "", "é"]}
    tc.save(path, {}, tc.load_metadata(path))
    assert path.read_bytes() == contents


@pytest.mark.parametrize(
    ("value", "code", "item"),
    [
        (7, "I", 7),
        (-7, "i", -7),
        (2**32, "Q", 2**32),
        (-(2**32), "q", -(2**32)),
        (1e-5, "f", 1e-5),
        (float("inf"), "f", float("inf")),
        (1e-60, "d", 1e-60),
        (1e60, "d", 1e60),
        (np.bool(False), "?", False),
        (np.int16(7), "h", 7),
        (np.float64(0.1), "d", 0.1),
        (np.array(7, "uint8"), "B", 7),
        ([1, 2], "a", ("i", [1, 2])),
        ([2**31], "a", ("q", [2**31])),
        ((1, 2.5), "a", ("f", [1, 2.5])),
        ([np.uint16(1)], "a", ("H", [1])),
        (np.arange(4, dtype=">u4")[::2], "a", ("I", [0, 2])),
        (np.array(["a", "bc"]), "a", ("s", ["a", "bc"])),
        (b"\0\1", "a", ("B", [0, 1])),
    ],
    ids=repr,
)
def test_the_type_of_a_new_value(path, value, code, item):
    tc.save(path, {}, {"key": value})
    assert path.read_bytes() == build([], [pair("key", code, item)])


def test_what_the_document_allows_and_llama_cpp_does_not(path):
    tensors = [floats("n" * 64, 1)._replace(offset=48), floats("", 2)._replace(offset=0)]
    pairs = [pair("general.alignment", "I", 24), pair("k", "a", ("a", [("B", [1]), ("s", ["x"])]))]
    header = build([each._replace(data=b"") for each in tensors], pairs, alignment=24)
    path.write_bytes(header + np.float32([2, *[0] * 11, 1]).tobytes() + b"appended" * 9)
    assert {name: x.tolist() for name, x in tc.load(path).items()} == {"n" * 64: [1], "": [2]}
    assert tc.load_metadata(path)["k"] == [[1], ["x"]]


def test_files_cross_both_ways_with_the_gguf_package(path, tmp_path):
    gguf = pytest.importorskip("gguf")
    weights = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(128)
    writer.add_token_list(["a", "b"])
    writer.add_token_scores([0.5, -1.0])
    writer.add_layer_norm_rms_eps(1e-5)
    blocks = gguf.quantize(weights, gguf.GGMLQuantizationType.Q5_1)
    writer.add_tensor("q", blocks, raw_dtype=gguf.GGMLQuantizationType.Q5_1)
    writer.add_tensor("h", weights.astype(np.float16))
    write_with(writer)

    tensors, ours = dict(tc.load(path)), tmp_path / "ours.GGUF"
    assert_array_equal(tensors["h"], weights.astype(np.float16))
    tc.save(ours, tensors, tc.load_metadata(path))
    assert ours.read_bytes() == path.read_bytes()
    tc.save(ours, {"h": tensors["h"].T}, {"n": 3, "words": ["x"]})
    reader = gguf.GGUFReader(ours)
    assert_array_equal(reader.tensors[0].data, weights.astype(np.float16).T)
    assert [reader.fields[key].contents() for key in ("n", "words")] == [3, ["x"]]


def write_with(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_the_c_reader_takes_odd_but_allowed_files(path):
    tensors = {"n" * 63: np.int8(1), "é": np.zeros((1, 1, 1, 3), "int8"), "last": np.int16([1])}
    tc.save(path, tensors, {"general.alignment": 1, "none": [], "flags": [True], "text": ""})
    expected = {"n" * 63: (24, b"\1"), "é": (24, bytes(3)), "last": (25, b"\1\0")}
    assert ggml_library.read_file(path) == expected


def test_a_model_passes_through_llama_quantize_and_back(path, tmp_path):
    program, rng = ggml_library.program("llama-quantize"), np.random.default_rng(0)
    sizes = dict(context_length=8, embedding_length=256, block_count=1, feed_forward_length=256)
    sizes |= {"attention.head_count": 2, "attention.layer_norm_rms_epsilon": 1e-5}
    metadata = {"general.architecture": "llama"} | {f"llama.{k}": v for k, v in sizes.items()}
    names = ("token_embd", "output", "blk.0.attn_q", "blk.0.attn_v", "blk.0.ffn_down")
    weights = {f"{name}.weight": rng.normal(size=(64, 256)).astype("float16") for name in names}
    tc.save(path, weights, metadata)
    theirs = tmp_path / "q4_k_m.gguf"
    subprocess.run([program, path, theirs, "Q4_K_M", "1"], check=True, capture_output=True)

    tensors = dict(tc.load(theirs))
    assert {q.scheme.name for q in tensors.values()} == {"q4_k", "q6_k"}
    for name, q in tensors.items():
        assert np.std(np.asarray(q.dequantize()) - weights[name]) < 0.08
    tc.save(path, tensors, tc.load_metadata(theirs))
    assert path.read_bytes() == theirs.read_bytes()


def test_a_tensor_is_repacked_once_and_only_when_asked_for(path, monkeypatch):
    calls, to_planes = [], gguf_kernels.to_planes
    monkeypatch.setattr(gguf_kernels, "to_planes", lambda *given: calls.append(to_planes(*given)))
    path.write_bytes(build(TENSORS))
    tensors = tc.load(path)
    assert list(tensors) == ["a", "b", "c"] and "b" in tensors and "q4_0" in repr(tensors)
    twin = tensors.copy() | {"d": 1}
    tc.save(path, tensors)
    assert not calls
    assert tensors["b"] is twin["b"] is dict(tensors)["b"] is tensors.pop("b")
    assert len(calls) == 1 and list(tensors) == ["a", "c"]
    assert pickle.loads(pickle.dumps(tensors))["c"].tolist() == [4]


def test_edits_are_saved_and_never_reach_the_loaded_file(path, tmp_path):
    path.write_bytes(build(TENSORS))
    tensors = tc.load(path)
    tensors["a"][0] = 9
    tensors["b"].scales[...] = 0
    tensors["new"] = tensors.pop("c")
    for other in (tmp_path / "other.gguf", tmp_path / "other.safetensors"):
        tc.save(other, tensors)
        saved = tc.load(other)
        assert (saved["a"].tolist(), saved["new"].tolist()) == ([9, 2, 3], [4])
        assert not np.asarray(saved["b"].dequantize()).any()
    assert path.read_bytes() == build(TENSORS)


def test_unread_tensors_go_to_safetensors(path, tmp_path):
    stored = random_tensor("q3_k", (2, 512))
    path.write_bytes(build([stored]))
    tc.save(tmp_path / "w.safetensors", tc.load(path))
    tc.save(path, tc.load(tmp_path / "w.safetensors"))
    assert path.read_bytes() == build([stored])


GROWTH = """
import sys, tensorcore as tc
def peak():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
tc.save(sys.argv[1] + ".small.gguf", {"w": tc.ones(1)})
before = peak()
tensors = tc.load(sys.argv[1])
del tensors["huge"]
assert tensors["w0"].shape == (1 << 14, 256)
tc.save(sys.argv[1], tensors)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_huge_file_is_only_mapped_and_is_copied_a_tensor_at_a_time(path):
    size = 144 << 14
    tensors = [Tensor(f"w{n}", 12, (1 << 14, 256), b"", n * size) for n in range(20)]
    header = build([*tensors, Tensor("huge", 12, (1 << 30, 256), b"", 20 * size)])
    with path.open("wb") as file:
        file.write(header)
        file.truncate(len(header) + 20 * size + (144 << 30))
    assert int(subprocess.check_output([sys.executable, "-c", GROWTH, path])) < 8 * size
    assert path.stat().st_size > 20 * size


def write_shards(folder, groups, stem="m"):
    paths = [folder / f"{stem}-{n + 1:05}-of-{len(groups):05}.gguf" for n in range(len(groups))]
    for number, (path, group) in enumerate(zip(paths, groups, strict=True)):
        own = [pair("general.name", "s", "m")] if number == 0 else []
        path.write_bytes(build(group, own + split_keys(number, len(groups), sum(map(len, groups)))))
    return paths


def test_any_shard_or_the_folder_gives_the_whole_model(tmp_path):
    paths = write_shards(tmp_path, [[], TENSORS[:2], TENSORS[2:]])
    for path in (*paths, tmp_path):
        assert list(tc.load(path)) == ["a", "b", "c"]
        assert tc.load_metadata(path) == {"general.name": "m"}
    tc.save(tmp_path / "whole.gguf", tc.load(paths[1]), tc.load_metadata(paths[1]))
    assert (tmp_path / "whole.gguf").read_bytes() == build(
        TENSORS, [pair("general.name", "s", "m")]
    )
    with pytest.raises(ValueError, match="2 GGUF models"):
        tc.load(tmp_path)


def test_the_scale_of_nvfp4_may_be_in_another_shard(tmp_path):
    stored = random_tensor("nvfp4", (1, 64), "up.weight")
    tensors = tc.load(write_shards(tmp_path, [[stored], [floats("up.scale", 4)]])[0])
    assert list(tensors) == ["up.weight"]
    assert_array_equal(tensors["up.weight"].dequantize(), 4 * model.decode("nvfp4", stored.data))


def test_shards_that_llama_cpp_made(path, tmp_path):
    program = ggml_library.program("llama-gguf-split")
    tc.save(path, {"a": np.float32([1]), "b": np.float32([2]), "c": np.float32([3])}, {"n": 1})
    command = [program, "--split-max-tensors", "2", path, tmp_path / "m"]
    subprocess.run(command, check=True, capture_output=True)
    shard = tmp_path / "m-00002-of-00002.gguf"
    tc.save(tmp_path / "joined.gguf", tc.load(shard), tc.load_metadata(shard))
    assert (tmp_path / "joined.gguf").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (None, r"shard 2 of 2 is missing \(m-00002-of-00002\.gguf\)"),
        (build(TENSORS[1:], split_keys(0, 2, 3)), "not shard 2 of 2"),
        (build(TENSORS[1:]), "not shard 2 of 2"),
        (build(TENSORS[2:], split_keys(1, 2, 3)), "lists 3 tensors, but the shards have 2"),
        (build(TENSORS[:2], split_keys(1, 2, 3)), "both .* hold 'a'"),
        (build(TENSORS[1:], split_keys(1, 2, 3))[:-40], r"00002-of-00002\.gguf: .* truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_shards_that_do_not_fit(tmp_path, second, cause):
    first, other = write_shards(tmp_path, [TENSORS[:1], TENSORS[1:]])
    other.write_bytes(second) if second else other.unlink()
    with pytest.raises(ValueError, match=cause):
        tc.load(first)


def test_a_renamed_shard_is_not_taken_for_the_model(tmp_path, path):
    write_shards(tmp_path, [TENSORS[:1], TENSORS[1:]])[0].rename(path)
    with pytest.raises(ValueError, match="one of 2 shards"):
        tc.load(path)


def quantized(scheme, shape=(32, 32), axis=-1):
    return lambda: {"w": tc.quantize(tc.ones(shape), scheme, axis=axis)}


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "cause"),
    [
        (lambda: {"w": tc.ones(2, "uint8")}, {}, ValueError, "no type for uint8; it has float32"),
        (lambda: {"w": tc.ones((1,) * 5)}, {}, ValueError, "5 axes"),
        (lambda: {"é" * 32: tc.ones(1)}, {}, ValueError, "at most 63 bytes"),
        (lambda: {"a\0b": tc.ones(1)}, {}, ValueError, "no NUL"),
        (quantized("mxfp8_e4m3"), {}, ValueError, "no type for mxfp8_e4m3; it has q4_0"),
        (quantized("mxfp4", (2, 40)), {}, ValueError, "multiple of 32 long, not 40"),
        (quantized("nvfp4"), {}, ValueError, "multiple of 64 long, not 32"),
        (quantized("mxfp4", axis=0), {}, ValueError, "not along axis 0"),
        (dict, {"": 1}, ValueError, "1 to 65,535 bytes"),
        (dict, {1: 1}, TypeError, "must be strings"),
        (dict, {"k": None}, TypeError, "key 'k': .* not NoneType"),
        (dict, {"k": [1, "a"]}, TypeError, "cannot hold"),
        (dict, {"k": [[1]]}, ValueError, "array of arrays"),
        (dict, {"k": np.ones((2, 2))}, ValueError, "array of arrays"),
        (dict, {"k": np.float16(1)}, TypeError, "no float16"),
        (dict, {"k": 2**64}, ValueError, "uint64 cannot hold"),
        (dict, {"k": "\ud800"}, ValueError, "not valid Unicode"),
        (dict, {"general.alignment": 24}, ValueError, "power of two"),
        (dict, {"general.alignment": np.int64(32)}, ValueError, "must be a uint32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_save_leaves_the_old_file(path, tensors, metadata, error, cause):
    path.write_bytes(b"old")
    with pytest.raises(error, match=cause):
        tc.save(path, tensors(), metadata)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["in.gguf", "in.safetensors"])
def test_copying_unread_tensors_keeps_the_edits_to_others(path, name):
    source = path.with_name(name)
    tc.save(source, {key: tc.zeros(5000) for key in "abc"})
    tensors = tc.load_weights(source)
    tensors["b"][...] = 1
    tc.save(path, tensors)
    assert np.asarray(tensors["b"]).all() and np.asarray(tc.load(path)["b"]).all()
