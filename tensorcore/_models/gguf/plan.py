"""The plan for a GGUF file: only what llama.cpp can run."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import tensorcore as tc
from tensorcore._io.containers import gguf
from tensorcore._io.containers.gguf_types import TensorType, type_of, writable_type
from tensorcore._io.file_errors import quoted
from tensorcore._io.layouts import AnyLayout, Layout, QuantizedLayout
from tensorcore._io.protocols import StoredTensor, Verbatim
from tensorcore._models.plan import MATRICES, Planner, Step
from tensorcore._models.recoding import fits_exactly
from tensorcore._models.roles import ModelTensor, Role
from tensorcore._models.targets import Blocks, Cast, Target, parse_target
from tensorcore._ops.quantize.regrouping import varied

# The formats that llama.cpp multiplies in, each with its general.file_type.
FILE_TYPES = {
    **dict(float32=0, float16=1, bfloat16=32, q8_0=7, q6_k=18, q5_1=9, q5_0=8, q5_k=16),
    **dict(q4_1=3, q4_0=2, q4_k=14, iq4_nl=25, iq4_xs=30, mxfp4=38, nvfp4=39, q3_k=11, q2_k=10),
    "q1_0": 40,
}
# For a row that is no multiple of a type's block. What is left falls back to float16.
_FALLBACKS = dict(q6_k="q8_0", q5_k="q5_1", q4_k="q5_0", iq4_xs="iq4_nl")
_FALLBACKS |= dict.fromkeys(("q3_k", "q2_k", "q1_0", "nvfp4"), "q4_0")
# Smallest first, the types that other tools' codes and scales may fit as they are.
_EXACT = ("mxfp4", "nvfp4", "q4_0", "iq4_nl", "q4_1", "q5_0", "q5_1", "q8_0")

# llama.cpp applies NVFP4's tensor scale only where an architecture's code asks for it. Elsewhere it
# refuses the file, or ignores the scale in silence, as it does in Qwen2's feed-forward layers.
_SCALED_ARCHITECTURES = ("llama", "qwen3")
_UNSCALED = "e2m1:16:e4m3fn:search"
_SCALED = re.compile(r"blk\.\d+\.(attn_([qkv]|output)|ffn_(up|gate|down))\.weight")

_EMBEDDING = re.compile(r"(per_layer_)?token_embd\.weight|output\.weight")
_ROUTER = re.compile(r"ffn_gate_inp|ffn_gate_tid2eid")
# Tables that llama.cpp adds or convolves, and small matrices that its own quantizer leaves alone.
_FIXED = re.compile(
    r"altup|laurel|per_layer_model_proj|pos(ition)?_embd|token_types|attn_rel_b|\.rel_pos"
    r"|conv|patch_(embd|merger)|sam\.(neck|net)|_ape\b"
    r"|time_mix_(first|[wvag][012]|decay_w[12]|lerp_\w+)\.weight"
)


def classify_gguf(tensors: Sequence[StoredTensor]) -> list[ModelTensor]:
    """Roles by llama.cpp's names. Blocks run along the last axis."""
    return [
        ModelTensor(
            each.name, each, _role(each), each.shape, each.shape, max(len(each.shape) - 1, 0)
        )
        for each in tensors
    ]


def _role(tensor: StoredTensor) -> Role:
    name = tensor.name
    if tensor.kind != "float":
        return Role.NOT_FLOAT
    if all(length == 1 for length in tensor.shape[:-1]) or name.endswith(("norm.weight", ".bias")):
        return Role.VECTOR
    if _ROUTER.search(name):
        return Role.ROUTER
    if not name.endswith("weight") or len(tensor.shape) > 3 or _FIXED.search(name):
        return Role.FIXED
    return Role.EMBEDDING if _EMBEDDING.fullmatch(name) else Role.WEIGHT


def type_for(target: Target) -> TensorType | None:
    found = type_of(target.scheme if isinstance(target, Blocks) else target.dtype)
    return found if found and found.name in FILE_TYPES and found.writable else None


@dataclass(frozen=True)
class GgufStep(Step):
    @property
    def changes_values(self) -> bool:
        """A file does not record by which rule its scales were chosen."""
        stored, target = self.tensor.stored.layout, self.target
        if isinstance(stored, QuantizedLayout) and isinstance(target, Blocks):
            scheme = varied(target.scheme, scale_rule=stored.scheme.scale_rule)
            return Step(self.tensor, Blocks(scheme, target.name)).changes_values
        return super().changes_values

    @property
    def entry(self) -> AnyLayout | Verbatim:
        """What the writer is told. A GGUF tensor that stays as it is need not be decoded."""
        stored = self.tensor.stored
        entry = self.layout if self.changes_values else stored.verbatim or stored.layout
        if entry is None:
            raise ValueError(f"GGUF cannot hold {quoted(stored.name)}, a {stored.kind} array")
        return entry

    @property
    def format(self) -> str:
        entry = self.entry
        if self.target is None and isinstance(entry, QuantizedLayout):
            return writable_type(entry.scheme).name
        return super().format

    @property
    def nbytes(self) -> int:
        return gguf.stored_bytes(self.entry)


class GgufPlanner(Planner):
    layout = "gguf"
    _embedding_scheme = "q8_0"

    def __init__(
        self,
        tensors: Sequence[ModelTensor],
        keep: Sequence[str],
        overrides: Sequence[tuple[str, Target]],
        aliases: Mapping[str, str],
        architecture: object,
    ) -> None:
        self._architecture = architecture
        super().__init__(tensors, keep, overrides, aliases=aliases)

    def meant(self, target: Target) -> Target:
        """Only with a search do these two have less error than ggml's quantizer gives them."""
        if isinstance(target, Blocks) and target.name in ("mxfp4", "nvfp4"):
            return Blocks(target.scheme.replace(scale_rule="search"), target.name)
        return target

    def refusal(self, target: Target) -> str | None:
        if type_for(target):
            return None
        names = ", ".join(FILE_TYPES).replace("q1_0", "sign")
        return f"llama.cpp runs no {target.name}; a GGUF file takes {names}"

    def step(self, tensor: ModelTensor, target: Target | None, is_forced: bool = False) -> Step:
        step = super().step(tensor, target, is_forced)
        if step.target is not None and tensor.role not in MATRICES and not is_forced:
            if not step.is_named:
                step = Step(tensor, None, tensor.role.value)
            elif self._architecture and step.changes_values and step.format != "float32":
                raise ValueError(
                    f"llama.cpp cannot run {quoted(tensor.name)} in {step.format}; "
                    "leave it out of --set"
                )
        if step.target is None:
            step = _as_gguf_holds_it(step, partial(self._fitting, tensor))
        elif step.changes_values or not tensor.stored.verbatim:
            fitting, why = self._fitting(tensor, step.target)
            if why:
                step = replace(step, target=fitting, wanted=step.target, reason=why)
        return GgufStep(**vars(step))

    def _fitting(self, tensor: ModelTensor, target: Target) -> tuple[Target, str]:
        """The target or its fallback, and the reason for any fallback."""
        if (dividing := _dividing(target, tensor.shape)) is not target:
            return dividing, f"Rows of {tensor.shape[-1]} do not divide into {target.name}'s blocks"
        is_scaled = self._architecture in _SCALED_ARCHITECTURES and _SCALED.fullmatch(tensor.name)
        if isinstance(target, Blocks) and target.scheme.tensor_scale and not is_scaled:
            return parse_target(_UNSCALED), f"llama.cpp may ignore {target.name}'s tensor scale"
        return target, ""


def _dividing(target: Target, shape: tuple[int, ...]) -> Target:
    found = type_for(target)
    if found is None or not shape or shape[-1] % found.block == 0:
        return target
    return _dividing(parse_target(_FALLBACKS.get(found.name, "float16")), shape)


def _as_gguf_holds_it(step: Step, fitting: Callable[[Target], tuple[Target, str]]) -> Step:
    """A tensor that is to keep its values may still need another format."""
    tensor, layout = step.tensor, step.tensor.stored.layout
    if tensor.stored.verbatim or tensor.role is Role.NOT_FLOAT or layout is None:
        return step
    if tensor.role is Role.VECTOR and layout != Layout(tc.float32, tensor.shape):
        return Step(tensor, parse_target("float32"))
    if isinstance(layout, Layout):
        if type_for(Cast(layout.dtype, "nearest_even", "native")):
            return step
        return Step(tensor, parse_target("bfloat16" if layout.dtype.bits <= 8 else "float32"))
    own = Blocks(layout.scheme, "")
    if type_for(own) and layout.axis == tensor.axis and fitting(own)[0] is own:
        return step
    for name in _EXACT:
        target = Blocks(tc.scheme(name), name)
        if fitting(target)[0] is target and fits_exactly(tensor, target.scheme):
            return Step(tensor, target)
    raise ValueError(
        f"no GGUF type holds {quoted(tensor.name)} ({tensor.stored.format}) exactly; "
        "give it a format with --to or --set"
    )
