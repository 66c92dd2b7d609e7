"""GPTQ, as AutoGPTQ, GPTQModel and AutoRound write it: (in, out), packed along the inputs."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

from tensorcore._core.array import Array
from tensorcore._core.views import subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._io.file_errors import quoted
from tensorcore._io.weights.configs import Config, Settings, length, option, records
from tensorcore._io.weights.groups import (
    describe,
    group_size,
    is_reordered,
    order_by_group,
    permutation,
)
from tensorcore._io.weights.layers import (
    FLOATS,
    INT32,
    Entries,
    Entry,
    Join,
    Layer,
    Weight,
    ceil_div,
)
from tensorcore._io.weights.packing import (
    fields,
    flip_sign_bits,
    gathered_words,
    host_array,
    signed,
    transposed,
    unsigned,
    word_count,
)
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.exchange.exporting import to_native
from tensorcore._quant.schemes import Scheme

NAME = "GPTQ"

# What each version has taken from the zero points before storing them.
_ZERO_POINT_BIAS = {"gptq": 1, "gptq_v2": 0}


class Setting(NamedTuple):
    """The config's default, or its override for some layers."""

    bits: int
    group: int | None
    is_symmetric: bool
    may_reorder: bool


def find(entries: Entries, is_declared: bool) -> list[str]:
    return entries.stems("qweight", "qzeros", "g_idx")


def joiner(config: Config) -> Join:
    if config.method is None:
        raise ValueError(
            "its layers are GPTQ's or AWQ's, which cannot be read without the "
            "config.json or quantize_config.json that they were saved with"
        )
    settings = config.settings
    version = option(settings, "checkpoint_format", option(settings, "format", "gptq", str), str)
    version = "marlin" if settings.get("is_marlin_format") else version.lower()
    if version not in _ZERO_POINT_BIAS:
        raise ValueError(f"GPTQ's {quoted(version)} layout is not read; gptq and gptq_v2 are")
    # Overrides are keyed by regular expressions, which could take any time to match. The shapes
    # tell just as well which one a layer has.
    overrides = [*records(settings, "dynamic"), *records(settings, "extra_config")]
    choices = list(dict.fromkeys(_setting(settings | each) for each in ({}, *overrides)))
    writers = option(option(settings, "meta", {}, dict), "quantizer", [], list, str)
    is_planar = "gptqmodel" in str(writers).lower()
    return partial(_join, choices, _ZERO_POINT_BIAS[version], is_planar)


def _setting(settings: Settings) -> Setting:
    return Setting(
        length(settings, "bits"),
        group_size({"group_size": -1} | settings),
        option(settings, "sym", False, bool),
        option(settings, "desc_act", True, bool),
    )


def _join(choices: list[Setting], bias: int, is_planar: bool, layer: Layer) -> Weight:
    packed, zeros = (layer.take(ending, [INT32], [2]) for ending in ("qweight", "qzeros"))
    scales = layer.take("scales", FLOATS, [2])
    indices = layer.take("g_idx", [INT32, signed(64)], [1]) if layer.has("g_idx") else None
    setting, inputs = _fitting(choices, packed, zeros, scales, indices)
    bits, outputs = setting.bits, packed.shape[1]
    if is_planar and bits in (5, 6, 7):
        raise ValueError(f"GPTQModel's {bits}-bit layout, gptq_p, is not read")
    order = indices if indices and is_reordered(indices, setting.group or inputs) else None
    if order and not setting.may_reorder:
        raise ValueError(f"{quoted(order.name)} reorders columns, but the config has no desc_act")

    def zero_points(groups: slice) -> Any:
        stored = to_native(fields(subview(zeros.read(), groups), unsigned(bits), outputs))
        points = (stored + bias) & ((1 << bits) - 1)
        if setting.is_symmetric and (points != 1 << (bits - 1)).any():
            raise ValueError(
                f"the config says 'sym' and {'gptq' if bias else 'gptq_v2'}, "
                f"but {quoted(zeros.name)} are not all {(1 << (bits - 1)) - bias}"
            )
        return points

    # A config that is wrong about the version or the symmetry shows in the first group already.
    zero_points(slice(1))
    scheme = _scheme(setting, scales.dtype, order is not None)

    def planes() -> dict[str, Any]:
        points = zero_points(slice(None))
        result: dict[str, Array] = {"scales": transposed(scales.read())}
        if order:
            columns = order_by_group(order)
            result["permutation"] = permutation(columns)
            words = gathered_words(packed.read(), columns, bits)
        else:
            words = transposed(packed.read())
        if setting.is_symmetric:
            flip_sign_bits(words, bits, inputs, out=words)
        else:
            result["zero_points"] = converted(transposed(host_array(points)), scheme.element)
        return result | {"codes": fields(words, scheme.element, inputs)}

    points_format = None if setting.is_symmetric else scheme.element
    return Weight(f"{layer.stem}weight", scheme, (outputs, inputs), planes, points_format)


def _fitting(
    choices: list[Setting], packed: Entry, zeros: Entry, scales: Entry, indices: Entry | None
) -> tuple[Setting, int]:
    """The setting that these shapes have, and the number of inputs."""
    fits, errors = [], []
    for choice in choices:
        try:
            fits.append((choice, _input_count(choice, packed, zeros, scales, indices)))
        except ValueError as error:
            errors.append(error)
    if not fits:
        raise errors[0]
    if len({(fit.bits, min(fit.group or inputs, inputs)) for fit, inputs in fits}) > 1:
        raise ValueError("its shapes fit several of the config's settings")
    setting, inputs = fits[0]
    return setting._replace(
        is_symmetric=all(fit.is_symmetric for fit, _ in fits),
        may_reorder=any(fit.may_reorder for fit, _ in fits),
    ), inputs


def _input_count(
    setting: Setting, packed: Entry, zeros: Entry, scales: Entry, indices: Entry | None
) -> int:
    bits, (words, outputs) = setting.bits, packed.shape
    if not 2 <= bits <= 8:
        raise ValueError(f"GPTQ has 2 to 8 bits, but the config says {bits}")
    inputs = indices.shape[0] if indices else words * 32 // bits
    groups = ceil_div(inputs, setting.group or inputs)
    source = f"the config's {describe(bits, setting.group)}"
    packed.require((word_count(inputs, bits), outputs), source=source)
    scales.require((groups, outputs), source=source)
    zeros.require((groups, word_count(outputs, bits)), source=source)
    return inputs


@lru_cache(64)
def _scheme(setting: Setting, scale: DType, is_permuted: bool) -> Scheme:
    return Scheme(
        (signed if setting.is_symmetric else unsigned)(setting.bits),
        block=setting.group or "row",
        scale=scale,
        zero_point=not setting.is_symmetric,
        permuted=is_permuted,
    )
