import tensorcore as tc


def calls(device):
    indices = tc.zeros(5, dtype="int32", device=device)
    for dtype, k in [("float32", 10), ("float8_e4m3fn", 40), ("int3", 100), ("float64", 256)]:
        rows = tc.zeros((4, 300), dtype=dtype, device=device)
        rows[indices] = rows[indices]
        tc.add_at(rows, indices, rows[0])
        tc.topk(rows, k)
        tc.searchsorted(rows[0], rows)
    tc.sort(tc.zeros(9, dtype="float6_e3m2fn", device=device))
