"""Where `tensorcore convert` writes, and what it leaves alone when it fails."""

import errno
import itertools
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensorcore as tc
from tensorcore._models import chunks
from tensorcore._models.conversion import Conversion

RNG = np.random.default_rng(0)
MODEL = {
    "a.weight": RNG.standard_normal((9, 75)).astype(np.float32),
    "b.weight": RNG.standard_normal((2, 3, 33)).astype(np.float16),
    "a.bias": RNG.standard_normal(9).astype(np.float32),
    "ids": np.arange(6).reshape(2, 3),
    "step": np.array(2.5),
    "empty": np.zeros((0, 3), np.float32),
}
IN, OUT = "in.safetensors", "out.safetensors"


@pytest.fixture(autouse=True)
def model(cli, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 64)
    save_file(MODEL, IN, {"format": "pt"})


@pytest.fixture
def sharded():
    Path("model/pooling").mkdir(parents=True)
    Path("model/.git").mkdir()
    weight_map = {name: f"part-{int(name >= 'b')}.safetensors" for name in MODEL}
    for shard in set(weight_map.values()):
        save_file({n: MODEL[n] for n in MODEL if weight_map[n] == shard}, f"model/{shard}")
    index = {"metadata": {"total_size": 1, "total_parameters": 889}, "weight_map": weight_map}
    Path("model/model.safetensors.index.json").write_text(json.dumps(index))
    for name in ("config.json", "pooling/config.json", "pytorch_model.bin", ".git/HEAD"):
        Path("model", name).write_text(name)


def snapshot():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_a_sharded_folder(cli, sharded):
    assert "not copied: pytorch_model.bin" in cli.output(
        "convert", "model", "new/4", "--to", "nvfp4"
    )
    assert Path("new/4/pooling/config.json").read_text() == "pooling/config.json"
    assert set(os.listdir("new/4")) == set(os.listdir("model")) - {".git", "pytorch_model.bin"}
    assert_index_is_true("new/4")


def test_other_destinations(cli, sharded):
    cli.output("convert", "model", OUT, "--to", "mxfp4")
    assert set(tc.load(OUT)) == set(MODEL)
    cli.output("convert", IN, "single/", "--to", "f16")
    assert os.listdir("single") == [IN]
    assert "other weights" in cli.refusal("convert", "model", "single", "--to", "f16")
    assert "is a file" in cli.refusal("convert", "model", "model/config.json", "--to", "f16")
    assert "one of the shards" in cli.refusal(
        "convert", "model", "model/part-0.safetensors", "--to", "f16"
    )
    for _ in range(2):
        cli.output("convert", "model", "model/small", "--to", "f16")
    assert not Path("model/small/small").exists()


@pytest.mark.parametrize("path", [IN, "model"])
def test_onto_itself(cli, sharded, path):
    huge = {"z": np.full((2, 2), 1e9, np.float32)}
    save_file(huge | load_file(IN), IN)
    last = "model/part-1.safetensors"
    save_file(huge | load_file(last), last)
    before = snapshot()
    assert "--overwrite" in cli.refusal("convert", path, path, "--to", "mxint8")
    assert "'z'" in cli.refusal("convert", path, path, "--to", "f16", "--overwrite")
    assert snapshot() == before
    cli.output("convert", path, path, "--to", "mxint8", "--overwrite")
    assert snapshot().keys() == before.keys()
    expected = tc.quantize(MODEL["a.weight"], "mxint8").dequantize().tolist()
    assert tc.load(path)["a.weight"].dequantize().tolist() == expected


DESTINATIONS = [(IN, OUT), (IN, IN), ("model", "old"), ("model", "model"), ("model", "new/deep")]


@pytest.fixture
def before(cli, sharded):
    cli.output("convert", IN, OUT, "--to", "fp4")
    cli.output("convert", "model", "old", "--to", "fp4")
    return snapshot()


@pytest.mark.parametrize("paths", DESTINATIONS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_everything_as_it_was(cli, monkeypatch, before, paths, number):
    convert = Conversion.convert

    def interrupted(self, step, advance):
        if step.tensor.name == "b.weight":
            assert any(name.endswith(".partial") for name in snapshot())
            signal.raise_signal(number)
        return convert(self, step, advance)

    # A second signal arrives during each step of the clean-up.
    unlink = os.unlink
    monkeypatch.setattr(os, "unlink", lambda path: (signal.raise_signal(number), unlink(path)))
    monkeypatch.setattr(Conversion, "convert", interrupted)
    outcome = cli.run("convert", *paths, "--to", "bf16", "--overwrite")
    assert outcome == (130, "", "tensorcore: interrupted\n")
    assert snapshot() == before


def test_a_background_job_keeps_ignoring_ctrl_c(cli, monkeypatch, before):
    convert = Conversion.convert
    monkeypatch.setattr(
        Conversion, "convert", lambda *a: (signal.raise_signal(signal.SIGINT), convert(*a))[1]
    )
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        cli.output("convert", IN, OUT, "--to", "bf16")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert tc.load(OUT)["a.weight"].dtype is tc.bfloat16


def test_an_interrupt_cannot_split_the_renames(cli, monkeypatch, before):
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *a: (replace(*a), signal.raise_signal(signal.SIGINT)))
    cli.output("convert", "model", "old", "--to", "bf16")
    loaded = tc.load("old")
    assert loaded["a.weight"].dtype is loaded["b.weight"].dtype is tc.bfloat16


@pytest.mark.parametrize("paths", DESTINATIONS[:3])
def test_a_write_that_the_system_refuses_leaves_everything_as_it_was(before, paths):
    script = f"""
import resource, sys
sys.path.insert(0, {str(Path(tc.__file__).parents[1])!r})
from tensorcore._cli.main import main
resource.setrlimit({resource.RLIMIT_FSIZE}, (4000, 4000))
sys.exit(main())
"""
    arguments = [
        sys.executable,
        "-B",
        "-c",
        script,
        "convert",
        *paths,
        "--to",
        "f64",
        "--overwrite",
    ]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert paths[1] in done.stderr and "File too large" in done.stderr
    assert snapshot() == before


@pytest.mark.parametrize("paths", DESTINATIONS[2:])
@pytest.mark.parametrize("function", ["replace", "rename"])
@pytest.mark.parametrize("failing", [1, 2, 3])
def test_a_failed_rename_leaves_everything_as_it_was(
    cli, monkeypatch, before, paths, function, failing
):
    if function == "rename" and paths[1] == "new/deep":
        function = "replace"  # no old file has to be moved aside
    rename, calls = getattr(os, function), itertools.count(1)

    def unreliable(source, target):
        if next(calls) == failing:
            raise OSError(errno.EIO, "Input/output error", source)
        rename(source, target)

    monkeypatch.setattr(os, function, unreliable)
    message = cli.refusal("convert", *paths, "--to", "bf16", "--overwrite")
    assert "Input/output error" in message and ".partial" not in message
    assert snapshot() == before


def test_the_input_is_known_under_any_name(cli, sharded):
    os.symlink(IN, "link.safetensors")
    os.symlink("model", "alias")
    before = snapshot()
    for paths in [(IN, "."), (IN, f"model/../{IN}"), ("link.safetensors", IN), ("alias", "model")]:
        assert "--overwrite" in cli.refusal("convert", *paths, "--to", "bf16")
    assert snapshot() == before


def assert_index_is_true(folder):
    index = json.loads(Path(folder, "model.safetensors.index.json").read_text())
    held = {shard: load_file(f"{folder}/{shard}") for shard in set(index["weight_map"].values())}
    assert index["weight_map"] == {name: shard for shard in held for name in held[shard]}
    size = sum(array.nbytes for arrays in held.values() for array in arrays.values())
    assert index["metadata"] == {"total_size": size, "total_parameters": 889}
    assert set(tc.load(folder)) == set(MODEL)


def test_shards_converted_in_turn_keep_their_index_true(cli, sharded):
    for name in ("nvfp4", "float32"):
        for shard in sorted(Path("model").glob("part-*")):
            cli.output("convert", shard, shard, "--to", name, "--overwrite")
            assert_index_is_true("model")
    expected = tc.quantize(MODEL["a.weight"], "nvfp4").dequantize()
    assert tc.load("model")["a.weight"].tolist() == expected.tolist()


def test_no_write_is_hidden_by_an_index_or_makes_one_false(cli, sharded):
    Path("whole").mkdir()
    save_file(MODEL, "whole/model.safetensors")
    before = snapshot()
    for paths, cause in [
        ((IN, "model/"), "in place of"),
        (("model", "model/model.safetensors"), "in place of"),
        ((IN, "whole/model-00001-of-00001.safetensors"), "in place of"),
        ((IN, "model/part-1.safetensors"), "with other tensors"),
        (("whole", "model"), "other weights"),
    ]:
        assert cause in cli.refusal("convert", *paths, "--to", "f16", "--overwrite")
    assert snapshot() == before


def test_the_output_is_as_private_as_the_input(cli, sharded):
    def modes(folder):
        return {path.name: path.stat().st_mode & 0o777 for path in Path(folder).glob("[pmc]*.*")}

    cli.output("convert", "model", "old", "--to", "f16")
    for path in Path("model").glob("*.*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    Path("model").chmod(0o700)
    for out in ("new", "old", OUT):
        cli.output("convert", "model", out, "--to", "f16")
    assert set(modes("new").values()) == set(modes("old").values()) == {0o600}
    assert (os.stat(OUT).st_mode & 0o777, os.stat("new").st_mode & 0o777) == (0o600, 0o700)


def test_a_folder_comes_out_as_a_whole_model(cli):
    needed = ["tokens/vocab.txt", "m/3_Dense/pytorch_model.bin", "m/projector.pt", "m/voices.npy"]
    copies = ["m/tf_model.h5", "m/onnx/model.onnx", "m/checkpoint-5/optimizer.pt", "m/q4.gguf"]
    for name in [*needed, *copies, "m/2_Dense/config.json", "m/earlier/config.json"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    for name in ("model", "model.fp16", "consolidated", "2_Dense/model", "earlier/model"):
        save_file(MODEL, f"m/{name}.safetensors")
    os.symlink("../tokens", "m/tokenizer")
    os.symlink("..", "m/2_Dense/loop")
    config = {"torch_dtype": "float32", "text_config": {"dtype": "float32"}, "name": "float32"}
    Path("m/config.json").write_text(json.dumps(config), "utf-8-sig")

    assert "not copied: checkpoint-5" in cli.output("convert", "m", "out", "--to", "bf16")
    files = {str(path.relative_to("out")) for path in Path("out").rglob("*") if path.is_file()}
    assert files == {
        *("model.safetensors", "config.json", "2_Dense/model.safetensors", "2_Dense/config.json"),
        *("tokenizer/vocab.txt", "3_Dense/pytorch_model.bin", "projector.pt", "voices.npy"),
    }
    assert not Path("out/tokenizer").is_symlink()
    assert tc.load("out/2_Dense")["a.weight"].dtype is tc.bfloat16
    expected = config | {"torch_dtype": "bfloat16", "text_config": {"dtype": "bfloat16"}}
    assert json.loads(Path("out/config.json").read_text()) == expected
    assert cli.compare("m", "--tensor", "2_Dense/*", "--formats", "f16")["tensors"] == 5

    cli.output("convert", "out", "out", "--to", "e4m3fn", "--overwrite")
    assert json.loads(Path("out/config.json").read_text()) == expected


def test_a_part_of_the_model_is_not_replaced_unasked(cli):
    Path("m/2_Dense").mkdir(parents=True)
    save_file(MODEL, "m/model.safetensors")
    save_file({"linear.weight": MODEL["a.weight"]}, "m/2_Dense/model.safetensors")
    before = snapshot()
    assert "is the input" in cli.refusal("convert", "m", "m/2_Dense", "--to", "bf16")
    assert snapshot() == before


@pytest.mark.parametrize(("gain", "dtype"), [(1e3, "float16"), (1e5, "float32")])
def test_the_config_names_no_dtype_that_a_kept_tensor_overflows(cli, gain, dtype):
    Path("m").mkdir()
    kept = {"gain": np.full(4, gain, np.float32), "mask": np.full((2, 2), -1e9, np.float32)}
    save_file(MODEL | kept, "m/model.safetensors")
    Path("m/config.json").write_text('{"dtype": "float32", "model_type": "bert"}')
    assert "transformers." in cli.output("convert", "m", "out", "--to", "f16")
    assert json.loads(Path("out/config.json").read_text())["dtype"] == dtype


def test_an_old_index_does_not_hide_the_file_that_transformers_loads(cli, sharded):
    newer = {"a.weight": 2 * MODEL["a.weight"]}
    save_file(newer, "model/model.safetensors")
    assert "holds both" in cli.refusal("convert", "model", "out", "--to", "f32")
    for shard in Path("model").glob("part-*"):
        shard.unlink()
    cli.output("convert", "model", "out", "--to", "f32")
    assert not Path("out/model.safetensors.index.json").exists()
    assert tc.load("out")["a.weight"].tolist() == newer["a.weight"].tolist()


def test_a_pipeline_of_subfolders(cli):
    for part in ("unet/diffusion_pytorch_model", "text_encoder/model", "all-in-one"):
        Path(f"m/{part}").parent.mkdir(parents=True, exist_ok=True)
        save_file(MODEL, f"m/{part}.safetensors")
    Path("m/model_index.json").write_text("{}")
    assert "not copied: all-in-one" in cli.output("convert", "m", "out", "--to", "mxint8")
    assert {tc.load(f"out/{part}")["a.weight"].scheme for part in ("unet", "text_encoder")} == {
        tc.scheme("mxint8")
    }
    assert "name a folder" in cli.refusal("convert", "m", OUT, "--to", "mxint8")
