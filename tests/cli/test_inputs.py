"""The files that `tensorcore compare` reads, and those that it refuses."""

import gzip
import json
import os
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

# In fp4 these lose 0.25 of a norm of 3.75.
VALUES = np.array([[3, 2.25, 0], [0, 0, 0]], np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:53aa\nsize 90868376\n"


def assert_reads(cli, *arguments, values=6):
    report = cli.compare(*arguments, "--formats", "fp4")
    assert report["values"] == values
    assert report["formats"]["float4_e2m1fn"]["relative_error"] == pytest.approx(1 / 15)
    return report


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
@pytest.mark.parametrize("order", "CF")
def test_numpy_layouts(cli, dtype, order):
    values = VALUES.astype(dtype, order=order)
    np.save("x.npy", values)
    np.savez("x.npz", w=values)
    np.savez_compressed("small.npz", w=values)
    for name in ("x.npy", "x.npz", "small.npz"):
        assert_reads(cli, name)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(cli, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, VALUES, version)
    assert_reads(cli, "x.npy")


@pytest.mark.parametrize("name", ["MY WEIGHTS.NPY", "weights", "poids é.safetensors", "w.bin"])
def test_the_contents_decide_not_the_name(cli, name):
    np.save("x.npy", VALUES)
    os.rename("x.npy", name)
    assert_reads(cli, name)
    save_file({"w": VALUES}, name)
    assert_reads(cli, name)


def test_home_folder(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save("x.npy", VALUES)
    assert_reads(cli, "~/x.npy")


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_ml_dtypes_arrays_need_their_type_named(cli, name):
    np.save("x.npy", np.array([1.5, -3]).astype(getattr(ml_dtypes, name)))
    assert "--raw-dtype" in cli.refusal("compare", "x.npy")
    assert "cannot be float32" in cli.refusal("compare", "x.npy", "--raw-dtype", "f32")
    row = cli.compare("x.npy", "--raw-dtype", name, "--formats", "int8")["formats"]["int8"]
    assert row["relative_error"] == pytest.approx(0.5 / np.hypot(1.5, 3))


def test_other_kinds_of_array_are_skipped_by_name(cli):
    others = {"integer": [1], "boolean": [True], "complex": [1j], "text": ["a"], "pickled": [{}]}
    np.savez("x.npz", w=VALUES, structured=np.zeros(2, "f4,i4"), **others)
    skipped = assert_reads(cli, "x.npz")["skipped"]
    assert [row["name"] for row in skipped] == ["structured", *others]
    assert all(row["name"] == row["kind"] for row in skipped)
    assert "1 integer tensor" in cli.refusal("compare", "x.npz", "--tensor", "integer")


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    save_file({"a": VALUES}, folder / "one.safetensors")
    save_file({"b": VALUES}, tmp_path / "blob")
    (folder / "two.SAFETENSORS").symlink_to("../blob")
    for name in ("config.json", "pytorch_model.bin", "._one.safetensors"):
        (folder / name).write_text("{}")
    return folder


def write_index(folder, **weight_map):
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": weight_map}))
    return index


def test_a_folder_with_other_files(cli, model):
    assert_reads(cli, model, values=12)


def test_an_index_says_which_files_count(cli, model):
    save_file({"a": VALUES + 1}, model / "consolidated.safetensors")
    assert "not shards of one model" in cli.refusal("compare", model)
    index = write_index(model, a="one.safetensors", b="two.SAFETENSORS")
    assert_reads(cli, model, values=12)
    assert_reads(cli, index, values=12)


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ({"a": "three.safetensors"}, "three.safetensors: No such file"),
        ({"c": "one.safetensors"}, "'c' is missing from one.safetensors"),
        ({"b": "../blob"}, "not the name of a file beside it"),
    ],
)
def test_a_wrong_index(cli, model, weight_map, cause):
    write_index(model, **weight_map)
    assert cause in cli.refusal("compare", model)


def test_folders_without_safetensors(cli, tmp_path):
    assert "no .safetensors file" in cli.refusal("compare", ".")
    Path("pytorch_model.bin").touch()
    assert "pickle" in cli.refusal("compare", ".")
    Path("unet").mkdir()
    save_file({"w": VALUES}, "unet/model.safetensors")
    assert "try unet" in cli.refusal("compare", ".")
    np.save("a.npy", VALUES)
    np.savez("b.npz", VALUES)
    assert_reads(cli, ".", values=12)


@pytest.mark.parametrize("name", ["x.safetensors", "x.npy", "x.npz"])
@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (pickle.dumps({"w": VALUES}), "pickle"),
        (b"GGUF\x01\0\0\0" + bytes(64), "GGUF version 1"),
        (gzip.compress(b"data", mtime=0), "compressed"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"1.0,2.0\r\n3.0,4.0\r\n", "text"),
        (bytes(range(100)), "not a safetensors file"),
        (b"\x93NUMPY\x01\x00\x04\x00{1:}", "header is damaged"),
        (b"\x93NUMPY\x01\x00\x00\x40" + b"-" * 0x3FFF + b"1", "header is damaged"),
        (b"\x93NUMPY\x01\x00\x00\x02" + b"9" * 0x1FD + b"+1j", "header is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_kinds_of_file(cli, name, contents, cause):
    Path(name).write_bytes(contents)
    message = cli.refusal("compare", name)
    assert name in message and cause in message


def test_pickles_inside_other_files(cli):
    np.save("x.npy", np.array([{}]))
    assert "pickled" in cli.refusal("compare", "x.npy")
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02")
    assert "torch checkpoint" in cli.refusal("compare", "model.pt")


@pytest.mark.parametrize("name", ["x.safetensors", "x.npy", "x.npz"])
def test_truncated_files(cli, name):
    np.save("x.npy", VALUES)
    np.savez("x.npz", VALUES)
    save_file({"w": VALUES}, "x.safetensors")
    whole = Path(name).read_bytes()
    for length in (4, 7, 9, 30, len(whole) - 10, len(whole) - 1):
        Path(name).write_bytes(whole[:length])
        assert "truncated" in cli.refusal("compare", name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_inside_an_archive(cli, save):
    save("x.npz", np.random.default_rng(0).random(5000))
    damaged = bytearray(Path("x.npz").read_bytes())
    damaged[20000] ^= 1
    Path("x.npz").write_bytes(damaged)
    assert "damaged" in cli.refusal("compare", "x.npz")


def test_paths_that_are_not_files(cli):
    assert "x.npy: No such file" in cli.refusal("compare", "x.npy")
    assert "empty" in cli.refusal("compare", "")
    os.mkfifo("pipe")
    assert "pipe or a device" in cli.refusal("compare", "pipe")


def test_an_archive_whose_members_lie_before_its_start(cli, tmp_path):
    np.savez("a.npz", a=np.ones(4))
    contents = bytearray((tmp_path / "a.npz").read_bytes())
    contents[-4] = 0x7F  # in the directory's offset, against which the members' are corrected
    (tmp_path / "a.npz").write_bytes(contents)
    assert "damaged" in cli.refusal("compare", "a.npz")


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_archives_that_would_unpack_without_a_bound_are_refused(cli, method):
    with zipfile.ZipFile("a.npz", "w", method) as archive, archive.open("a.npy", "w") as member:
        np.save(member, VALUES)
    assert "other than NumPy's" in cli.refusal("compare", "a.npz")
