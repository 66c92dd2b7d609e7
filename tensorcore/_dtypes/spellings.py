"""The names that people type for the built-in formats."""

import re

from tensorcore._dtypes.catalog import FLOATS, INTEGER_WIDTHS

_MODULE_PREFIX = re.compile(r"^(torch|numpy|np|jnp|jax\.numpy|ml_dtypes|tensorcore|tc)\.")
_LANES = re.compile(r"(.+?)_?x([0-9]{1,9})")

_E4M3 = "float8_e4m3fn (OCP, torch) or float8_e4m3 (with infinities)"
AMBIGUOUS = {
    "fp8": "float8_e4m3fn, float8_e5m2 or another float8",
    "float8": "float8_e4m3fn, float8_e5m2 or another float8",
    "fp6": "float6_e2m3fn or float6_e3m2fn",
    "float6": "float6_e2m3fn or float6_e3m2fn",
    "e4m3": _E4M3,
    "fp8_e4m3": _E4M3,
    "float": "float64 (NumPy) or float32 (torch)",
    "int": "int64 (NumPy) or int32 (torch)",
    "f4": "float32 (NumPy counts bytes) or float4_e2m1fn",
    "f8": "float64 (NumPy counts bytes) or one of the float8 formats",
    **{
        f"{kind[0]}{size}": f"{kind}{8 * size} (NumPy counts bytes) or {kind}{size}"
        for kind in ("int", "uint")
        for size in (1, 2, 4, 8)
    },
}

# The names of _quant/schemes.py that no registered float may take. Stored floats may have others.
SCHEME_NAMES = ("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8", "nvfp4")

# Names that people take for formats, and what to use instead.
_OTHER_THINGS = {
    r"(mx(fp|int)|nvfp)[0-9].*|q[458]_[01]|q[2-6]_k|iq4_(nl|xs)|nf4": (
        "a block-scaled scheme, not a dtype: use tc.quantize"
    ),
    r"tf32(x3)?": "a precision of float32 products, not a dtype: use precision=",
    r"[<>=|][a-z][0-9]+|f2|c8|c16": "NumPy's code: pass numpy.dtype of it, or the format's name",
}


def _aliases() -> dict[str, str]:
    aliases = {
        "bool_": "bool",
        "half": "float16",
        "single": "float32",
        "double": "float64",
        "short": "int16",
        "long": "int64",
        "bf16": "bfloat16",
        "fp4": "float4_e2m1fn",
        "float4": "float4_e2m1fn",
        "f8_e4m3": "float8_e4m3fn",  # as safetensors means it
        "c64": "complex64",
        "c128": "complex128",
    }
    for bits in INTEGER_WIDTHS:
        aliases |= {f"i{bits}": f"int{bits}", f"u{bits}": f"uint{bits}"}
    for name, (_, definition) in FLOATS.items():
        if not name.startswith("float"):
            continue
        width, _, layout = name.removeprefix("float").partition("_")
        if not layout:
            aliases |= {f"f{width}": name, f"fp{width}": name}
            continue
        # The suffix can go where no other format has the same fields.
        bare = definition.specials == "finite" or not definition.has_zero
        for spelling in (layout, layout[:4]) if bare else (layout,):
            for prefix in ("", f"f{width}_", f"fp{width}_", f"float{width}_"):
                aliases.setdefault(prefix + spelling, name)
    return {alias: name for alias, name in aliases.items() if alias not in AMBIGUOUS}


ALIASES = _aliases()


def normalise(spelling: str) -> str:
    return _MODULE_PREFIX.sub("", spelling.strip().lower()).replace("-", "_")


def split_lanes(name: str) -> tuple[str, int] | None:
    match = _LANES.fullmatch(name)
    return (match[1], int(match[2])) if match else None


def unknown_name(spelling: str, known: dict[str, str]) -> ValueError:
    """The error for a name that is not a key of `known`, which maps spellings to formats."""
    from difflib import get_close_matches

    name = normalise(spelling)
    stem = (split_lanes(name) or (name,))[0]
    if stem in AMBIGUOUS:
        return ValueError(f"the dtype name {spelling[:80]!r} is ambiguous: say {AMBIGUOUS[stem]}")
    for pattern, meaning in _OTHER_THINGS.items():
        if re.fullmatch(pattern, name):
            return ValueError(f"{spelling[:80]!r} is {meaning}")
    nearest = dict.fromkeys(known[match] for match in get_close_matches(stem[:80], known, n=4))
    hint = f"nearest: {', '.join(nearest)}" if nearest else "`tensorcore dtypes` lists them"
    return ValueError(f"unknown dtype {spelling[:80]!r}; {hint}")


def not_a_dtype(spec: object) -> TypeError:
    kind, hint = type(spec).__name__, ""
    if isinstance(spec, int | tuple) and not isinstance(spec, bool):
        # As in torch's zeros(2, 3) and view(-1).
        hint = "; a shape is one argument, such as (2, 3), and reshape changes it"
    elif kind in ("Scheme", "QuantizedTensor"):
        hint = "; block-scaled formats are made by tc.quantize, and undone by dequantize"
    return TypeError(f"expected a dtype or the name of one, not {kind}{hint}")
