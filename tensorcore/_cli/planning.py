"""What `compare` and `convert` share: the options that shape a plan, and how one is shown."""

from argparse import Namespace
from collections.abc import Iterable

from tensorcore._cli.terminal import note, say
from tensorcore._models import text
from tensorcore._models.plan import LEAST_EMBEDDING_BITS, Step
from tensorcore._models.roles import Role
from tensorcore._models.source import Choices


def choices_of(options: Namespace) -> Choices:
    overrides = []
    for setting in options.set or ():
        pattern, _, spelling = setting.rpartition("=")
        if not pattern.strip() or not spelling.strip():
            raise ValueError(f"--set takes GLOB=FORMAT, as in '*.mlp.*=mxint8', not {setting!r}")
        overrides.append((pattern.strip(), spelling))
    same = ("all", "axis", "rounding", "overflow", "raw_dtype", "layout")
    return Choices(overrides, options.keep or (), **{name: vars(options)[name] for name in same})


def explain_fallbacks(steps: Iterable[Step]) -> None:
    groups: dict[tuple[str, str], set[str]] = {}
    for step in steps:
        if step.wanted is not None:
            groups.setdefault((step.reason, step.format), set()).add(step.tensor.name)
    for (reason, format), names in groups.items():
        note(f"{reason}, so it falls back to {format} in {text.counted(len(names), 'tensor')}.")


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
