"""The losses that `convert` refuses to cause unasked."""

import tensorcore as tc
from tensorcore._dtypes.limits import is_float
from tensorcore._models import text
from tensorcore._models.accuracy import Accuracy
from tensorcore._models.plan import Step
from tensorcore._models.targets import Blocks, Cast, Target

# Just under the error of losing every value of one sign, which is sqrt(1/2).
_RUINOUS_ERROR = 2 / 3
# A scheme of two bits can pass that by design. This much means that its scales have vanished.
_VANISHED_ERROR = 0.9


def objection(step: Step, accuracy: Accuracy, overflow: str | None) -> str | None:
    """What is wrong, and the way forward. `overflow` is None if the user has chosen no mode."""
    target = step.target
    if target is None:
        return None
    has_chosen = overflow in ("saturate", "native")
    if not has_chosen and (fault := _overflow(target, accuracy, overflow)):
        return f"{fault}; pass --overflow saturate or native, or --keep it"
    is_checked = isinstance(target, Cast) and not step.is_named
    if is_checked and (loss := _ruin(target.element, accuracy, may_clip=has_chosen)):
        return (
            f"{target.name} has no scales, and {loss}; use a scheme such as int8:32:f16, "
            f"or insist with --set '*={target.name}'"
        )
    has_vanished = accuracy.relative_error >= _VANISHED_ERROR and not accuracy.overflowed
    if isinstance(target, Blocks) and has_vanished and not step.is_named:
        return (
            f"{target.name} would leave next to nothing of it (magnitudes reach "
            f"{text.figure(accuracy.largest_value)}); use wider scales or shorter blocks, --keep "
            f"it, or insist with --set '*={target.name}'"
        )
    return None


def _overflow(target: Target, accuracy: Accuracy, overflow: str | None) -> str | None:
    largest = f"magnitudes reach {text.figure(accuracy.largest_value)}"
    if isinstance(target, Blocks) and accuracy.lost and accuracy.not_finite:
        return "finite values would become NaN, since they share a block with NaN or infinity"
    if accuracy.lost and overflow is None:
        return f"finite values would become NaN or infinity in {target.name} ({largest})"
    if accuracy.overflowed and (overflow == "raise" or isinstance(target, Blocks)):
        is_unsigned = isinstance(target, Blocks) and target.fitting[0] == 0
        cause = "negative ones need :zero_point" if is_unsigned else largest
        return f"some values do not fit {target.name} ({cause})"
    if accuracy.specials_changed:
        return f"it holds NaN or infinity, which {target.name} would turn into something else"
    return None


def _ruin(dtype: tc.DType, accuracy: Accuracy, may_clip: bool) -> str | None:
    # Trained tensors can hold mostly dead weights, below even float16's range, and lose nothing.
    is_fine = is_float(dtype) and tc.finfo(dtype).smallest_subnormal <= 2**-24
    zeroed = 0 if is_fine else accuracy.zeroed
    clipped = 0 if may_clip else accuracy.overflowed - accuracy.lost
    for verb, count in (("zero", zeroed), ("clip", clipped)):
        if 2 * count > accuracy.nonzero:
            return f"would {verb} {count / accuracy.nonzero:.0%} of the values"
    if accuracy.lost or (may_clip and accuracy.overflowed):
        return None
    if accuracy.relative_error >= _RUINOUS_ERROR:
        return f"its error would be {text.percent(accuracy.relative_error)}"
    return None
