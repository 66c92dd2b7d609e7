import json
from pathlib import Path
from typing import NamedTuple

import pytest

from tensorcore._cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs `tensorcore` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, *arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *self.capsys.readouterr())

    def output(self, *arguments):
        outcome = self.run(*arguments)
        assert (outcome.status, outcome.err) == (0, "")
        return outcome.out

    def refusal(self, *arguments):
        outcome = self.run(*arguments)
        assert (outcome.status, outcome.out) == (2, "")
        assert len(outcome.err.splitlines()) == 1
        return outcome.err

    def compare(self, *arguments):
        """The JSON report, with its formats by name."""
        text = self.output("compare", *arguments, "--json")
        report = json.loads(text, parse_constant=pytest.fail)
        return report | {"formats": {row["name"]: row for row in report["formats"]}}


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return Command(capsys)


@pytest.fixture
def cached_model():
    """Gives the folder of a real model, or skips the test. It fetches nothing."""
    hub = pytest.importorskip("huggingface_hub")

    def folder_of(name):
        weights = hub.try_to_load_from_cache(name, "model.safetensors")
        if not isinstance(weights, str):
            pytest.skip(f"{name} is not in Hugging Face's cache")
        return Path(weights).parent

    return folder_of
