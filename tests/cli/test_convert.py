"""What `tensorcore convert` writes, and what it leaves alone when it fails."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tensorcore as tc
from tensorcore._cli import sources
from tensorcore._models.conversion import Converter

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
    monkeypatch.setattr(sources, "SLAB_VALUES", 64)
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


def test_a_plain_format(cli):
    out = cli.output("convert", IN, OUT, "--to", "BF16")
    loaded = tc.load(OUT)
    errors = squares = 0
    for name, values in MODEL.items():
        converts = name.endswith(("weight", "empty"))
        expected = values.astype(ml_dtypes.bfloat16) if converts else values
        np.testing.assert_array_equal(loaded[name].numpy(), expected, strict=True)
        if converts:
            errors += ((expected.astype(float) - values) ** 2).sum()
            squares += (values.astype(float) ** 2).sum()
    assert f"relative error {100 * (errors / squares) ** 0.5:.3f}%" in out
    assert "a.weight" in out and "Kept unchanged: 3 tensors" in out
    with safe_open(OUT, "np") as official:
        assert official.metadata() == {"format": "pt"}


@pytest.mark.parametrize(
    ("spelling", "scheme"),
    [
        *((scheme.name, scheme) for scheme in tc.schemes()),
        ("MXFP4:ceil", tc.scheme("mxfp4").replace(scale_rule="ceil")),
        ("int4:32:f16", tc.Scheme("int4", block=32, scale="float16")),
        ("uint3:row:zero_point", tc.Scheme("uint3", block="row", zero_point=True)),
        ("e4m3fn:tensor", tc.Scheme("e4m3fn", block="tensor")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_scheme_and_back(cli, spelling, scheme):
    cli.output("convert", IN, OUT, "--to", spelling, "--all")
    cli.output("convert", OUT, "back.safetensors", "--to", "float32")
    loaded, back = tc.load(OUT), load_file("back.safetensors")
    assert set(back) == set(MODEL)
    for name in ("a.weight", "b.weight", "a.bias", "empty"):
        expected = tc.quantize(MODEL[name], scheme)
        assert loaded[name].scheme == scheme
        assert loaded[name].codes.tobytes() == expected.codes.tobytes()
        np.testing.assert_array_equal(back[name], expected.dequantize().numpy(), strict=True)
    assert tc.load_metadata("back.safetensors") == {"format": "pt"}


@pytest.mark.parametrize("name", ["nvfp4", "mxfp6_e2m3", "int4:7", "int8:row", "int3:tensor"])
def test_compare_predicts_convert(cli, name):
    values = MODEL["a.weight"] * np.float32(3) ** np.arange(9, dtype=np.float32)[:, None]
    np.save("w.npy", values)
    cli.output("convert", "w.npy", OUT, "--to", name)
    q, row = tc.load(OUT)["w"], cli.compare("w.npy", "--formats", name)["formats"][name]
    errors = q.dequantize("float64").numpy() - values
    assert row["bytes"] == q.nbytes
    assert row["relative_error"] == pytest.approx(np.linalg.norm(errors) / np.linalg.norm(values))
    assert cli.compare(OUT, "--formats", "f64")["bytes"] == q.nbytes

    values[0, 0] = np.nan
    np.save("w.npy", values)
    with_nan = cli.compare("w.npy", "--formats", name)["formats"][name]
    assert with_nan["relative_error"] == pytest.approx(row["relative_error"], rel=1e-3)


def test_says_when_a_format_without_scales_wipes_the_data_out(cli):
    assert "became zero" not in cli.output("convert", IN, OUT, "--to", "fp4")
    save_file({"w": MODEL["a.weight"] / 100}, IN)
    assert "became zero" in cli.output("convert", IN, OUT, "--to", "fp4")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["bf16", "int2", "e8m0fnu", "nvfp4", "mxint8", "int8:tensor"])
def test_any_stored_format_and_extreme_values(cli, name):
    wide = tc.register_float("cli_wide", exponent_bits=8, mantissa_bits=3, bias=-100)
    tensors = {
        "laned": tc.asarray(np.ones((50, 3)), "float4_e2m1fnx3"),
        "scales": tc.asarray([[1, np.nan, 2.0**-127]] * 30, "e8m0fnu"),
        "registered": tc.asarray([[2.0**300, np.inf, 0]], wide),
        "extremes": np.array([[1.7e308, -1.7e308, 5e-324, np.nan]] * 30),
        "columns": tc.quantize(MODEL["a.weight"], "mxfp4", axis=0),
        "complex": np.ones((2, 2), np.complex64),
    }
    tc.save(IN, tensors)
    report = cli.compare(IN, "--formats", name)
    assert (report["values"], report["nan"], report["infinite"]) == (1038, 60, 1)
    cli.output("convert", IN, OUT, "--to", name, "--overflow", "saturate")
    loaded = tc.load(OUT)
    assert (loaded["laned"].shape, loaded["complex"].dtype) == ((50, 3), tc.complex64)
    np.testing.assert_allclose(tc.asarray(loaded["laned"], "f64").numpy(), 1, rtol=1e-6)


def test_keep(cli):
    cli.output("convert", IN, OUT, "--to", "nvfp4", "--keep", "b.*", "--keep", "empty")
    cli.output("convert", OUT, OUT, "--to", "mxfp8_e4m3", "--keep", "a.weight")
    schemes = {name: str(getattr(t, "scheme", "")) for name, t in tc.load(OUT).items()}
    assert (schemes["a.weight"], schemes["b.weight"]) == ("nvfp4", "mxfp8_e4m3")
    assert "no tensor matches" in cli.refusal("convert", IN, OUT, "--to", "f16", "--keep", "c.*")


def test_rounding(cli):
    save_file({"w": np.full((100, 100), 1.25, np.float32)}, IN)

    def mean(*options):
        cli.output("convert", IN, OUT, "--to", "int3", *options)
        return np.mean(tc.load(OUT)["w"].tolist())

    assert (mean(), mean("--rounding", "up")) == (1, 2)
    assert mean("--rounding", "stochastic") == mean("--rounding", "stochastic")
    assert mean("--rounding", "stochastic") == pytest.approx(1.25, abs=0.02)
    assert "--rounding" in cli.refusal("convert", IN, OUT, "--to", "mxfp4", "--rounding", "up")


def test_overflow_must_be_asked_for(cli):
    save_file({"w": np.float32([[1, 1000, np.inf]])}, IN)
    command = ("convert", IN, OUT, "--to", "e4m3fn")
    message = cli.refusal(*command)
    assert "'w'" in message and "--overflow" in message
    assert "do not fit" in cli.refusal("convert", IN, OUT, "--to", "fp4", "--overflow", "raise")
    assert os.listdir() == [IN]
    assert "1 value did not fit" in cli.output(*command, "--overflow", "saturate")
    assert tc.load(OUT)["w"].tolist() == [[1, 448, 448]]
    assert "1 finite value became NaN" in cli.output(*command, "--overflow", "native")
    np.testing.assert_array_equal(tc.load(OUT)["w"].tolist(), [[1, np.nan, np.nan]])


def test_infinity_that_was_there_is_no_reason_to_refuse(cli):
    save_file({"mask": np.float32([[0, -np.inf]])}, IN)
    assert "holds 1 NaN or infinite" in cli.output("convert", IN, OUT, "--to", "f16")
    assert tc.load(OUT)["mask"].tolist() == [[0, -np.inf]]


def test_infinity_would_take_its_block_with_it(cli):
    save_file({"w": np.float32([[1, 4, -np.inf]])}, IN)
    assert "share a block" in cli.refusal("convert", IN, OUT, "--to", "mxfp4")
    cli.output("convert", IN, OUT, "--to", "mxfp4", "--overflow", "saturate")
    assert tc.load(OUT)["w"].dequantize().tolist() == [[1, 4, -4]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((OUT, "--to", "mxfp8"), "mxfp8_e4m3 or mxfp8_e5m2"),
        ((OUT, "--to", "int4:wide"), "not an option"),
        ((OUT, "--to", "int4:0"), "length"),
        ((OUT, "--to", "int4:16:32"), "twice"),
        ((OUT,), "--to"),
        (("out.gguf", "--to", "f16"), "out.safetensors"),
        (("no/out.safetensors", "--to", "f16"), "No such folder"),
    ],
)
def test_bad_arguments(cli, arguments, cause):
    assert cause in cli.refusal("convert", IN, *arguments)
    assert os.listdir() == [IN]


def test_a_sharded_folder(cli, sharded):
    assert "not copied: pytorch_model.bin" in cli.output(
        "convert", "model", "new/4", "--to", "nvfp4"
    )
    assert Path("new/4/pooling/config.json").read_text() == "pooling/config.json"
    assert set(os.listdir("new/4")) == set(os.listdir("model")) - {".git", "pytorch_model.bin"}
    index = json.loads(Path("new/4/model.safetensors.index.json").read_text())
    held = {shard: load_file(f"new/4/{shard}") for shard in set(index["weight_map"].values())}
    assert index["weight_map"] == {name: shard for shard in held for name in held[shard]}
    size = sum(array.nbytes for arrays in held.values() for array in arrays.values())
    assert index["metadata"] == {"total_size": size, "total_parameters": 889}
    assert set(tc.load("new/4")) == set(MODEL)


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
    save_file({"z": np.float32([[1e9]])} | load_file(IN), IN)
    last = "model/part-1.safetensors"
    save_file({"z": np.float32([[1e9]])} | load_file(last), last)
    before = snapshot()
    assert "'z'" in cli.refusal("convert", path, path, "--to", "f16")
    assert snapshot() == before
    cli.output("convert", path, path, "--to", "mxint8")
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
    convert = Converter.convert

    def interrupted(self, source, advance):
        if source.name == "b.weight":
            assert any(name.endswith(".partial") for name in snapshot())
            signal.raise_signal(number)
        return convert(self, source, advance)

    monkeypatch.setattr(Converter, "convert", interrupted)
    assert cli.run("convert", *paths, "--to", "bf16") == (130, "", "tensorcore: interrupted\n")
    assert snapshot() == before


def test_a_background_job_keeps_ignoring_ctrl_c(cli, monkeypatch, before):
    convert = Converter.convert
    monkeypatch.setattr(
        Converter, "convert", lambda *a: (signal.raise_signal(signal.SIGINT), convert(*a))[1]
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
    arguments = [sys.executable, "-B", "-c", script, "convert", *paths, "--to", "f64"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert paths[1] in done.stderr and "File too large" in done.stderr
    assert snapshot() == before


def test_one_tensor_is_held_at_a_time(cli, monkeypatch):
    monkeypatch.setattr(sources, "SLAB_VALUES", 1 << 14)
    save_file({str(number): np.ones((256, 256), np.float32) for number in range(8)}, IN)
    convert, held = Converter.convert, []

    def watched(*arguments):
        held.append(tc.memory_stats()["allocated_bytes"])
        return convert(*arguments)

    monkeypatch.setattr(Converter, "convert", watched)
    cli.output("convert", IN, OUT, "--to", "f64")
    assert len(held) == 8 and max(held) - held[0] < 256 * 256


def test_a_dash_is_not_taken_for_a_file_name(cli):
    np.save("a.npy", np.ones((2, 2)))
    assert "standard output" in cli.refusal("convert", "a.npy", "-", "--to", "bf16")
