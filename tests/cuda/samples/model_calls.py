import tensorcore as tc


def calls(device):
    q = tc.zeros((2, 20, 8), dtype="bfloat16", device=device)
    cache = tc.zeros((1, 512, 8), dtype="float8_e4m3fn", device=device)
    tc.attention(q, q, q, mask=tc.ones(20, dtype="bool", device=device))
    tc.attention(q[:, :1], cache, cache, causal=True)
    tc.rope(q, range(20))
    tc.rope(tc.zeros((1, 8), dtype="float64", device=device), 3, interleaved=True)
