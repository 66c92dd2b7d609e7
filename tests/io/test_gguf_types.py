"""Each of GGUF's tensor types gives ggml's values, and goes back as the same bytes."""

import sys

import ggml_library
import gguf_model as model
import numpy as np
import pytest
from gguf_model import GRIDS, PLAIN, QUANTIZED, SCALAR, build, floats, random_tensor
from numpy.testing import assert_array_equal

import tensorcore as tc
from tensorcore._io.containers import gguf_blocks

pytestmark = pytest.mark.cpu_only

# Enough blocks to reach every entry of a grid, and to end in a part of a kernel's tile.
SHAPE = (3, 37, 1280)
WRITABLE = [name for name in SCALAR if name != "tq1_0"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.gguf"


def loaded(path, *tensors):
    if tensors[0].number in [number for number, _, _ in GRIDS.values()]:
        pytest.importorskip("gguf")
    path.write_bytes(build(tensors))
    return tc.load(path)


def values(q):
    return np.asarray(q.dequantize())


@pytest.mark.parametrize("type", PLAIN)
@pytest.mark.parametrize("shape", [(), (5,), (3, 0), (2, 3, 4, 5)])
def test_plain_types(path, type, shape):
    stored = random_tensor(type, shape)
    tensor = loaded(path, stored)["w"]
    assert (tensor.dtype, tensor.shape, tensor.tobytes()) == (type, shape, stored.data)
    tc.save(path, {"w": tensor})
    assert path.read_bytes() == build([stored])


@pytest.mark.parametrize("type", SCALAR)
def test_values_follow_the_layout_of_the_fields(path, type):
    stored = random_tensor(type, SHAPE)
    q = loaded(path, stored)["w"]
    assert_array_equal(values(q), model.decode(type, stored.data).reshape(SHAPE), strict=True)
    assert q.nbytes == len(stored.data) or type == "tq1_0"


@pytest.mark.parametrize("type", QUANTIZED)
def test_values_are_those_of_ggml(path, type):
    stored = random_tensor(type, SHAPE)
    expected = ggml_library.dequantize(type, stored.data, SHAPE)
    assert_array_equal(values(loaded(path, stored)["w"]), expected)


@pytest.mark.parametrize("type", sorted(QUANTIZED.keys() - {"q1_0", "q2_0"}))
def test_values_are_those_of_the_gguf_package(path, type):
    gguf = pytest.importorskip("gguf")
    stored = random_tensor(type, SHAPE)
    blocks = np.frombuffer(stored.data, np.uint8).reshape(*SHAPE[:-1], -1)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, gguf.GGMLQuantizationType[type.upper()])
    assert_array_equal(values(loaded(path, stored)["w"]), expected)


@pytest.mark.parametrize("type", [name for name in WRITABLE if name != "nvfp4"])
@pytest.mark.parametrize("shape", [SHAPE, (256,), (0, 256)])
def test_planes_go_back_to_the_same_blocks(path, type, shape):
    stored = random_tensor(type, shape)
    tc.save(path, {"w": loaded(path, stored)["w"].copy()})
    assert path.read_bytes() == build([stored])


def test_a_tensor_of_many_chunks(path):
    stored = random_tensor("q5_k", (26_001, 256))
    q = loaded(path, stored)["w"]
    assert_array_equal(values(q[-50:]), model.decode("q5_k", stored.data[-50 * 176 :]))
    tc.save(path, {"w": q})
    assert path.read_bytes() == build([stored])


@pytest.mark.parametrize("type", ["q4_0", "q5_1", "q3_k", "q4_k"])
def test_a_view_saves_only_its_own_blocks(path, type):
    q = loaded(path, random_tensor(type, (6, 768)))["w"]
    tc.save(path, {"w": q[1::2, 256:]})
    assert_array_equal(values(tc.load(path)["w"]), values(q)[1::2, 256:])


@pytest.mark.parametrize("type", [name for name in WRITABLE if name not in ("q2_0", "tq2_0")])
def test_the_schemes_have_ggmls_names(path, type):
    scheme = loaded(path, random_tensor(type, (256,)), floats("w.scale", 1))["w"].scheme
    assert scheme.name == type.replace("q1_0", "sign") and scheme == type.upper()


@pytest.mark.parametrize("type", WRITABLE)
def test_ggml_reads_its_own_blocks_from_our_file(path, type):
    number = SCALAR[type][0]
    ggml_library.dequantize(type, b"", 0)
    blocks = ggml_library.quantize(number, np.random.default_rng(0).normal(size=(3, 512)))
    q = loaded(path, model.Tensor("w", number, (3, 512), blocks))["w"]
    tc.save(path, {"odd": tc.ones(3, "int8"), "w": q.copy()})
    assert ggml_library.read_file(path) == {"odd": (24, b"\1\1\1"), "w": (number, blocks)}


@pytest.mark.parametrize(
    ("scheme", "type"),
    [("int4:32:f16", "q4_0"), ("int8:32:f16", "q8_0"), ("mxfp4:ceil", "mxfp4")],
)
def test_a_scheme_is_written_as_the_type_that_has_its_fields(path, scheme, type):
    q = tc.quantize(tc.random.default_rng(0).normal(size=(4, 64)), scheme)
    tc.save(path, {"w": q})
    data = path.read_bytes()[96:][: q.nbytes]
    assert path.read_bytes() == build([model.Tensor("w", SCALAR[type][0], (4, 64), data)])
    assert_array_equal(model.decode(type, data).reshape(4, 64), values(q))


@pytest.mark.parametrize("type", [*GRIDS, "tq1_0", "nvfp4"])
@pytest.mark.parametrize("container", [lambda tensors: tensors, dict], ids=["unread", "read"])
def test_a_type_that_is_only_decoded_is_copied(path, type, container):
    stored = random_tensor(type, (2, 512))
    tc.save(path, container(loaded(path, stored)))
    assert path.read_bytes() == build([stored])


def test_a_changed_tensor_is_not_copied_from_its_file(path):
    q = loaded(path, random_tensor("tq1_0", (2, 256)))["w"]
    q.scales[...] = 2
    tc.save(path, {"w": q})
    assert_array_equal(values(tc.load(path)["w"]), values(q))
    q = loaded(path, random_tensor("iq2_xxs", (2, 256)))["w"]
    q.super_scales[...] = 2
    with pytest.raises(ValueError, match="decoded from iq2_xxs"):
        tc.save(path, {"w": q})


def test_the_grids_need_the_gguf_package(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf.quants", None)
    gguf_blocks._grid.cache_clear()
    path.write_bytes(build([random_tensor("iq3_s", (256,))]))
    tensors = tc.load(path)
    with pytest.raises(ImportError, match=r"iq3_s needs .* pip install 'gguf"):
        tensors["w"]


@pytest.mark.parametrize("name", ["up.scale", "up.weight.scale"])
@pytest.mark.parametrize("scales", [(0.25,), (0.25, 2, 8)], ids=["whole", "experts"])
def test_nvfp4_takes_its_scale_from_another_tensor(path, name, scales):
    stored = random_tensor("nvfp4", (3, 2, 128), "up.weight")
    tensors = loaded(path, floats(name, *scales), stored)
    expected = model.decode("nvfp4", stored.data).reshape(3, 2, 128)
    assert list(tensors) == ["up.weight"]
    assert_array_equal(values(tensors["up.weight"]), expected * np.reshape(scales, (-1, 1, 1)))
    tc.save(path, tensors)
    assert path.read_bytes() == build([floats(name, *scales), stored])


@pytest.mark.parametrize("shape", [(4, 128), (3, 4, 128)])
def test_our_nvfp4_keeps_its_values(path, shape):
    q = tc.quantize(tc.random.default_rng(0).normal(size=shape), "nvfp4")
    q.scales[..., 0] = -q.scales[..., 0]
    tc.save(path, {"up.weight": q})
    np.testing.assert_allclose(values(tc.load(path)["up.weight"]), values(q), rtol=2**-22)
    with pytest.raises(ValueError, match=r"needs the name 'up\.scale'"):
        tc.save(path, {"up.weight": q, "up.scale": tc.ones(1)})


@pytest.mark.parametrize("type", ["mxfp4", "nvfp4"])
def test_a_scale_that_is_no_number_is_refused(path, type):
    stored = random_tensor(type, (64,))
    tensors = loaded(path, stored._replace(data=b"\xff" + stored.data[1:]))
    with pytest.raises(ValueError, match=r"w\.gguf: tensor 'w': one of its scales"):
        tensors["w"]
    q = tc.quantize(tc.ones(64), type)
    q.scales[0] = float("nan")
    with pytest.raises(ValueError, match="cannot save 'w': one of its scales is NaN"):
        tc.save(path, {"w": q})


def test_a_gpu_loads_and_saves(path, gpu):
    stored = [random_tensor("q4_k", (2, 256)), floats("b", 1, 2)]
    path.write_bytes(build(stored))
    tensors = dict(tc.load(path, device=gpu))
    assert {tensor.device for tensor in tensors.values()} == {gpu}
    tc.save(path, tensors)
    assert path.read_bytes() == build(stored)
