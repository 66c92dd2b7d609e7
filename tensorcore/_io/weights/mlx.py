"""MLX, whose words are packed as this library's codes are."""

from functools import partial

from tensorcore._io.file_errors import quoted
from tensorcore._io.weights.configs import Config, Settings, length, option
from tensorcore._io.weights.groups import describe
from tensorcore._io.weights.layers import BYTE, E2M1, E4M3, FLOATS, Entries, Join, Layer, Weight
from tensorcore._io.weights.packing import unsigned
from tensorcore._io.weights.scaled import viewed
from tensorcore._quant.schemes import NAMED, Scheme

NAME = "MLX"

_WORD = unsigned(32)
_FLOAT_MODES = {
    "mxfp4": NAMED["mxfp4"],
    "mxfp8": NAMED["mxfp8_e4m3"],
    "nvfp4": Scheme(E2M1, block=16, scale=E4M3),
}


def find(entries: Entries, is_declared: bool) -> list[str]:
    stems = entries.stems("scales", "biases")
    return [stem for stem in stems if is_declared or entries.dtype(f"{stem}weight") is _WORD]


def joiner(config: Config) -> Join:
    if config.method is None:
        raise ValueError(
            "its layers are MLX's, which cannot be read without the config.json "
            "that they were saved with"
        )
    return partial(_join, config.settings)


def _join(defaults: Settings, layer: Layer) -> Weight:
    packed = layer.take("weight", [_WORD], [2, 3])
    own = defaults.get(layer.stem.removesuffix("."))
    if own is False:
        raise ValueError("it is quantized, but the config says that it is not")
    # An override with no mode is affine, whatever the model's mode is.
    settings = defaults | {"mode": None} | own if isinstance(own, dict) else defaults
    mode = option(settings, "mode", "affine", str)
    bits, group = length(settings, "bits"), length(settings, "group_size")
    source = f"the config's {describe(bits, group)}"
    if layer.has("global_scale"):
        raise ValueError("MLX's nvfp4 with a global_scale is not read")
    if mode == "affine":
        if not 1 <= bits <= 8:
            raise ValueError(f"MLX has at most 8 bits, but the config says {bits}")
        scales = layer.take("scales", FLOATS, [len(packed.shape)])
        offsets = layer.take("biases", [scales.dtype])
        offsets.require(scales.shape, source="a bias for each scale")
        scheme = Scheme(unsigned(bits), block=group, scale=scales.dtype, offset=True)
        weight = viewed(packed.name, packed, scales, scheme, source, offsets=offsets.read)
    elif mode in _FLOAT_MODES:
        scheme = _FLOAT_MODES[mode]
        if (bits, group) != (scheme.element.bits, scheme.block):
            raise ValueError(f"{mode} does not have {source}")
        weight = viewed(packed.name, packed, layer.take("scales", [BYTE]), scheme, source)
    else:
        raise ValueError(f"MLX's mode {quoted(mode)} is not read")
    if weight.shape[-1] % group:
        raise ValueError(f"its rows do not divide into {source}")
    return weight
