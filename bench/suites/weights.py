"""Reading one 4-bit layer of each layout that must be repacked, from the page cache."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import bitsandbytes.functional as bnb
import torch
from compressed_tensors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from safetensors.torch import load_file, save_file

import tensorcore as tc
from bench.harness import Contest, Row

SIDE, GROUP = 4096, 128
Entries = dict[str, torch.Tensor]
# The entries, the config, and the tool's decoder if it is at hand.
Layer = tuple[Entries, dict[str, Any], Callable[[Entries], torch.Tensor] | None]
_folder = TemporaryDirectory()


def words(*shape: int) -> torch.Tensor:
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def nf4() -> Layer:
    packed, state = bnb.quantize_4bit(torch.randn(SIDE, SIDE), quant_type="nf4")
    entries = {f"weight.{name}": entry for name, entry in state.as_dict(packed=True).items()}

    def decode(entries: Entries) -> torch.Tensor:
        packed = entries.pop("weight")
        return bnb.dequantize_4bit(packed, bnb.QuantState.from_dict(entries, packed.device))

    return entries | {"weight": packed}, {"quant_method": "bitsandbytes"}, decode


def compressed() -> Layer:
    entries = {"weight_packed": words(SIDE, SIDE // 8), "weight_shape": torch.tensor([SIDE, SIDE])}
    entries["weight_scale"] = torch.rand(SIDE, SIDE // GROUP)
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": GROUP}}
    scheme = QuantizationScheme.model_validate(group)
    compressor = BaseCompressor.get_value_from_registry("pack-quantized")
    config = {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}
    return entries, config, lambda entries: compressor.decompress(entries, scheme)["weight"]


def by_input(method: str, desc_act: bool = False) -> Layer:
    entries = {"qweight": words(SIDE, SIDE // 8), "qzeros": words(SIDE // GROUP, SIDE // 8)}
    entries["scales"] = torch.rand(SIDE // GROUP, SIDE).half()
    if method == "gptq":
        columns = (torch.randperm if desc_act else torch.arange)(SIDE, dtype=torch.int32)
        entries |= {"qweight": words(SIDE // 8, SIDE), "g_idx": columns // GROUP}
    return entries, {"quant_method": method, "bits": 4, "group_size": GROUP}, None


LAYERS: dict[str, Callable[[], Layer]] = {
    "bitsandbytes nf4": nf4,
    "compressed-tensors int4": compressed,
    "GPTQ": partial(by_input, "gptq"),
    "GPTQ with desc_act": partial(by_input, "gptq", True),
    "AWQ": partial(by_input, "awq"),
}


def reading(name: str, to_float: bool) -> Contest:
    """No tool gives these packed tensors, so a plain copy of the entries stands in for one."""
    entries, config, decode = LAYERS[name]()
    path = Path(_folder.name, "model.safetensors")
    save_file(entries, path)
    path.with_name("config.json").write_text(json.dumps({"quantization_config": config}))

    def ours() -> Any:
        return tc.load_weights(path)["weight"]

    def copy() -> list[torch.Tensor]:
        return [entry.clone() for entry in load_file(path).values()]

    if not (decode and to_float):
        return Contest(ours, {"copy": copy}, SIDE * SIDE)
    assert torch.equal(torch.from_dlpack(ours().dequantize()), decode(load_file(path)))
    peer = {name.split()[0]: lambda: decode(load_file(path))}
    return Contest(lambda: ours().dequantize(), peer, SIDE * SIDE)


def rows() -> Iterator[Row]:
    for name in LAYERS:
        yield Row(f"read {name} into planes", None, partial(reading, name, False))
    for name in list(LAYERS)[:2]:
        yield Row(f"read {name} into float32", None, partial(reading, name, True))
