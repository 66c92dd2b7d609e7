"""`tensorcore info`."""

import platform
from argparse import Namespace
from importlib.metadata import version

import tensorcore as tc
from tensorcore._backend.cuda.runtime import library
from tensorcore._cli.terminal import say, table


def _gpus() -> list[tuple[str, str]]:
    try:
        return [(f"cuda:{index}", text) for index, text in enumerate(library.describe_gpus())]
    except library.Unavailable as error:
        return [("cuda", f"none: {error}")]


def run(options: Namespace) -> None:
    policy = tc.current_policy()
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    available = ", ".join(tc.instruction_sets())
    rows = [
        ("tensorcore", f"{tc.__version__} ({system})"),
        ("libraries", ", ".join(f"{name} {version(name)}" for name in ("numpy", "ml_dtypes"))),
        ("instruction set", f"{tc.instruction_set()} (this processor runs {available})"),
        ("threads", str(policy.threads)),
        ("devices", ", ".join(map(str, tc.__array_namespace_info__().devices()))),
        *_gpus(),
    ]
    table(("", ""), rows, left=(0, 1))
    say()
    for line in policy.explain().splitlines():
        say(line)
