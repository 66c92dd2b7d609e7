"""What `tensorcore convert` does to values."""

import os

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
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


def test_a_plain_format(cli):
    out = cli.output("convert", IN, OUT, "--to", "BF16")
    loaded = tc.load(OUT)
    errors = []
    for name, values in MODEL.items():
        converts = name.endswith(("weight", "empty"))
        expected = values.astype(ml_dtypes.bfloat16) if converts else values
        np.testing.assert_array_equal(loaded[name].numpy(), expected, strict=True)
        if name.endswith("weight"):
            wide = values.astype(float)
            errors.append(np.linalg.norm(expected.astype(float) - wide) / np.linalg.norm(wide))
    assert f"relative error {100 * np.mean(np.square(errors)) ** 0.5:.3f}%" in out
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


@pytest.mark.parametrize(
    ("spread", "options", "cause"),
    [
        (0.02, "int8", "would zero 100%"),
        (0.02, "fp4", "would zero 100%"),
        (0.02, "int8 --overflow saturate", "would zero 100%"),
        (0.0005, "e4m3fn", "would zero 9"),
        (100, "int4", "would clip 9"),
        (1e-9, "f16", "error would be 100%"),
    ],
)
def test_a_cast_that_wipes_a_weight_out_must_be_asked_for_by_name(cli, spread, options, cause):
    save_file({"w": MODEL["a.weight"] * np.float32(spread)}, IN)
    command = ("convert", IN, OUT, "--to", *options.split())
    message = cli.refusal(*command)
    assert "'w'" in message and cause in message and "--set" in message
    assert os.listdir() == [IN]
    cli.output(*command, "--set", f"w={command[4]}")
    assert tc.load(OUT)["w"].dtype is tc.dtype(command[4])


def test_a_weight_that_vanishes_below_the_smallest_scale_is_refused(cli):
    save_file({"w": MODEL["a.weight"] * np.float32(1e-12)}, IN)
    assert "next to nothing" in cli.refusal("convert", IN, OUT, "--to", "int8:32:f16")
    assert "relative error 0.5" in cli.output("convert", IN, OUT, "--to", "int8:32:f32")


def test_dead_weights_are_no_reason_to_refuse_float16(cli):
    save_file({"w": np.float32([[1, 1e-20, 1e-20]] * 2)}, IN)
    cli.output("convert", IN, OUT, "--to", "f16")
    assert tc.load(OUT)["w"].tolist() == [[1, 0, 0]] * 2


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
    report = cli.compare(IN, "--formats", name, "--all")
    assert (report["values"], report["nan"], report["infinite"]) == (1038, 60, 1)
    cli.output(
        "convert", IN, OUT, "--to", name, "--overflow", "saturate", "--set", f"*={name}", "--all"
    )
    loaded = tc.load(OUT)
    assert (loaded["laned"].shape, loaded["complex"].dtype) == ((50, 3), tc.complex64)
    np.testing.assert_allclose(tc.asarray(loaded["laned"], "f64").numpy(), 1, rtol=1e-6)


def test_keep(cli):
    cli.output("convert", IN, OUT, "--to", "nvfp4", "--keep", "b.*", "--keep", "empty")
    cli.output("convert", OUT, OUT, "--to", "mxfp8_e4m3", "--keep", "a.weight", "--overwrite")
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
    save_file({"w": np.float32([[1, 1000, np.inf], [1, 1, 1]])}, IN)
    command = ("convert", IN, OUT, "--to", "e4m3fn")
    message = cli.refusal(*command)
    assert "'w'" in message and "--overflow" in message
    assert "do not fit" in cli.refusal("convert", IN, OUT, "--to", "fp4", "--overflow", "raise")
    assert os.listdir() == [IN]
    assert "1 value did not fit" in cli.output(*command, "--overflow", "saturate")
    assert tc.load(OUT)["w"].tolist() == [[1, 448, 448], [1, 1, 1]]
    assert "1 finite value became NaN" in cli.output(*command, "--overflow", "native")
    np.testing.assert_array_equal(tc.load(OUT)["w"].tolist()[0], [1, np.nan, np.nan])


def test_infinity_that_stays_infinity_is_no_reason_to_refuse(cli):
    save_file({"w": np.float32([[2, -np.inf]] * 2)}, IN)
    assert "holds 2 NaN or infinite" in cli.output("convert", IN, OUT, "--to", "f16")
    assert tc.load(OUT)["w"].tolist() == [[2, -np.inf]] * 2


@pytest.mark.parametrize("mode", [(), ("--overflow", "raise")])
@pytest.mark.parametrize(
    ("special", "name"),
    [(-np.inf, "e4m3fn"), (np.inf, "fp4"), (np.nan, "int4"), (np.inf, "int8:row")],
)
def test_infinity_and_nan_never_change_in_silence(cli, special, name, mode):
    save_file({"w": np.float32([[special] * 8, [2] * 8])}, IN)
    assert "would turn into something" in cli.refusal("convert", IN, OUT, "--to", name, *mode)
    out = cli.output("convert", IN, OUT, "--to", name, "--overflow", "native")
    assert "of which 8 changed" in out


@pytest.mark.parametrize(
    ("name", "cause"), [("int4:32:f16", "1.00e+09"), ("uint4:32", "zero_point")]
)
def test_a_scheme_clamps_only_when_asked(cli, name, cause):
    weights = np.abs(MODEL["a.weight"])
    weights[0, 0] = -1e9
    save_file({"w": weights}, IN)
    assert cause in cli.refusal("convert", IN, OUT, "--to", name)
    out = cli.output("convert", IN, OUT, "--to", name, "--overflow", "saturate")
    assert "1 value did not fit" in out


def test_an_empty_tensor_makes_a_small_file(cli):
    tc.save(IN, {"w": tc.zeros((2**28, 0))})
    cli.output("convert", IN, OUT, "--to", "int8:row")
    assert os.path.getsize(OUT) < 1000 and tc.load(OUT)["w"].shape == (2**28, 0)


def test_infinity_would_take_its_block_with_it(cli):
    save_file({"w": np.float32([[1, 4, -np.inf]] * 2)}, IN)
    assert "share a block" in cli.refusal("convert", IN, OUT, "--to", "mxfp4")
    cli.output("convert", IN, OUT, "--to", "mxfp4", "--overflow", "saturate")
    assert tc.load(OUT)["w"].dequantize().tolist() == [[1, 4, -4]] * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((OUT, "--to", "mxfp8"), "mxfp8_e4m3 or mxfp8_e5m2"),
        ((OUT, "--to", "int4:wide"), "not an option"),
        ((OUT, "--to", "int4:0"), "length"),
        ((OUT, "--to", "int4:16:32"), "twice"),
        ((OUT,), "--to"),
        ((OUT, "--to", "nvfp4", "--to", "int8:row"), "--to is given twice; --set"),
        ((OUT, "--to", "nvfp4", "--axis", "0", "--axis", "1"), "--axis is given twice"),
        ((OUT, "--to", "nvfp4", "--axis", "2"), "'a.weight': --axis 2 is out of range"),
        ((OUT, "--to", "bf16", "--axis", "0"), "--axis is for schemes"),
        ((OUT, "--to", "bf16", "--set", "a.weight"), "GLOB=FORMAT"),
        ((OUT, "--to", "bf16", "--set", "c.*=f16"), "no tensor matches"),
        ((OUT, "--to", "bf16", "--set", "ids=f16"), "no float tensor"),
        (("out.gguf", "--to", "f16"), "no config.json"),
        (("out.npy", "--to", "f16"), "out.safetensors"),
        (("no/out.safetensors", "--to", "f16"), "No such folder"),
    ],
)
def test_bad_arguments(cli, arguments, cause):
    assert cause in cli.refusal("convert", IN, *arguments)
    assert os.listdir() == [IN]


def test_one_tensor_is_held_at_a_time(cli, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1 << 14)
    save_file({str(number): np.ones((256, 256), np.float32) for number in range(8)}, IN)
    convert, held = Conversion.convert, []

    def watched(*arguments):
        held.append(tc.memory_stats()["allocated_bytes"])
        return convert(*arguments)

    monkeypatch.setattr(Conversion, "convert", watched)
    cli.output("convert", IN, OUT, "--to", "f64")
    assert len(held) == 8 and max(held) - held[0] < 256 * 256


def test_a_dash_is_not_taken_for_a_file_name(cli):
    np.save("a.npy", np.ones((2, 2)))
    assert "standard output" in cli.refusal("convert", "a.npy", "-", "--to", "bf16")
