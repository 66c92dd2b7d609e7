"""Casts from and to each codec family, each kind of functor, and each layout of an input."""

import tensorcore as tc


def calls(device):
    registered = tc.register_float("cubin_e4m6", exponent_bits=4, mantissa_bits=6)
    families = ["bool", "int3", "uint64", "float4_e2m1fn", "e4m3fn", "e5m2fnuz", "float8_e8m0fnu"]
    families += [registered, "bfloat16", "float16", "float64", "int8"]
    for source, target in zip(families, families[1:] + families[:1], strict=True):
        tc.empty(64, source, device=device).astype(target)
    floats = tc.empty((16, 16), "float32", device=device)
    floats.astype("float6_e3m2fn", rounding="stochastic")
    floats.astype("int4", rounding="up", overflow="raise")
    floats.T.astype("e5m2", overflow="saturate")
    for name in ["float16", "bfloat16"]:
        x = tc.empty((16, 16), name, device=device)
        x * x
    tc.gelu(x)
    tc.clip(x.T, floats[0], 1.5)
    tc.where(floats > 0, x, x.T)
    floats**floats
    tc.tan(tc.empty(64, "float64", device=device))
    tc.empty(64, "int64", device=device) // 3
