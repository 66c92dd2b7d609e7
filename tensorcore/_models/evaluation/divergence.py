"""How far a model's predictions move when its tensors take the formats of a plan."""

import os
from collections.abc import Callable, Sequence
from math import inf, isfinite
from typing import Any

import tensorcore as tc
from tensorcore._io.protocols import StoredTensor
from tensorcore._models.chunks import read_values
from tensorcore._models.encoding import encode
from tensorcore._models.evaluation.logits import Head
from tensorcore._models.evaluation.origins import origins_of
from tensorcore._models.evaluation.results import Baseline, Quality
from tensorcore._models.plan import Step
from tensorcore._models.roles import ModelTensor
from tensorcore._models.runner import Reader, Runner, read_finite, torch
from tensorcore._models.source import Source
from tensorcore._models.targets import Target

Advance = Callable[[int], None]
Changes = dict[str, tuple[ModelTensor, Target]]


class TextTest:
    """Holds the text's hidden states twice over, and the weights of one block."""

    def __init__(
        self, source: Source, text: str | os.PathLike[str], limit: int, saturates: bool
    ) -> None:
        self._runner = runner = Runner(source.model)
        self._origins, self._saturates = origins_of(source, runner), saturates
        self._sequences = torch.split(runner.read_tokens(text, limit), 1)
        self._length = self._sequences[0].shape[1] - 1
        if not self._length:
            raise ValueError("a prediction needs at least 2 tokens")
        self._head = Head(runner)
        self.stages = len(runner.blocks) + 1

    def measure(
        self, plans: Sequence[Sequence[Step]], advance: Advance
    ) -> tuple[Baseline, list[Quality]]:
        """Advances by `stages` for the original model, and for each plan."""
        original = self._last_hidden(read_finite, advance)
        unchanged = self._score(original, original, read_values)
        if not isfinite(unchanged.kl):
            raise ValueError("the model's own logits hold NaN or infinity on this text")
        advance(1)
        # With fallbacks, several formats can come to the same plan.
        known: dict[frozenset[Any], Quality] = {frozenset(): unchanged}
        qualities = []
        for steps in plans:
            changes = self._changes(steps)
            if (key := frozenset(changes.values())) in known:
                advance(self.stages)
            else:
                read = self._reader(changes)
                known[key] = self._score(original, self._last_hidden(read, advance), read)
                advance(1)
            qualities.append(known[key])
        return Baseline(len(self._sequences) * self._length, unchanged.perplexity), qualities

    def _changes(self, steps: Sequence[Step]) -> Changes:
        return {
            origin.name: (origin, step.target)
            for step in steps
            if step.target and step.changes_values
            if (origin := self._origins.get(step.tensor.name))
        }

    def _reader(self, changes: Changes) -> Reader:
        """Encodes as `convert` does. What lies outside the blocks is read often, and so is kept."""
        runner, kept = self._runner, dict[str, Any]()
        inner = set(runner.blocks.parameters())
        parameters = runner.network.named_parameters(remove_duplicate=False)
        outer = {runner.stored[name].name for name, each in parameters if each not in inner}

        def read(stored: StoredTensor) -> Any:
            if stored.name not in changes:
                return read_values(stored)
            if (values := kept.get(stored.name)) is None:
                values, _ = encode(*changes[stored.name], self._saturates, lambda _: None)
                if values.shape != stored.shape:
                    values = tc.asarray(values).reshape(stored.shape)
                if stored.name in outer:
                    kept[stored.name] = values
            return values

        return read

    def _last_hidden(self, read: Reader, advance: Advance) -> list[torch.Tensor]:
        runner = self._runner
        states = [runner.embed(tokens, read) for tokens in self._sequences]
        for number, block in enumerate(runner.blocks):
            with runner.loaded(block, read):
                for index, hidden in enumerate(states):
                    states[index] = runner.run_block(number, hidden)
            advance(1)
        return states

    def _score(
        self, original: list[torch.Tensor], changed: list[torch.Tensor], read: Reader
    ) -> Quality:
        runner, head = self._runner, Head(self._runner, read)
        sums = torch.zeros(3, dtype=torch.float64)
        for tokens, before, after in zip(self._sequences, original, changed, strict=True):
            for piece in head.pieces(self._length):
                given, following = tokens[:, piece], tokens[0, 1:][piece, None]
                p = q = runner.logits(given, before[:, piece], self._head)[0].log_softmax(-1)
                if changed is not original:
                    q = runner.logits(given, after[:, piece], head, read)[0].log_softmax(-1)
                kl = (p - q).mul_(p.exp()).sum()
                agreed = (p.argmax(-1) == q.argmax(-1)) & q[:, 0].isfinite()
                sums += torch.stack([kl, -q.gather(-1, following).sum(), agreed.sum()])
        kl, surprise, top1 = (sums / (len(original) * self._length)).nan_to_num(inf, inf)
        return Quality(max(float(kl), 0.0), float(surprise.exp()), float(top1))
