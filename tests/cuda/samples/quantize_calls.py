"""Each path of quantizing and dequantizing, in each family of elements and scales."""

import tensorcore as tc


def calls(device):
    def zeros(shape, dtype="float16"):
        return tc.zeros(shape, dtype, device=device)

    tc.quantize(zeros((8, 64), "bfloat16"), "mxfp4").dequantize("bfloat16")
    tc.quantize(zeros((64, 8)), "nvfp4", axis=0).dequantize("float16")
    tc.quantize(zeros((2, 4096), "int5"), tc.Scheme("int8", block="row")).dequantize()
    searched = tc.Scheme("float6_e2m3fn", scale="float16", scale_rule="search")
    tc.quantize(zeros((2, 64)), searched)
    tc.quantize(zeros((2, 64)), "mxfp4", importance=[1] * 64)
    tc.quantize(zeros((2, 256), "bfloat16"), "q4_k")
    tc.quantize(zeros((2, 1100), "float32"), "iq4_nl:row", importance=[1] * 1100)
    for name in ("q4_k", "iq4_nl", "nvfp4"):
        tc.quantize(zeros((2, 32)), name, covariance=zeros((32, 32)), samples=1)
    uneven = tc.Scheme("uint3", block=299, scale="float64", zero_point=True, scale_rule="search")
    tc.quantize(zeros((2, 301), "float64"), uneven).dequantize("float64")
    for name, shape in (("q4_k", (2, 512)), ("iq4_nl", (2, 64)), ("q3_k", (2, 301))):
        planes = {p.role: zeros(p.shape(shape, 1), p.dtype) for p in tc.scheme(name).planes}
        tc.QuantizedTensor(**planes, scheme=name).dequantize("float16")
