"""Arguments and exit status."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from tensorcore import __version__, policy
from tensorcore._models.modes import LAYOUTS, ROUNDINGS
from tensorcore._models.text import printable

BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


class _Once(argparse.Action):
    """argparse would drop all but the last of an option's values."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            advice = "; --set GLOB=FORMAT gives some tensors another format" * (self.dest == "to")
            parser.error(f"{option_string} is given twice{advice}")
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see `{self.prog} --help`)")


def _expanded(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return os.path.expanduser(text)


def _path(text: str) -> Path:
    return Path(_expanded(text))


def _mode(text: str) -> str:
    return text.strip().lower().replace("-", "_")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a whole number of at least 1")
    return int(text)


def _count_or_path(text: str) -> int | Path:
    return _count(text) if text.lstrip("-").replace(".", "").isdecimal() else _path(text)


def _add_rounding(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--rounding",
        type=_mode,
        choices=ROUNDINGS,
        metavar="MODE",
        help=f"{', '.join(ROUNDINGS)}; the first is the default, for integer formats too",
    )


def _add_raw_dtype(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--raw-dtype",
        metavar="FORMAT",
        help="what a NumPy file's raw bytes are: numpy.save does not record bfloat16 or float8",
    )


def _add_plan(command: argparse.ArgumentParser, *keep_aliases: str) -> None:
    command.add_argument(
        "--set",
        action="append",
        metavar="GLOB=FORMAT",
        help="give these tensors this format, whatever it costs them; may be repeated",
    )
    command.add_argument(
        "--keep",
        *keep_aliases,
        action="append",
        metavar="GLOB",
        help="leave these as they are; may be repeated",
    )
    command.add_argument("--all", action="store_true", help="convert gains and biases too")
    command.add_argument(
        "--axis",
        type=int,
        metavar="N",
        help="the axis of the blocks (default: the inputs')",
    )
    command.add_argument(
        "--layout",
        metavar="NAME",
        help=f"{', '.join(LAYOUTS)}; the default is gguf for a .gguf file, and else the first",
    )
    command.add_argument("--per-tensor", action="store_true", help="show each tensor's error")
    command.add_argument("--json", action="store_true", help="print one JSON object")


def _add_compare(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "path",
        nargs="?",
        type=_expanded,
        metavar="PATH",
        help="a .safetensors, .gguf, .npy or .npz file, a model folder, or hf://org/name "
        "(default: a seeded sample)",
    )
    command.add_argument(
        "--tensor", action="append", metavar="GLOB", help="only these tensors; may be repeated"
    )
    command.add_argument(
        "--exclude", action="append", metavar="GLOB", help="not these tensors; may be repeated"
    )
    command.add_argument(
        "--formats", nargs="+", action="extend", metavar="A,B", help="formats or schemes, or 'all'"
    )
    _add_plan(command)
    _add_rounding(command)
    command.add_argument(
        "--overflow",
        type=_mode,
        choices=("native", "saturate"),
        metavar="MODE",
        help="native (the default: infinity or NaN where the format has one) or saturate",
    )
    _add_raw_dtype(command)
    command.add_argument(
        "--text",
        type=_path,
        metavar="FILE",
        help="run the model on this text in each format: KL divergence, perplexity and top-1",
    )
    command.add_argument(
        "--tokens", type=_count, metavar="N", help="for --text: the most to use (2048)"
    )
    command.add_argument(
        "--knn",
        type=_count,
        metavar="K",
        help="search a matrix's rows in each format: recall of the K nearest, and queries a second",
    )
    command.add_argument(
        "--metric", metavar="NAME", help="for --knn: l2 (the default), cosine, inner_product, ..."
    )
    command.add_argument(
        "--queries",
        type=_count_or_path,
        metavar="FILE|N",
        help="for --knn: a file of queries, or how many of the rows to ask about (1000)",
    )
    command.add_argument(
        "--rescore", type=_count, metavar="N", help="for --knn: the rows rescored (4 times K)"
    )
    command.add_argument(
        "--plot", type=_path, metavar="OUT.png", help="draw error against bits, or KL against size"
    )


def _add_convert(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "input", type=_expanded, metavar="IN", help="a file, a model folder, or hf://org/name"
    )
    command.add_argument(
        "output", type=_expanded, metavar="OUT", help="a .safetensors or .gguf file, or a folder"
    )
    command.add_argument(
        "--to",
        metavar="FORMAT",
        help="a format (bf16), a scheme (q4_k), or a format with scales (int4:32:f16); "
        "without it, only the layout changes",
    )
    command.add_argument(
        "--bits",
        type=float,
        metavar="B",
        help="in place of --to: the best mix of formats, at the size of one format of B bits",
    )
    command.add_argument(
        "--text",
        type=_path,
        metavar="FILE",
        help="for --bits: measure sensitivity on this (default: --calibrate's, or a built-in one)",
    )
    _add_plan(command, "--exclude")
    command.add_argument(
        "--calibrate",
        type=_path,
        metavar="TEXT_FILE",
        help="run the model on this text, and quantize for the least error in its outputs",
    )
    command.add_argument(
        "--tokens", type=_count, metavar="N", help="for --calibrate: the most to use (32768)"
    )
    command.add_argument(
        "--imatrix", type=_path, metavar="FILE", help="weight errors by llama-imatrix's file"
    )
    command.add_argument("--overwrite", action="store_true", help="let OUT replace IN")
    _add_rounding(command)
    command.add_argument(
        "--overflow",
        type=_mode,
        choices=("native", "saturate", "raise"),
        metavar="MODE",
        help="saturate, native or raise; without it, no finite value may become NaN or infinity",
    )
    _add_raw_dtype(command)


def _add_inspect(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "path", type=_expanded, metavar="PATH", help="a file, a model folder, or hf://org/name"
    )
    command.add_argument(
        "--stored", action="store_true", help="list another tool's codes and scales one by one"
    )
    _add_raw_dtype(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tensorcore", description="Every number format at hardware speed.")
    parser.add_argument("--version", action="version", version=f"tensorcore {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")

    _add_compare(add("compare", "show the size, error and speed of your data in each format"))
    _add_convert(add("convert", "rewrite a checkpoint in another format, one tensor at a time"))
    _add_inspect(add("inspect", "show who wrote a checkpoint, and each tensor's shape and format"))
    add("dtypes", "list the formats and their limits").add_argument(
        "name", nargs="?", metavar="NAME", help="describe this one in full"
    )
    add("info", "show the instruction set, threads, devices and policy")
    return parser


def _run(arguments: Sequence[str] | None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help()
    else:
        # Files are read and written on the CPU. `info` reports the policy as it finds it.
        with policy(device=None if options.command == "info" else "cpu"):
            import_module(f"tensorcore._cli.{options.command}").run(options)
    print(end="", flush=True)


def _fail(message: str, status: int = BAD_INPUT) -> int:
    print(f"tensorcore: {printable(message)}", file=sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(arguments)
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"out of memory: {error}".removesuffix(": "))
    except (ValueError, OverflowError, ImportError) as error:
        return _fail(str(error))
    return 0
