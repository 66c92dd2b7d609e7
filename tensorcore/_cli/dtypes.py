"""`tensorcore dtypes`."""

from argparse import Namespace

import numpy

import tensorcore as tc
from tensorcore._cli.terminal import note, say, table
from tensorcore._dtypes import spellings
from tensorcore._dtypes.limits import is_bool, is_complex, is_float, is_integer
from tensorcore._models.targets import Blocks, parse_target
from tensorcore._quant.schemes import NAMED, means_scheme


def run(options: Namespace) -> None:
    if options.name is None:
        _list_all()
        return
    name = spellings.normalise(options.name)
    is_scheme = ":" in name or means_scheme(name)
    target = parse_target(name) if is_scheme else None
    facts = _scheme_facts(target) if isinstance(target, Blocks) else _facts(tc.dtype(options.name))
    table(("", ""), [(label, str(fact)) for label, fact in facts.items()], left=(0, 1))


def _specials(format: tc.DType) -> str:
    info = tc.finfo(format)
    return "inf, NaN" if info.has_infinity else "NaN" if info.has_nan else "none"


def _float_row(format: tc.DType) -> list[str]:
    info = tc.finfo(format)
    fields = f"{info.signed:d}/{info.exponent_bits}/{info.mantissa_bits}"
    limits = [f"{value:.5g}" for value in (info.max, info.smallest_subnormal)]
    return [format.name, str(info.bits), fields, *limits, f"{info.eps:.3g}", _specials(format)]


def _list_all() -> None:
    formats = tc.dtypes()
    headings = ("float", "bits", "s/e/m", "largest", "smallest", "eps", "specials")
    table(headings, [_float_row(format) for format in formats if is_float(format)], left=(0, 6))
    say()
    integers = [tc.iinfo(format) for format in formats if is_integer(format)]
    rows = [(i.dtype.name, str(i.bits), str(i.min), str(i.max)) for i in integers]
    table(("integer", "bits", "lowest", "largest"), rows)
    say()
    schemes = [_scheme_facts(Blocks(scheme, name)) for name, scheme in NAMED.items()]
    columns = ("bits", "element", "block", "scale", "tensor scale")
    cells = [[str(facts[label]) for label in ("name", *columns)] for facts in schemes]
    cells = [[*row, _extras(scheme)] for row, scheme in zip(cells, NAMED.values(), strict=True)]
    table(("scheme", *columns, "with"), cells, left=(0, 2, 4, 5, 6))
    say()
    others = [format.name for format in formats if is_bool(format) or is_complex(format)]
    note(f"Also: {', '.join(others)}.")
    note("Any format takes lanes, as in int4x32. `tensorcore dtypes NAME` describes one.")


def _scheme_facts(target: Blocks) -> dict[str, object]:
    scheme = target.scheme
    factor, bits, block = scheme.tensor_scale, f"{scheme.bits_per_value:.5g}", scheme.block
    scale = str(scheme.scale_format)
    if isinstance(scheme.scale, tc.Scheme):
        scale += f", {scheme.scale.scale} per {scheme.super_block}"
    facts = {
        "name": target.name,
        "bits": f"just over {bits}" if isinstance(scheme.block, str) else bits,
        "element": scheme.element,
        "block": f"{block[0]}x{block[1]}" if isinstance(block, tuple) else block,
        "scale": scale,
        "tensor scale": "from data" if factor is True else factor or "none",
        "zero point": "yes" if scheme.zero_point else "no",
        "offset": "yes" if scheme.offset else "no",
        "scale rule": scheme.scale_rule,
    }
    if scheme.codebook:
        facts["codebook"] = ", ".join(f"{value:.4g}" for value in scheme.codebook)
    if scheme.permuted:
        facts["permuted"] = "yes"
    return facts


def _extras(scheme: tc.Scheme) -> str:
    has = {"codebook": scheme.codebook, "offset": scheme.offset}
    return ", ".join(name for name, present in has.items() if present)


def _facts(format: tc.DType) -> dict[str, object]:
    scalar = format.scalar
    facts: dict[str, object] = {"name": format.name, "bits": format.bits}
    if format.lanes > 1:
        facts["lanes"] = format.lanes
    if is_integer(scalar):
        facts |= {"lowest": tc.iinfo(scalar).min, "largest": tc.iinfo(scalar).max}
    elif is_complex(scalar):
        facts["parts"] = f"two of {tc.finfo(scalar).dtype}"
    elif is_float(scalar):
        facts |= _float_facts(scalar)
    facts["key"] = f"{format.key:#010x} (type code {format.code})"
    if aliases := [alias for alias, name in spellings.ALIASES.items() if name == scalar.name]:
        others = sorted(set(aliases) - {scalar.name}, key=lambda alias: (len(alias), alias))
        facts["also spelled"] = ", ".join(others[:4])
    return facts


def _float_facts(format: tc.DType) -> dict[str, object]:
    info = tc.finfo(format)
    facts: dict[str, object] = {
        "fields": f"{info.signed:d} sign, {info.exponent_bits} exponent, "
        f"{info.mantissa_bits} mantissa",
        "bias": info.bias,
        "largest": info.max,
        "lowest": info.min,
        "smallest normal": info.smallest_normal,
        "smallest subnormal": info.smallest_subnormal,
        "eps": info.eps,
        "specials": _specials(format),
    }
    if info.bits <= 4:
        codes = tc.asarray(numpy.arange(1 << info.bits - info.signed), dtype=f"uint{info.bits}")
        facts["magnitudes"] = ", ".join(f"{value:g}" for value in codes.view(format).tolist())
    return facts
