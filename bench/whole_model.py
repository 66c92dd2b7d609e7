"""Tokens a second from examples/llama.py, beside llama-bench on the same GGUF file.

    tensorcore convert hf://HuggingFaceTB/SmolLM2-135M model.gguf --to q4_0
    python -m bench.whole_model model.gguf

llama-bench is taken from PATH, and should be built for this processor. As it does, we read random
tokens into an empty cache, and sample nothing. It runs with and without flash attention.
"""

import argparse
import json
import random
import runpy
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple

import tensorcore as tc
from bench.harness import wait_for_idle_threads

EXAMPLE = Path(__file__).parents[1] / "examples/llama.py"
REPEATS = 2


class Work(NamedTuple):
    name: str
    tokens: int
    at_once: int
    target: float


WORKS = (Work("128 tokens, one at a time", 128, 1, 1.1), Work("a prompt of 256", 256, 256, 1.5))


def our_speed(model: Any, work: Work) -> float:
    tokens = random.Random(0).choices(range(len(model.embedding)), k=work.tokens)
    model.reset()
    start = time.perf_counter()
    for first in range(0, work.tokens, work.at_once):
        model.logits(tokens[first : first + work.at_once])
    return work.tokens / (time.perf_counter() - start)


def their_speed(path: Path, work: Work) -> float:
    prompt, generated = (0, work.tokens) if work.at_once == 1 else (work.tokens, 0)
    options = {"-m": path, "-p": prompt, "-n": generated, "-t": tc.current_policy().threads}
    options |= {"-fa": "0,1", "-ngl": 0, "-r": REPEATS, "-o": "json"}
    command = ["llama-bench", *(str(part) for option in options.items() for part in option)]
    runs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return max(speed for run in runs for speed in run["samples_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.whole_model", description=__doc__)
    parser.add_argument("path", type=Path, help="a GGUF file")
    parser.add_argument("--precision", default="int8:32", help="int8:256 for K-quants")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model = runpy.run_path(str(EXAMPLE))["Llama"](arguments.path)

    print(f"{tc.instruction_set()}, {tc.current_policy().threads} threads, in tokens/s.\n")
    print("| Work | Ours | llama.cpp | Ratio | Target |\n" + "|---" * 5 + "|")
    for work in WORKS:
        ours = theirs = 0.0
        for _ in range(arguments.rounds):
            with tc.policy(precision=arguments.precision):
                ours = max(ours, *(our_speed(model, work) for _ in range(REPEATS)))
            wait_for_idle_threads()
            theirs = max(theirs, their_speed(arguments.path, work))
        target = f"{work.target}{' **missed**' if ours < work.target * theirs else ''}"
        print(f"| {work.name} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} | {target} |")


if __name__ == "__main__":
    main()
