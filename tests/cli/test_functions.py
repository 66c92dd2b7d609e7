"""`tc.compare` and `tc.convert`, and the memory that converting takes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tiny_models import write_model

import tensorcore as tc
from tensorcore._models import chunks

pytestmark = pytest.mark.cpu_only


def test_compare_returns_what_the_command_prints(cli):
    write_model("model")
    ours = tc.compare(
        Path("model"), ["q4_0", tc.bfloat16], set={"*up_proj*": "q8_0"}, exclude="lm*"
    )
    options = ("--formats", "q4_0,bf16", "--set", "*up_proj*=q8_0", "--exclude", "lm*", "--json")
    printed = json.loads(cli.output("compare", "model", *options))
    for row in (*ours["formats"], *printed["formats"]):
        assert row.pop("values_per_second") > 0
    assert ours == printed


def test_convert_returns_its_figures_and_prints_nothing(cli, capsys):
    weights = write_model("model")
    scheme = tc.Scheme("uint2", codebook=[-1, -0.3, 0.3, 1], block=16)
    report = tc.convert("model", Path("out"), scheme, keep=["lm_head*", "*embed*"])
    assert capsys.readouterr() == ("", "")
    assert (report["converted"], report["bytes"]) == (14, os.path.getsize("out/model.safetensors"))
    row = next(row for row in report["tensors"] if row["name"].endswith("up_proj.weight"))
    before, after = weights[row["name"]], tc.load("out")[row["name"]]
    error = np.linalg.norm(np.asarray(after) - before) / np.linalg.norm(before)
    assert after.scheme == scheme and row["relative_error"] == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({}, ValueError, "--to is required"),
        ({"to": "bf16", "set": "a=b"}, TypeError, "dict from glob to format"),
        ({"to": "bf16", "rounding": "sideways"}, ValueError, "rounding is one of"),
        ({"to": "q9_0"}, ValueError, "names no scheme; say q8_0"),
    ],
)
def test_bad_arguments(cli, options, error, cause):
    write_model("model")
    with pytest.raises(error, match=cause):
        tc.convert("model", "out", **options)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "name",
    [
        *("e4m3fn:16x32", "q4_k", "nf4", "uint3:32:offset", "sign", "q4_k:permuted"),
        *("e4m3fn:tensor", "uint3:tensor:offset", "int4:tensor:search"),
        "uint4:tensor:f16:zero_point:tensor_scale:permuted",
    ],
)
@pytest.mark.parametrize("source", ["float32", "int8:16x16", "q6_k"])
def test_chunks_give_the_values_of_the_whole(cli, monkeypatch, source, name, axis):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1024)
    values = np.random.default_rng(0).standard_normal((40, 300), np.float32)
    stored = values if source == "float32" else tc.quantize(values, source, axis)
    tc.save("in.safetensors", {"w": stored})
    report = tc.convert("in.safetensors", "out.safetensors", name, axis=axis, set={"w": name})
    expected = tc.quantize(np.asarray(stored), name, axis)
    written = tc.load("out.safetensors")["w"]
    assert written.scheme == name and tc.all(written == expected)
    (row,) = tc.compare("in.safetensors", name, axis=axis, set={"w": name})["formats"]
    assert row["relative_error"] == pytest.approx(report["relative_error"], rel=1e-9)


def test_one_scale_for_a_tensor_carries_over_exactly(cli, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1024)
    q = tc.quantize(np.random.default_rng(0).standard_normal((40, 300)), "int4:tensor:f16")
    tc.save("in.safetensors", {"w": q})
    assert tc.convert("in.safetensors", "out.safetensors", "int8:tensor")["max_error"] == 0
    assert tc.all(tc.load("out.safetensors")["w"] == q)


PEAK = """
import re, sys, tensorcore as tc
tc.convert(*sys.argv[1:4], set={"*": sys.argv[3]})
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("output", "name"), [("out.gguf", "mxfp4"), ("out.safetensors", "int4:tensor:permuted")]
)
def test_requantizing_takes_twice_the_largest_tensor_and_128_mib(cli, output, name):
    rows = tc.quantize(np.random.default_rng(0).standard_normal((64, 4096), np.float32), "q4_0")
    weight = rows.take(np.arange(12288) % 64)
    tc.save("in.gguf", {"blk.0.attn_q.weight": weight})
    environment = os.environ | {"PYTHONPATH": str(Path(tc.__file__).parents[1])}
    command = [sys.executable, "-c", PEAK, "in.gguf", output, name]
    peak = 1024 * int(subprocess.check_output(command, env=environment))
    assert peak < 2 * weight.nbytes + (128 << 20) < 4 * weight.size
