"""The plan for a compressed-tensors folder: linear layers in a scheme, and the rest as floats."""

from collections.abc import Sequence
from typing import Any

import tensorcore as tc
from tensorcore._io.file_errors import quoted
from tensorcore._io.layouts import Layout, QuantizedLayout
from tensorcore._io.weights import compressed_tensors_writer as writer
from tensorcore._models.config import COMPUTE_DTYPES, setting
from tensorcore._models.plan import Planner, Step
from tensorcore._models.roles import ModelTensor, Role
from tensorcore._models.targets import Blocks, Target, parse_target

HEAD = "lm_head"
NOT_LINEAR = "not a linear layer"


class CompressedTensorsPlanner(Planner):
    layout = "compressed-tensors"

    def __init__(
        self,
        tensors: Sequence[ModelTensor],
        keep: Sequence[str],
        overrides: Sequence[tuple[str, Target]],
        config: dict[str, Any],
    ) -> None:
        self._has_own_head = setting(config, "tie_word_embeddings") is False
        super().__init__(tensors, keep, overrides)

    def refusal(self, target: Target) -> str | None:
        if isinstance(target, Blocks):
            return writer.refusal(target.scheme)
        if target.name in COMPUTE_DTYPES:
            return None
        return f"compressed-tensors holds {target.name} only with scales, as in {target.name}:row"

    def step(self, tensor: ModelTensor, target: Target | None, is_forced: bool = False) -> Step:
        step = super().step(tensor, target, is_forced)
        if tensor.role is Role.FOREIGN:
            raise ValueError(f"{quoted(tensor.name)} cannot stay in {tensor.foreign}'s layout")
        is_chosen = step.is_named or self.is_kept(tensor)
        if tensor.role is Role.EMBEDDING and isinstance(target, Blocks) and not is_chosen:
            step = Step(tensor, None, "embedding or head")
        if isinstance(step.target, Blocks) and (why := self._obstacle(tensor, step.target.scheme)):
            if step.is_named:
                raise ValueError(
                    f"compressed-tensors cannot hold {quoted(tensor.name)} in {step.target.name} "
                    f"({why}); leave it out of --set"
                )
            step = Step(tensor, None, why)
        if step.target is not None or tensor.role is Role.NOT_FLOAT:
            return step
        return self._as_it_is_held(step, is_exact=target is None or self.is_kept(tensor))

    def _is_linear(self, tensor: ModelTensor) -> bool:
        """transformers quantizes no Conv1D, no stack of experts, and nothing in a subfolder."""
        is_head = self._has_own_head and tensor.name == f"{HEAD}.weight"
        is_matrix = len(tensor.shape) == 2 and tensor.axis == 1
        is_module = tensor.name == tensor.stored.name and tensor.name.endswith(".weight")
        return is_matrix and is_module and (tensor.role is Role.WEIGHT or is_head)

    def _obstacle(self, tensor: ModelTensor, scheme: tc.Scheme) -> str | None:
        if not self._is_linear(tensor):
            return NOT_LINEAR
        if writer.refusal(scheme, tensor.shape) is None:
            return None
        return writer.refusal(scheme) or f"rows of {tensor.shape[1]} are not whole blocks"

    def _as_it_is_held(self, step: Step, is_exact: bool) -> Step:
        """A tensor that takes no new scheme may still need another format."""
        tensor, layout = step.tensor, step.tensor.stored.layout
        if isinstance(layout, Layout) and layout.dtype.name not in COMPUTE_DTYPES:
            return Step(tensor, parse_target("bfloat16" if layout.dtype.bits <= 8 else "float32"))
        if not isinstance(layout, QuantizedLayout):
            return step
        if self._obstacle(tensor, layout.scheme) is None:
            return step
        if not (is_exact and self._is_linear(tensor)):
            return Step(tensor, parse_target("float32" if is_exact else "bfloat16"))
        raise ValueError(
            f"{quoted(tensor.name)} cannot keep its values ({tensor.stored.format}), since "
            f"{writer.refusal(layout.scheme, tensor.shape)}; give it a format with --to or --set"
        )
