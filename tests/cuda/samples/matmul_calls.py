"""Each product kernel, for each way in which it decodes, and at its greatest use of registers."""

import tensorcore as tc
from tensorcore._backend.cuda.runtime import driver


def calls(device):
    def zeros(shape, dtype="float32"):
        return tc.zeros(shape, dtype, device=device)

    def weights(element, scale, block, axis=1, zero_point=False, shape=(64, 128)):
        scheme = tc.Scheme(element, block=block, scale=scale, zero_point=zero_point)
        per_block = tuple(n // block if i == axis else n for i, n in enumerate(shape))
        points = zeros(per_block, element) if zero_point else None
        codes, scales = zeros(shape, element), zeros(per_block, scale)
        return tc.QuantizedTensor(codes, scales, scheme, axis, points)

    registered = tc.register_float("cubin_e4m6", exponent_bits=4, mantissa_bits=6)
    mxfp4 = weights("float4_e2m1fn", "float8_e8m0fnu", 32)
    nvfp4 = tc.quantize(zeros((64, 128)), "nvfp4")
    offset = weights("uint4", "float16", 16, zero_point=True)

    zeros((1, 128), "float16") @ mxfp4.T
    zeros((4, 128)) @ offset.T
    zeros((8, 128)) @ nvfp4.T
    zeros((8, 128), "int8") @ zeros((64, 128), "int3").T
    zeros((2, 129)) @ zeros((64, 129), registered).T

    zeros((1, 64), "bfloat16") @ mxfp4
    zeros((4, 64), "bfloat16") @ zeros((64, 128), "e4m3fn")
    zeros((2, 64)) @ weights("uint8", "float32", 32, axis=0, zero_point=True)

    zeros((32, 128), "bfloat16") @ mxfp4.T
    zeros((32, 128), "bfloat16") @ nvfp4.T
    zeros((32, 64), "uint8") @ zeros((64, 128), "uint8")
    tc.matmul(zeros((32, 128), "complex64"), zeros((128, 32), "complex64"), precision="tf32")
    tc.matmul(zeros((32, 128)), nvfp4.T, precision="tf32x3")
    wide = driver.gpu(device).multiprocessors  # so many matrices take the wider tile
    tc.matmul(zeros((wide, 20, 5)), zeros((wide, 5, 133)), precision="tf32")
    with tc.policy(rounding="stochastic", overflow="raise"):
        tc.matmul(zeros((32, 32)), zeros((32, 32)), dtype="float6_e3m2fn")

    def in_scheme(name, axis=1):
        scheme, shape = tc.scheme(name), (256, 512)
        planes = {p.role: zeros(p.shape(shape, axis), p.dtype) for p in scheme.planes}
        return tc.QuantizedTensor(**planes, scheme=scheme, axis=axis)

    zeros((1, 512)) @ in_scheme("q4_k").T
    zeros((1, 512)) @ in_scheme("iq4_xs").T
    zeros((8, 512)) @ in_scheme("q6_k").T
    zeros((1, 256)) @ in_scheme("q2_k")
    zeros((1, 256)) @ in_scheme("q5_k", axis=0)
    zeros((4, 256)) @ in_scheme("nf4")
    zeros((32, 512)) @ in_scheme("iq4_xs").T
    zeros((32, 256)) @ in_scheme("e4m3fn:128x128")

    zeros((32, 32), "int64") @ zeros((32, 32), "int16")
    zeros((3, 1, 4, 4), "complex128") @ zeros((3, 5, 4, 4), "complex64")
    tc.vecdot(zeros(40_000, "e5m2"), zeros(40_000, "bfloat16"))
