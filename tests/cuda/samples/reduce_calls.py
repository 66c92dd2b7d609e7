import tensorcore as tc


def calls(device):
    def matrix(dtype, shape=(8, 512)):
        return tc.empty(shape, dtype=dtype, device=device)

    tc.sum(matrix("float32", (1, 70_000)))
    tc.max(matrix("float8_e4m3fn"), axis=0)
    tc.argmax(matrix("float6_e3m2fn"), axis=1)
    tc.any(matrix("int4", (8, 8, 64)), axis=(0, 2))
    tc.var(matrix("float16"), axis=0)
    tc.std(matrix("float64"), axis=1)
    tc.softmax(matrix("bfloat16"))
    tc.cumulative_prod(matrix("float8_e8m0fnu"), axis=0)
