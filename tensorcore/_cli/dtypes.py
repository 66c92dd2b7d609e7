"""`tensorcore dtypes`."""

from argparse import Namespace

import numpy

import tensorcore as tc
from tensorcore._cli.terminal import note, say, table
from tensorcore._dtypes import spellings
from tensorcore._dtypes.limits import is_bool, is_complex, is_float, is_integer


def run(options: Namespace) -> None:
    if options.name is None:
        _list_all()
    else:
        table(("", ""), _describe(tc.dtype(options.name)), left=(0, 1))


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
    others = [format.name for format in formats if is_bool(format) or is_complex(format)]
    note(f"Also: {', '.join(others)}.")
    note("Any format takes lanes, as in int4x32. `tensorcore dtypes NAME` describes one.")


def _describe(format: tc.DType) -> list[tuple[str, str]]:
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
    return [(label, str(fact)) for label, fact in facts.items()]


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
