"""In each GGUF type, our squared error against that of ggml's own quantizer."""

from functools import cache

import ggml_library
import numpy as np
import pytest
from plane_oracle import plane_values

import tensorcore as tc

pytestmark = pytest.mark.cpu_only
NUMBERS = {
    **{"q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8},
    **{"q2_k": 10, "q3_k": 11, "q4_k": 12, "q5_k": 13, "q6_k": 14},
    **{"iq4_nl": 20, "iq4_xs": 23, "mxfp4": 39, "nvfp4": 40},
}


@cache
def sample(kind):
    rng, shape = np.random.default_rng(0), (32, 1536)
    if kind == "trained":
        hub = pytest.importorskip("huggingface_hub")
        try:
            path = hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M", "model.safetensors")
        except OSError as error:
            pytest.skip(f"SmolLM2-135M cannot be downloaded: {error}")
        return tc.load(path)["model.layers.11.mlp.down_proj.weight"][:32].astype("float32").numpy()
    values = rng.standard_t(3, shape) if kind == "heavy" else rng.standard_normal(shape)
    return np.float32(values * (1e-4 if kind == "small" else 0.02) + (kind == "shifted") * 0.1)


def error_ratio(name, x, importance=None):
    blocks = ggml_library.quantize(NUMBERS[name], x, importance)
    theirs = ggml_library.dequantize(name, blocks, x.shape)
    scheme = tc.scheme(name).replace(scale_rule="search", tensor_scale=False)
    ours = plane_values(tc.quantize(x, scheme, importance=importance))
    weights = 1 if importance is None else importance
    return (weights * (ours - x) ** 2).sum() / (weights * (np.float64(theirs) - x) ** 2).sum()


@pytest.mark.parametrize("kind", ["normal", "heavy", "small", "shifted", "trained"])
@pytest.mark.parametrize("name", NUMBERS)
def test_with_no_data(name, kind):
    # Under heavy tails one value decides a block's scale, and no choice gains 10% without offsets.
    gains = name in ("q4_1", "q5_1") or (name in ("q4_0", "q5_0") and kind != "heavy")
    ggml_library.library()
    assert error_ratio(name, sample(kind)) <= (0.9 if gains else 1)


@pytest.mark.parametrize("spread", [1, 2.5])
@pytest.mark.parametrize("name", NUMBERS)
def test_with_importance(name, spread):
    importance = np.random.default_rng(1).lognormal(0, spread, 1536)
    assert error_ratio(name, sample("normal"), importance) < 0.98
