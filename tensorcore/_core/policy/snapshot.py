"""The policy at one moment, as an immutable value that can be pickled."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from tensorcore._core.device import Device
from tensorcore._core.policy import environment
from tensorcore._core.policy.layer import FIELDS
from tensorcore._core.policy.resolve import resolve, snapshot_scope
from tensorcore._dtypes.descriptor import DType

if TYPE_CHECKING:
    from tensorcore._quant.schemes import Scheme

_Result = TypeVar("_Result")
_VETO = "NVIDIA_TF32_OVERRIDE=0 forbids tf32 and tf32x3 on CUDA"


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The value of every policy field for one device. Get one from `tc.current_policy`.

    - `device`, `float_dtype`, `int_dtype`: where new tensors go, and their formats.
    - `rounding`, `overflow`: the modes of a cast that names none.
    - `precision`: how float32 products are computed, or a scheme for the operands of products.
    - `allow_tf32`: whether CUDA may use TF32.
    - `allocator`: "cached" or "direct".
    - `threads`: how many a call may use.
    """

    device: Device
    float_dtype: DType
    int_dtype: DType
    rounding: str
    overflow: str
    precision: "str | Scheme | None"
    allow_tf32: bool
    allocator: str
    threads: int
    _subject: Device = field(repr=False)
    _sources: tuple[tuple[str, str], ...] = field(repr=False, compare=False)

    def run(self, function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
        """Calls a function under this policy, in any thread or process."""
        scope = snapshot_scope(self._subject, {name: getattr(self, name) for name in FIELDS})
        return scope(function)(*args, **kwargs)

    def explain(self) -> str:
        """A line for each field: its value, and the layer that set it."""
        rows = [(name, str(getattr(self, name)), source) for name, source in self._sources]
        width = max(len(value) for _, value, _ in rows)
        lines = [f"  {name:<12} {value:<{width}}  {source}" for name, value, source in rows]
        if environment.TF32_FORBIDDEN and self._subject.type != "cuda":
            lines.append(f"  ({_VETO})")
        return "\n".join([f"policy for {self._subject}:", *lines])


def current_policy(device: Device | str | None = None) -> Policy:
    """A snapshot of the policy in force for a device, by default the one that tensors go to."""
    subject, resolved = resolve(device)
    values = {name: value for name, value, _ in resolved}
    sources = {name: source for name, _, source in resolved}
    if subject.type == "cpu" and values["threads"] > environment.thread_cap:
        values["threads"], sources["threads"] = environment.thread_cap, "threadpoolctl's limit"
    if subject.type == "cuda" and environment.TF32_FORBIDDEN:
        values["allow_tf32"], sources["allow_tf32"] = False, _VETO
        if values["precision"] in ("tf32", "tf32x3"):
            values["precision"], sources["precision"] = "float32", _VETO
    return Policy(**values, _subject=subject, _sources=tuple(sources.items()))
