"""A scheme as a product's precision: its operands are quantized first."""

from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.policy.resolve import cast_modes, precision_scheme
from tensorcore._dtypes.limits import is_complex
from tensorcore._ops.matmul.functions import matmul
from tensorcore._ops.quantize.encode import quantize
from tensorcore._quant.schemes import Scheme


def quantized(x: Array, scheme: Scheme, axis: int) -> Encoded:
    """By the policy's rounding. Only its "saturate" lets values out of the scheme's range pass."""
    if is_complex(x.dtype):
        raise TypeError(
            f"the precision {scheme} is for real operands, not {x.dtype}; "
            'pass precision="float32" to this product'
        )
    rounding, overflow = cast_modes(x.device)
    saturates = overflow == "saturate"
    return quantize(
        x, scheme, axis, rounding=rounding, overflow="saturate" if saturates else "raise"
    )


def matmul_keeping(a: Any, b: Any, keeps: tuple[bool, bool], **options: Any) -> Any:
    """`matmul` of matrices, in which no scheme applies to the operands that `keeps` marks."""
    scheme = precision_scheme(a.device, options["precision"], options["allow_tf32"])
    is_plain = [isinstance(x, Array) for x in (a, b)]
    if scheme is None or not any(map(all, zip(keeps, is_plain, strict=True))):
        return matmul(a, b, **options)
    if is_plain[0] and not keeps[0]:
        a = quantized(a, scheme, a.ndim - 1)
    if is_plain[1] and not keeps[1]:
        b = quantized(b, scheme, b.ndim - 2)
    options["precision"] = "float32"
    return matmul(a, b, **options)
