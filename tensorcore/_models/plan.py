"""Which format each tensor takes. `compare` scores this plan, and `convert` carries it out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import tensorcore as tc
from tensorcore._dtypes.limits import is_float
from tensorcore._io.file_errors import quoted
from tensorcore._io.layouts import AnyLayout, QuantizedLayout
from tensorcore._models.patterns import matching
from tensorcore._models.roles import ModelTensor, Role
from tensorcore._models.targets import Blocks, Cast, Target, parse_target

# An output head's error goes straight into the logits, and a tied embedding is also the head.
LEAST_EMBEDDING_BITS = 8
UNASKED = "no format asked for"
MATRICES = (Role.WEIGHT, Role.CONVOLUTION, Role.EMBEDDING)


@dataclass(frozen=True)
class Step:
    """`target` is None if the tensor is kept, and then `reason` says why.

    `wanted` is the target that it falls back from, and then `reason` says why it does.
    """

    tensor: ModelTensor
    target: Target | None
    reason: str = ""
    is_named: bool = False
    wanted: Target | None = None

    @property
    def layout(self) -> AnyLayout | None:
        """As it will be stored."""
        tensor = self.tensor
        if isinstance(self.target, Blocks):
            return self.target.layout(tensor.blocked_shape, tensor.axis)
        return tensor.stored.layout if self.target is None else self.target.layout(tensor.shape)

    @property
    def format(self) -> str:
        return self.target.name if self.target else self.tensor.stored.format

    @property
    def nbytes(self) -> int:
        return (self.layout or self.tensor.stored).nbytes

    @property
    def changes_values(self) -> bool:
        """False also for a tensor that has its target's format already."""
        stored, planned = self.tensor.stored.layout, self.layout
        if isinstance(stored, QuantizedLayout) and isinstance(planned, QuantizedLayout):
            same = stored.scheme == planned.scheme and stored.shape == planned.shape
            return not same or stored.axis != planned.axis
        return stored != planned


class Planner:
    """`keep` holds globs. `overrides` pairs a glob with a target, and the last to match wins.

    This one plans for tensorcore's own safetensors, which hold anything. Its subclasses plan for
    other programs. `aliases` has a second name for some tensors, which globs match too.
    """

    layout = "tensorcore"
    _embedding_scheme = "int8:32:f16"

    def __init__(
        self,
        tensors: Sequence[ModelTensor],
        keep: Sequence[str] = (),
        overrides: Sequence[tuple[str, Target]] = (),
        converts_vectors: bool = False,
        aliases: Mapping[str, str] = {},
    ) -> None:
        self._names = {tensor.name: tensor.name for tensor in tensors}
        self._names |= {alias: name for name, alias in aliases.items()}
        self._roles = (*MATRICES, Role.VECTOR) if converts_vectors else MATRICES
        self._kept = self.matching(keep)
        self._named: dict[str, Target] = {}
        for pattern, target in overrides:
            self.check(target)
            matched = self.matching([pattern])
            floats = [t for t in tensors if t.name in matched and t.role is not Role.NOT_FLOAT]
            if not floats:
                raise ValueError(f"--set {pattern!r} matches no float tensor")
            # A glob for a whole layer is meant for its weights, and not for its norms and masks.
            chosen = [tensor for tensor in floats if tensor.role in self._roles] or floats
            self._named |= {tensor.name: self.meant(target) for tensor in chosen}

    def matching(self, patterns: Sequence[str]) -> set[str]:
        return {self._names[name] for name in matching(list(self._names), patterns)}

    def meant(self, target: Target) -> Target:
        """What a format's name stands for in this layout."""
        return target

    def refusal(self, target: Target) -> str | None:
        """Why the layout cannot hold this format, if it cannot."""
        return None

    def check(self, target: Target) -> None:
        if why := self.refusal(target):
            raise ValueError(why)

    def is_kept(self, tensor: ModelTensor) -> bool:
        return tensor.name in self._kept

    def is_weight(self, tensor: ModelTensor) -> bool:
        """Whether it takes the target, however narrow that is."""
        return tensor.role in self._roles and tensor.role is not Role.EMBEDDING

    def step(self, tensor: ModelTensor, target: Target | None, is_forced: bool = False) -> Step:
        """A forced tensor takes the target, whatever its role and size."""
        if tensor.role is Role.NOT_FLOAT:
            return Step(tensor, None, tensor.stored.kind)
        if self.is_kept(tensor):
            return Step(tensor, None, "--keep")
        if tensor.role is Role.FOREIGN:
            why = tensor.unread or "tensorcore does not read that; start from the original model"
            raise ValueError(
                f"{quoted(tensor.name)} is part of a layer that is already quantized "
                f"({tensor.foreign}): {why}"
            )
        is_named = tensor.name in self._named
        target = self._named.get(tensor.name, target)
        if target is None:
            return Step(tensor, None, UNASKED)
        is_quantized = isinstance(tensor.stored.layout, QuantizedLayout)
        if isinstance(target, Blocks) and not tensor.shape:
            return Step(tensor, None, "a single value")
        if is_named or is_forced:
            return Step(tensor, target, is_named=is_named)
        if tensor.role not in self._roles and not is_quantized:
            return Step(tensor, None, tensor.role.value)
        if tensor.role is Role.EMBEDDING and is_too_coarse_for_embeddings(target):
            return _embedding_step(tensor, target, self._embedding_scheme)
        step = Step(tensor, target)
        return _unless_it_grows(step) if isinstance(target, Blocks) and not is_quantized else step


def is_too_coarse_for_embeddings(target: Target) -> bool:
    """float8 has four significant bits, which GPT-2's head survives only under scales of 2^n."""
    element = target.element
    if isinstance(target, Blocks) and is_float(element) and element.bits == LEAST_EMBEDDING_BITS:
        return target.scheme.scale is not tc.float8_e8m0fnu
    return element.bits < LEAST_EMBEDDING_BITS


def _embedding_step(tensor: ModelTensor, narrow: Target, scheme: str) -> Step:
    """Plain formats stay plain, so that the file opens wherever they do."""
    is_quantized = isinstance(tensor.stored.layout, QuantizedLayout)
    if isinstance(narrow, Blocks):
        step = Step(tensor, parse_target(scheme), Role.EMBEDDING.value)
    else:
        bfloat16 = Cast(tc.dtype("bfloat16"), "nearest_even", narrow.overflow)
        step = Step(tensor, bfloat16, Role.EMBEDDING.value)
        if is_quantized:
            return step
    return step if step.nbytes < tensor.stored.nbytes else Step(tensor, None, step.reason)


def _unless_it_grows(step: Step) -> Step:
    if step.tensor.size and step.nbytes > step.tensor.stored.nbytes:
        return Step(step.tensor, None, "no smaller with scales")
    return step
