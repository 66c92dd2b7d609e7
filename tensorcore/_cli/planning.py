"""What `compare` and `convert` share: the options that shape a plan, and how one is shown."""

from argparse import Namespace
from collections.abc import Iterable, Sequence

from tensorcore._cli.terminal import note, say
from tensorcore._models import text
from tensorcore._models.plan import LEAST_EMBEDDING_BITS, Planner, Step
from tensorcore._models.roles import ModelTensor, Role
from tensorcore._models.targets import Target, parse_target


def target_of(spelling: str, options: Namespace) -> Target:
    overflow = "saturate" if options.overflow == "saturate" else "native"
    return parse_target(spelling, options.rounding, overflow)


def overrides_of(options: Namespace) -> list[tuple[str, Target]]:
    overrides = []
    for setting in options.set or ():
        pattern, _, spelling = setting.rpartition("=")
        if not pattern.strip() or not spelling.strip():
            raise ValueError(f"--set takes GLOB=FORMAT, as in '*.mlp.*=mxint8', not {setting!r}")
        overrides.append((pattern.strip(), target_of(spelling, options)))
    return overrides


def planner_of(tensors: Sequence[ModelTensor], options: Namespace) -> Planner:
    return Planner(tensors, options.keep or (), overrides_of(options), options.all)


def explain_embeddings(steps: Iterable[Step], advice: str) -> None:
    spared = [step for step in steps if step.reason == Role.EMBEDDING.value]
    if names := list(dict.fromkeys(step.tensor.name for step in spared)):
        formats = dict.fromkeys(step.format for step in spared)
        note(
            f"Embeddings and output heads keep at least {LEAST_EMBEDDING_BITS} bits "
            f"({' or '.join(formats)}): {text.some_of(names)}. {advice}"
        )


def list_kept(heading: str, kept: dict[str, str]) -> None:
    """`kept` gives the reason for each name."""
    groups: dict[str, list[str]] = {}
    for name, reason in kept.items():
        groups.setdefault(reason, []).append(name)
    if groups:
        say(f"{heading}: {text.counted(len(kept), 'tensor')}")
    for reason, names in sorted(groups.items(), key=lambda group: -len(group[1])):
        rest = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        width = max(76 - len(reason) - len(rest), 20)
        say(f"  {reason}: {text.shortened(names[0], width)}{rest}")
