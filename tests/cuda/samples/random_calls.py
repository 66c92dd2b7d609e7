"""Each sampler, with numbers and with arrays for parameters, and both kinds of range."""

import tensorcore as tc


def calls(device):
    rng, where = tc.random.default_rng(0), {"size": 9, "device": device}
    rng.uniform(dtype="bfloat16", **where)
    rng.uniform([0.5], dtype="float64", **where)
    rng.normal(dtype="float4_e2m1fn", **where)
    rng.exponential([2], dtype="float64", **where)
    rng.truncated_normal(dtype="float16", **where)
    rng.truncated_normal([0.5], dtype="float64", **where)
    rng.bernoulli(**where)
    rng.integers(-3, 3, dtype="int3", **where)
    rng.integers([5], 2**40, **where)
    tc.arange(9, device=device)
    tc.linspace(0, 1, 9, device=device)
