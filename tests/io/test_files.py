"""`tc.save` and `tc.load`: what goes in comes out, here and in the safetensors package."""

import errno
import gc
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from oracle import BUILT_IN, COMPLEX, FLOATS, INTEGERS, from_codes

import tensorcore as tc

WEIGHTS = np.random.default_rng(0).standard_normal((3, 5, 70)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.safetensors"


def round_trip(path, tensors):
    tc.save(path, tensors)
    with safetensors.safe_open(path, "np") as official:
        assert len(official.keys()) >= len(tensors)
    loaded = tc.load(path)
    assert list(loaded) == list(tensors)
    for name, tensor in tensors.items():
        assert_identical(loaded[name], tensor)
    return loaded


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tc.QuantizedTensor):
        assert (actual.scheme, actual.axis) == (expected.scheme, expected.axis)
        for role in ("codes", "scales", "zero_points", "tensor_scale"):
            assert_identical(getattr(actual, role), getattr(expected, role))
    elif expected is not None:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()


def random_bits(dtype, shape):
    if dtype.scalar is tc.bool:
        return tc.asarray(np.ones(shape + (dtype.lanes,) * (dtype.lanes > 1), bool), dtype)
    return tc.frombuffer(np.random.default_rng(1).bytes(4096), dtype, shape=shape)


@pytest.mark.parametrize("lanes", [1, 2, 3])
def test_every_format_in_every_kind_of_shape(path, lanes):
    shapes = [(), (0, 3), (3, 0), (7,), (2, 3), (3, 8)]
    formats = [dtype.with_lanes(lanes) for dtype in BUILT_IN]
    round_trip(path, {f"{d} {shape}": random_bits(d, shape) for d in formats for shape in shapes})


def test_the_smallest_and_largest_value_of_every_format(path):
    limits = {"bool": [False, True]}
    limits |= {d.name: [tc.iinfo(d).min, tc.iinfo(d).max] for d in INTEGERS}
    for dtype in FLOATS + COMPLEX:
        info = tc.finfo(dtype)
        limits[dtype.name] = [info.min, info.smallest_subnormal, info.max, info.max]
    loaded = round_trip(path, {name: tc.asarray(values, name) for name, values in limits.items()})
    assert {name: tensor.tolist() for name, tensor in loaded.items()} == limits


def test_a_view_saves_only_its_own_values(path):
    base = random_bits(tc.int3, (50, 51))
    round_trip(path, {"corner": base[1:3, 1:4], "flipped": base[:2, ::-17].T, "head": base[0, :3]})
    assert [t.nbytes for t in safetensors.numpy.load_file(path).values()].count(3) == 2
    assert path.stat().st_size < base.nbytes


def test_other_arrays_are_saved_whatever_the_policy(path):
    with tc.policy(float_dtype="bf16", overflow="saturate"):
        tc.save(path, {"a": np.array([[1, np.inf], [3, 4]], ">f4").T, "b": np.int16(7)})
        loaded = tc.load(path)
    assert (loaded["a"].dtype, loaded["a"].tolist()) == (tc.float32, [[1, 3], [np.inf, 4]])
    assert (loaded["b"].dtype, loaded["b"].shape) == (tc.int16, ())


SCHEMES = [
    *tc.schemes(),
    tc.Scheme("int3", block=7, scale="bfloat16"),
    tc.Scheme("uint4", block="row", scale="float16", zero_point=True),
    tc.Scheme("float6_e2m3fn", block=8, zero_point=True, tensor_scale=0.1),
    tc.Scheme("int8", block="tensor", scale="float8_e8m0fnu", scale_rule="search"),
]


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_schemes_along_any_axis(path, scheme):
    tensors = {str(axis): tc.quantize(WEIGHTS, scheme, axis) for axis in range(3)}
    tensors |= {"T": tensors["2"].T, "rows": tensors["2"][1:, ::2]}
    tensors["empty"] = tc.quantize(WEIGHTS[:0], scheme)
    tensors["tiny"] = tc.quantize(WEIGHTS[0, 0] * 1e-39, scheme)
    loaded = round_trip(path, tensors)
    assert_identical(loaded["T"].dequantize(), tensors["T"].dequantize())


def test_parts_avoid_the_names_of_other_tensors(path):
    q = tc.quantize(WEIGHTS, "mxfp4")
    round_trip(path, {"w": q, "w.codes": q, "w.scales": tc.zeros(2), "": q, 'é\n"': tc.zeros(1)})


def test_registered_floats_load_by_definition_in_another_process(path):
    ours = tc.register_float("filed", exponent_bits=3, mantissa_bits=3, specials="finite")
    q = tc.quantize([30.0, 1.0], tc.Scheme(ours))
    round_trip(path, {"t": tc.asarray([[30.0, -0.25]], ours.with_lanes(2)), "q": q})
    script = f"""
import tensorcore as tc
theirs = tc.register_float("filed", exponent_bits=2, mantissa_bits=4)
loaded = tc.load({str(path)!r})
assert loaded["t"].dtype.scalar is loaded["q"].scheme.element is not theirs
assert loaded["t"].tolist() == [[30.0, -0.25]]
assert loaded["q"].dequantize().tolist() == [30.0, 1.0]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_metadata(path):
    for tensors in ({}, {"w": tc.zeros(3, "int4")}):
        tc.save(path, tensors, metadata={"note": "naïve"})
        assert tc.load_metadata(path) == {"note": "naïve"}
        with safetensors.safe_open(path, "np") as official:
            assert official.metadata()["note"] == "naïve"


def test_numpy_files_cross_both_ways(path):
    arrays = {code: np.arange(6).reshape(2, 3).astype(code) for code in "?bBhHiIlLefdF"}
    arrays |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3), np.float32)}
    safetensors.numpy.save_file(arrays, path)
    ours = {name: tensor.numpy() for name, tensor in tc.load(path).items()}
    tc.save(path, arrays)
    for loaded in (ours, safetensors.numpy.load_file(path)):
        for name, array in arrays.items():
            np.testing.assert_array_equal(loaded[name], array, strict=True)
    assert all(tensor.numpy().flags.aligned for tensor in tc.load(path).values())


@pytest.mark.cpu_only
def test_torch_files_cross_both_ways(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    names = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
    values = [[0.5, 1.0], [2.0, 4.0]]
    theirs = {n: torch.tensor(values).to(getattr(torch, n)) for n in [*names, "float8_e8m0fnu"]}
    codes = torch.tensor([[0x21], [0x64]], dtype=torch.uint8)
    theirs["float4_e2m1fn"] = codes.view(torch.float4_e2m1fn_x2)
    save_file(theirs, path)
    ours = tc.load(path)
    assert all((t.dtype.name, t.tolist()) == (name, values) for name, t in ours.items())
    tc.save(path, ours | {"odd": tc.zeros((2, 3), "fp4"), "q": tc.quantize(WEIGHTS, "mxfp6_e2m3")})
    back = load_file(path)
    for name, tensor in theirs.items():
        assert back[name].dtype == tensor.dtype
        assert torch.equal(back[name].view(torch.uint8), tensor.view(torch.uint8))


def test_the_official_package_sees_bytes_and_can_write_them_back(path):
    tensors = {
        "t": from_codes([[1, 14, 3], [4, 5, 10]], "int4"),
        "q": tc.quantize(WEIGHTS, "nvfp4"),
    }
    tc.save(path, tensors)
    raw = safetensors.numpy.load_file(path)
    assert raw["t"].tobytes().hex() == "e143a5"
    assert (raw["q.codes"].dtype, raw["q.codes"].shape) == (np.uint8, (3, 5, 35))
    with safetensors.safe_open(path, "np") as official:
        metadata = official.metadata()
    assert json.loads(metadata["tensorcore"])["version"] == 1
    safetensors.numpy.save_file(raw, path.with_name("again"), metadata)
    for name, tensor in tc.load(path.with_name("again")).items():
        assert_identical(tensor, tensors[name])


def test_writing_to_a_loaded_tensor_leaves_the_file_alone(path):
    tc.save(path, {"w": tc.zeros(5, "int4")})
    before = path.read_bytes()
    first, second = tc.load(path)["w"], tc.load(path)["w"]
    first[1] = 7
    assert (first.tolist(), second.tolist()) == ([0, 7, 0, 0, 0], [0] * 5)
    assert path.read_bytes() == before


def test_loaded_tensors_outlive_their_file(path):
    tc.save(path, {"w": WEIGHTS})
    loaded = tc.load(path)["w"]
    tc.save(path, {"w": loaded[:1]})
    path.unlink()
    gc.collect()
    np.testing.assert_array_equal(loaded.numpy(), WEIGHTS)


def test_a_file_larger_than_memory_is_only_mapped(path):
    size = 1 << 40
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.seek(size - 1, os.SEEK_CUR)
        file.write(b"\x09")
    assert tc.load(path)["w"][-1].item() == 9
    path.unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_map_holds_no_descriptor_and_ends_with_its_last_view(path):
    tc.save(path, {"w": WEIGHTS})
    descriptors = len(os.listdir("/proc/self/fd"))
    rows = [tc.load(path)["w"][1].numpy() for _ in range(20)]
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert Path("/proc/self/maps").read_text().count(str(path)) == 20
    del rows
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_a_folder_of_shards(tmp_path):
    tc.save(tmp_path / "a.safetensors", {"a": WEIGHTS})
    tc.save(tmp_path / "b.safetensors", {"b": tc.quantize(WEIGHTS, "mxfp4")})
    assert list(tc.load(tmp_path)) == ["a", "b"]


@pytest.mark.parametrize(
    ("numbers", "missing"),
    [
        (["00001", "00003"], "shard 2 of 3 is missing .model-00002-of-00003.safetensors"),
        (["00002", "00003"], "shard 1 of 3"),
        (["00000", "00001"], "shard 2 of 3"),
        (["00000", "00001", "00002"], None),
        (["1", "2", "3"], None),
    ],
)
def test_numbered_shards_must_all_be_there(tmp_path, numbers, missing):
    for number in numbers:
        tc.save(tmp_path / f"model-{number}-of-00003.safetensors", {number: WEIGHTS})
    if missing is None:
        assert list(tc.load(tmp_path)) == numbers
    else:
        with pytest.raises(ValueError, match=missing):
            tc.load(tmp_path)


@pytest.mark.parametrize("copy", ["consolidated", "open_clip_model", "model.fp16", "Model.BF16"])
def test_a_second_copy_of_the_model_is_left_out(tmp_path, copy):
    tc.save(tmp_path / f"{copy}.safetensors", {"other": WEIGHTS})
    assert list(tc.load(tmp_path)) == ["other"]
    tc.save(tmp_path / "model.safetensors", {"w": WEIGHTS})
    assert list(tc.load(tmp_path)) == ["w"]


def test_a_second_copy_under_unknown_names_is_refused(tmp_path):
    tc.save(tmp_path / "model.safetensors", {"w": WEIGHTS, "b": WEIGHTS[0]})
    tc.save(tmp_path / "native.safetensors", {"kernel": WEIGHTS.T, "shift": WEIGHTS[0]})
    with pytest.raises(ValueError, match="two copies"):
        tc.load(tmp_path)


def test_the_index_of_a_variant(tmp_path):
    shard, index = "model.fp16-00001-of-00001.safetensors", "model.safetensors.index.fp16.json"
    tc.save(tmp_path / shard, {"half": tc.quantize(WEIGHTS, "mxfp4")})
    (tmp_path / index).write_text(json.dumps({"weight_map": {"half": shard}}))
    assert list(tc.load(tmp_path)) == ["half"]
    tc.save(tmp_path / "model.safetensors", {"full": WEIGHTS})
    assert (list(tc.load(tmp_path)), list(tc.load(tmp_path / index))) == (["full"], ["half"])


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    tc.save("~/w.safetensors", {"w": [1]}, {"note": "text"})
    assert tc.load(Path("~/w.safetensors"))["w"].tolist() == [1]
    assert tc.load_metadata("~") == {"note": "text"}


def test_a_save_syncs_its_file_and_then_the_folder_that_names_it(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    tc.save(path, {"w": WEIGHTS})
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EBADF, errno.EROFS, errno.EIO])
def test_a_folder_that_fails_to_sync_keeps_the_file(path, monkeypatch, code):
    def sync(descriptor):
        if os.path.isdir(descriptor):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match=path.parent.name) if code == errno.EIO else nullcontext():
        tc.save(path, {"w": [1]})
    assert tc.load(path)["w"].tolist() == [1]


@pytest.mark.parametrize("code", [errno.EACCES, errno.EPERM])
def test_a_folder_that_cannot_be_opened_takes_a_save(path, monkeypatch, code):
    def open_files_only(name, *rest, original=os.open):
        if os.path.isdir(name):
            raise OSError(code, os.strerror(code))
        return original(name, *rest)

    monkeypatch.setattr(os, "open", open_files_only)
    tc.save(path, {"w": [1]})
    assert tc.load(path)["w"].tolist() == [1]


def test_a_second_interrupt_leaves_no_partial_file(path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    calls = iter([interrupt, os.unlink])
    monkeypatch.setattr(os, "fsync", interrupt)
    monkeypatch.setattr(os, "unlink", lambda name: next(calls)(name))
    with pytest.raises(KeyboardInterrupt):
        tc.save(path, {"w": WEIGHTS})
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "cause"),
    [
        (WEIGHTS, None, TypeError, "dict by name"),
        ({1: WEIGHTS}, None, TypeError, "strings, not 1"),
        ({"w": "text"}, None, TypeError, "cannot save 'w'"),
        ({"w": WEIGHTS}, {"step": 3}, TypeError, "strings, not 3"),
        ({"__metadata__": WEIGHTS}, None, ValueError, "reserves"),
        ({"w": WEIGHTS}, {"tensorcore": "x"}, ValueError, "reserved"),
        ({"\ud800": WEIGHTS}, None, ValueError, "not valid Unicode"),
    ],
)
def test_a_refused_save_leaves_the_old_file(path, tensors, metadata, error, cause):
    path.write_bytes(b"old")
    with pytest.raises(error, match=cause):
        tc.save(path, tensors, metadata)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_destinations(tmp_path, path):
    with pytest.raises(IsADirectoryError):
        tc.save(tmp_path, {})
    with pytest.raises(FileNotFoundError, match="missing"):
        tc.save(tmp_path / "missing" / "w", {})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe or a device"):
        tc.save(tmp_path / "pipe", {})
    tc.save(str(tmp_path / ("é" * 120)), {})

    blob = tmp_path / "blob"
    blob.write_bytes(b"shared")
    blob.chmod(0o640)
    path.symlink_to(blob)
    tc.save(path, {})
    assert (blob.read_bytes(), path.stat().st_mode & 0o777) == (b"shared", 0o640)


def test_version_1_files_still_open():
    folder = Path(__file__).with_name("files_v1")
    plain = tc.load(folder / "formats.safetensors")
    assert tc.load_metadata(folder / "formats.safetensors") == {"note": "version 1"}
    assert {name: (t.dtype.name, t.shape, t.tolist()) for name, t in plain.items()} == {
        "native": ("bfloat16", (2,), [1.5, -2.0]),
        "fp4": ("float4_e2m1fn", (4,), [0.5, 1.0, 1.5, 2.0]),
        "ragged": ("int4", (2, 3), [[1, -2, 3], [4, 5, -6]]),
        "laned": ("uint3x2", (2,), [[1, 2], [7, 0]]),
        "scalar": ("int5", (), -16),
        "empty": ("float8_e3m4", (0, 3), []),
        "registered": ("v1_e3m3", (2,), [30.0, -0.03125]),
    }
    quantized = tc.load(folder / "schemes.safetensors")
    affine = tc.Scheme("uint2", block="row", scale="float16", zero_point=True)
    assert {n: (q.scheme, q.axis, q.dequantize().tolist()) for n, q in quantized.items()} == {
        "mxfp4": (tc.scheme("mxfp4"), 1, [[12.0, 2.0, -8.0]]),
        "mxint8": (tc.scheme("mxint8"), 0, [1.5, -0.015625]),
        "nvfp4": (tc.scheme("nvfp4"), 0, [5376.0, -448.0]),
        "affine": (affine, 0, [[10.0, -2.0], [11.0, 0.0], [13.0, 4.0]]),
    }


def test_a_path_that_names_no_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tc.save(b"a.safetensors", {"x": [1]})
    with pytest.raises(FileNotFoundError, match="path is empty"):
        tc.load("")
    with pytest.raises(ValueError, match="names a folder"):
        tc.save("new/", {"x": [1]})
    with pytest.raises(ValueError, match=r"not valid Unicode.*bad"):
        tc.save("b", {"bad\udcff": [1]})
    with pytest.raises(ValueError, match=r"cannot save 'x'.*ragged"):
        tc.save("b", {"x": [[1], [1, 2]]})
    assert [path.name for path in tmp_path.iterdir()] == ["a.safetensors"]


def test_saving_ignores_the_default_device(tmp_path):
    q = tc.quantize(tc.ones(16), "nvfp4")
    with tc.policy(device="cuda"):
        tc.save(tmp_path / "a", {"x": np.arange(2), "q": q})
    assert tc.load(tmp_path / "a")["x"].tolist() == [0, 1]


def test_loading_ignores_the_default_device(path):
    tc.save(path, {name: tc.quantize([[6.0] * 32], name) for name in ("mxint8", "nvfp4")})
    with tc.policy(device="cuda"):
        loaded = tc.load(path)
    assert {str(q.tensor_scale.device) for q in loaded.values()} == {"cpu"}
