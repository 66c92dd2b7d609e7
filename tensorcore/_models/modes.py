"""The options that take one of a few words. The command line's parser needs only these."""

from collections.abc import Sequence

ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "stochastic")
LAYOUTS = ("tensorcore", "gguf", "compressed-tensors")


def checked_mode(option: str, word: str | None, modes: Sequence[str]) -> str | None:
    if word is None:
        return None
    spelled = str(word).strip().lower().replace("-", "_")
    for mode in modes:
        if mode.replace("-", "_") == spelled:
            return mode
    raise ValueError(f"{option} is one of {', '.join(modes)}, not {word!r:.80}")
