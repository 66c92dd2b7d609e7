"""The MiniLM example against the transformers library."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

hub = pytest.importorskip("huggingface_hub")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/minilm.py")))


@pytest.fixture(scope="module")
def folder():
    cached = [hub.try_to_load_from_cache(example.MODEL, name) for name in example.FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(cached[0]).parent
    try:
        return example.download()
    except OSError as error:
        pytest.skip(f"{example.MODEL} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def batch(folder):
    return example.tokenize(folder, example.SENTENCES[-3:])


@pytest.fixture(scope="module")
def reference(folder, batch):
    tokens, mask = (torch.tensor(part.numpy()) for part in batch)
    assert not mask.all()
    with torch.no_grad():
        states = transformers.BertModel.from_pretrained(folder)(tokens, mask).last_hidden_state
    means = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    return torch.nn.functional.normalize(means).numpy()


def test_float32_matches_transformers(folder, batch, reference):
    np.testing.assert_allclose(example.Encoder(folder)(*batch), reference, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "megabytes", "cosine"),
    [("bfloat16", 46, 0.9999), ("fp8", 24, 0.99), ("int8", 24, 0.998), ("nvfp4", 13, 0.95)],
)
def test_narrow_weights_stay_close(name, megabytes, cosine, folder, batch, reference):
    encoder = example.Encoder(folder, example.FORMATS[name])
    assert encoder.nbytes < megabytes * 1e6
    assert np.vecdot(encoder(*batch).numpy(), reference).min() > cosine
