"""The schemes to which the integer kernels can quantize rows as they read them."""

from tensorcore._backend.plans.fit import is_fitted
from tensorcore._backend.plans.quantize import plan_quantize
from tensorcore._core.encoded import WHOLE_AXIS
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import iinfo, is_integer
from tensorcore._quant.ranges import FLOAT32
from tensorcore._quant.schemes import Scheme


@in_default_float_mode
def row_parameters(scheme: Scheme, source: DType) -> dict[str, object] | None:
    """The fields of a `RowQuantizer`; None unless the scheme is signed integers by one rule."""
    if not (
        scheme.is_simple
        and is_integer(scheme.element)
        and iinfo(scheme.element).min < 0
        and not (scheme.zero_point or scheme.tensor_scale is True or is_fitted(scheme))
        and scheme.block != "tensor"
    ):
        return None
    plan = plan_quantize(scheme, source, float(scheme.tensor_scale or 1), False)
    if plan.compute is not FLOAT32:
        return None
    params, rules = plan.parameters(FLOAT32)
    block = WHOLE_AXIS if scheme.block == "row" else scheme.block
    return {"params": params, "rule": rules[0], "block": block} if len(rules) == 1 else None
