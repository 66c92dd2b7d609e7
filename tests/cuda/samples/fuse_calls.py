"""A flat program with several results, a stochastic one, reductions of rows, and of segments."""

import tensorcore as tc


@tc.fuse
def adam(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return (p - 1e-3 * m / (tc.sqrt(v) + 1e-8)).astype(p.dtype, rounding="stochastic"), m, v


def calls(device):
    x, row = tc.empty((4, 40), "bfloat16", device=device), tc.empty(40, "int4", device=device)
    adam(x, x, x, x)
    tc.layer_norm(x.T, row[:4], 0.5)
    tc.fuse(lambda x, row: tc.where(row // 3 > 1, tc.silu(x), 0).astype("e2m1fn"))(x, row)
    tc.fuse(lambda x: (x.sum(axis=-1), x.prod(axis=-1)))(
        tc.empty(1 << 16, "float64", device=device)
    )
