"""Whole programs give the CPU's results: a model, torch's layers, calibration and a saved index."""

import runpy
from pathlib import Path

import cupy_double
import numpy as np
import pytest
from distance_samples import normal, same

import tensorcore as tc
from tensorcore._backend.cuda.runtime import driver


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("int8:32", 3e-2)])
def test_the_llama_example(precision, tolerance, gpu, tmp_path):
    """A last bit can move an activation to the next int8 code."""
    pytest.importorskip("safetensors")
    from tiny_models import write_model

    write_model(tmp_path / "model", num_hidden_layers=1)
    tc.convert(tmp_path / "model", tmp_path / "model.gguf", "q4_0")
    llama = runpy.run_path(str(Path(__file__).parents[2] / "examples/llama.py"))["Llama"]
    logits = []
    for device in (gpu, tc.device("cpu")):
        with tc.policy(device=device, precision=precision):
            model = llama(tmp_path / "model.gguf")
            steps = [model.logits(tokens) for tokens in ([40, 41, 42], [43])]
        assert steps[0].device is device
        logits.append(tc.stack(steps).numpy())
    assert abs(logits[0] - logits[1]).max() < tolerance * logits[1].std()


def test_torchs_layers(gpu, monkeypatch):
    """With no real GPU, torch's tensors stay on the CPU and each is copied to the emulated one."""
    torch = pytest.importorskip("torch")
    from tensorcore import torch as layers
    from tensorcore._torch import fake_quantization, operators

    weight = tc.quantize(normal(24, 64), "q4_0")

    def build():
        return torch.nn.Sequential(layers.Embedding(weight), layers.Linear(weight))

    def outputs(model, place):
        x = model[0](torch.tensor([[3, 0, 23]], device=place)).requires_grad_()
        y = model[1](layers.fake_quantize(x, "mxfp8_e4m3"))
        y.square().sum().backward()
        return [each.detach().cpu() for each in (x, y, x.grad)]

    expected, model, place = outputs(build(), "cpu"), build(), "cuda"
    if driver.gpu(gpu).cupy is cupy_double.cupy:
        place, from_dlpack, exported = "cpu", tc.from_dlpack, operators.exported

        def downloaded(result):
            assert result.device is gpu
            return exported(result.to_device("cpu"))

        monkeypatch.setattr(tc, "from_dlpack", lambda x: from_dlpack(x).to_device(gpu))
        for module in (operators, fake_quantization):
            monkeypatch.setattr(module, "exported", downloaded)
    elif not torch.cuda.is_available():
        pytest.skip("needs a torch that is built for CUDA")
    torch.testing.assert_close(outputs(model.to(place), place), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("scheme", ["q4_0", "q4_k"])
def test_quantizing_with_data(scheme, gpu):
    """Error feedback spreads a last bit's difference, so only its loss is compared."""
    weights, inputs = normal(4, 256), normal(300, 256, 1) * np.geomspace(0.1, 10, 256, dtype="f")
    covariance = inputs.T @ inputs

    def quantized(device, **data):
        q = tc.quantize(tc.asarray(weights, device=device), scheme, **data)
        assert q.device is tc.device(device)
        return q.dequantize().numpy()

    def loss(device, **data):
        return np.square((quantized(device, **data) - weights) @ inputs.T).sum()

    importance = covariance.diagonal()
    np.testing.assert_array_equal(*(quantized(at, importance=importance) for at in (gpu, "cpu")))
    there, here = (loss(device, covariance=covariance) for device in (gpu, "cpu"))
    assert there == pytest.approx(here, rel=0.1) and there < 0.8 * loss("cpu")


@pytest.mark.parametrize("storage", [None, "int8:row"])
def test_an_index_that_one_device_saved_opens_on_the_other(storage, gpu, tmp_path):
    rows, ids = normal(90, 8).round(), np.random.default_rng(0).permutation(90) * 3
    found = []
    for saver, loader in ((gpu, "cpu"), ("cpu", gpu)):
        index = tc.FlatIndex(tc.asarray(rows, device=saver), ids=ids, storage=storage)
        index.remove(ids[:5])
        index.save(tmp_path / "index")
        index = tc.FlatIndex.load(tmp_path / "index", device=loader)
        index.add(rows[:2] + 1, ids=[ids[9], 1])
        nearest = index.search(rows[:3], 4, among=[1, *ids[3:12]])
        assert nearest[0].device is tc.device(loader)
        found.append([*nearest, *index.range_search(rows[:3], 3.1), index.get([1, ids[20]])])
    assert same(*found)
