"""`tensorcore inspect`."""

import json
from pathlib import Path

import numpy as np
import pytest
from checkpoint_samples import SAMPLES
from gguf_model import build, floats, pair, random_tensor

import tensorcore as tc

pytestmark = pytest.mark.cpu_only

HOSTILE = "\x1b[2J[bold red]x[/]\n\u202e\x9b"


def report(cli, *arguments):
    return json.loads(cli.output("inspect", *arguments, "--json"), parse_constant=pytest.fail)


def listed(cli, *arguments):
    tensors = report(cli, *arguments)["tensors"]
    return {each["name"]: (each["shape"], each["format"], each["bits"]) for each in tensors}


def lines(cli, *arguments):
    return [" ".join(line.split()) for line in cli.output("inspect", *arguments).splitlines()]


def test_gguf(cli):
    tensors = [random_tensor("q4_k", (4, 512), "a"), random_tensor("iq2_xxs", (256,), "b")]
    pairs = [
        pair("general.architecture", "s", "llama"),
        pair("general.quantized_by", "s", "someone"),
        pair("general.file_type", "I", 15),
        pair("tokens", "a", ("s", list("abcdef"))),
        pair("limit", "f", float("inf")),
    ]
    Path("m.gguf").write_bytes(build([*tensors, floats("c")], pairs))
    assert {
        *("checkpoint m.gguf", "container gguf", "architecture llama"),
        *("quantized by someone", "file type Q4_K_M"),
        *("general.file_type uint32 15", "tokens string[6] ['a', 'b', 'c', 'd', ...]"),
        *("a 4 x 512 q4_k 4.50 1.2 kB", "b 256 iq2_xxs 2.06 66 B", "c 0 float32 - 0 B"),
        *("q4_k 1 2,048 4.50 1.2 kB", "all 3 2,304 4.23 1.2 kB"),
    } <= set(lines(cli, "m.gguf"))
    found = report(cli, ".")
    assert (found["bytes"], found["file_bytes"]) == (1218, Path("m.gguf").stat().st_size)
    assert (found["metadata"]["tokens"], found["metadata"]["limit"]) == (list("abcdef"), "inf")


def test_a_file_with_no_tensors(cli):
    Path("m.gguf").write_bytes(build([], [pair("general.file_type", "a", ("I", [1]))]))
    assert lines(cli, "m.gguf")[-1] == "all 0 0 - 0 B"


def test_our_own_folder(cli):
    ones = tc.ones((2, 64))
    tensors = {"a": tc.quantize(ones, "mxfp4"), "b": tc.quantize(ones, "uint4:32:f16:zero_point")}
    tc.save("model.safetensors", tensors | {"c": ones.astype("int3")}, {"format": "pt"})
    Path("config.json").write_text('{"model_type": "bert", "transformers_version": "5.1"}')
    Path("2_Dense").mkdir()
    tc.save("2_Dense/model.safetensors", {"d": ones})
    assert listed(cli, ".") == {
        "a": ([2, 64], "mxfp4", 4.25),
        "b": ([2, 64], "uint4:32:float16:zero_point", 5),
        "c": ([2, 64], "int3", 3),
        "2_Dense/d": ([2, 64], "float32", 32),
    }
    origin = {"layout tensorcore", "architecture bert", "written by transformers 5.1, torch"}
    assert origin <= set(lines(cli, "."))


def test_numpy_files(cli):
    np.savez("x.npz", a=np.ones((2, 3), "float16"), b=np.int8(1))
    assert listed(cli, "x.npz") == {"a": ([2, 3], "float16", 16), "b": ([], "int8", 8)}


def write_gptq(**changes):
    arrays = {
        "L.qweight": np.zeros((16, 8), "int32"),
        "L.qzeros": np.zeros((1, 1), "int32"),
        "L.scales": np.ones((1, 8), "float16"),
    }
    tc.save("model.safetensors", arrays)
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": False} | changes
    settings["meta"] = {"quantizer": ["gptqmodel:5.0"]}
    Path("config.json").write_text(json.dumps({"quantization_config": settings}))
    return list(arrays)


def test_another_tools_layer_is_one_tensor(cli):
    arrays = write_gptq()
    found = report(cli, ".")
    assert (found["layout"], found["quantized_by"]) == ("GPTQ", "gptqmodel:5.0")
    ((name, (shape, format, bits)),) = listed(cli, ".").items()
    assert (name, shape) == ("L.weight", [8, 128]) and 4 < bits < 4.3
    assert format.startswith("uint4:128:float16:zero_point")
    assert sorted(listed(cli, ".", "--stored")) == arrays


@pytest.mark.parametrize("name", SAMPLES)
def test_every_layout(cli, name):
    sample = SAMPLES[name]()
    found = report(cli, sample.save(Path()))
    (tensor,) = found["tensors"]
    assert found["layout"] != "tensorcore"
    assert (tensor["name"], tensor["values"]) == (sample.name, sample.values.size)
    sizes = [array.nbytes for array in sample.arrays.values()]
    assert max(sizes) < tensor["bytes"] <= sum(sizes)


def test_a_layout_that_is_not_read_can_be_listed_as_stored(cli):
    arrays = write_gptq(checkpoint_format="marlin")
    message = cli.refusal("inspect", ".")
    assert "marlin" in message and "--stored" in message
    assert sorted(listed(cli, ".", "--stored")) == arrays


@pytest.mark.parametrize("name", ["m.gguf", "model.safetensors"])
@pytest.mark.parametrize("options", [(), ("--json",)])
def test_names_and_metadata_stay_text(cli, name, options):
    metadata = {HOSTILE: HOSTILE * 1000, "general.name": HOSTILE}
    lists = {"tokens": [HOSTILE, "\udcff"]} if name == "m.gguf" else {}
    tc.save(name, {HOSTILE: tc.ones(1)}, metadata | lists)
    Path("config.json").write_text(json.dumps({"model_type": HOSTILE}))
    output = cli.output("inspect", name, *options)
    assert all(map(str.isprintable, output.split("\n")))
    assert output.count("[bold red]x[/]") >= 4
    assert options or len(output) < 2000


def test_bad_input_gets_one_line(cli):
    Path("m.gguf").write_bytes(build([floats(HOSTILE, *range(20))])[:-40])
    message = cli.refusal("inspect", "m.gguf")
    assert "truncated" in message and message[:-1].isprintable()
    assert "No such file" in cli.refusal("inspect", "absent.gguf")
