"""Refuses, by name, what is quantized in a layout that is not read. Its codes are not values."""

from collections.abc import Iterator

from tensorcore._io.file_errors import quoted
from tensorcore._io.weights.layers import CODE_FORMATS, Entries

# Endings of names that only this layout uses, for files with no config.
_MARKS = {
    "EXL2": ("q_weight",),
    "EXL3": ("trellis",),
    "HQQ": ("W_q",),
    "Mistral's FP8": ("qscale_weight",),
    "ModelOpt's stacked experts": ("_weight_scale", "_weight_scale_2"),
    "quanto": ("weight._data", "weight._data._data"),
    "torchao": ("_weight_qdata",),
    "bitsandbytes' quantized parameters": (".quant_map",),
}


def check_no_other_layout(entries: Entries) -> None:
    found = {layout: entries.stems(*endings) for layout, endings in _MARKS.items()}
    # An audio model's vector quantizer has codebooks too, but no codes beside them.
    found["AQLM"] = [stem for stem in entries.stems("codebooks") if f"{stem}codes" in entries.free]
    for layout, stems in found.items():
        if stems:
            layer = quoted(stems[0].removesuffix("."))
            raise ValueError(f"{layer} is in the layout of {layout}, which is not read")


def bare_codes(entries: Entries) -> Iterator[str]:
    """The names of the weight matrices whose format is one that codes are stored in."""
    for name in (f"{stem}weight" for stem in entries.stems("weight")):
        if entries.dtype(name) in CODE_FORMATS and len(entries.free[name].shape) > 1:
            yield name
