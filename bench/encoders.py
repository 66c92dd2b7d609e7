"""Prints our squared error and speed on one thread, over those of ggml's own quantizer.

ggml is the libggml-base beside `llama-quantize` on PATH. The trained weights are downloaded.
"""

import argparse
import ctypes
import shutil
from ctypes import c_int, c_int64, c_void_p
from functools import partial
from pathlib import Path

import numpy
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import tensorcore as tc
from bench.harness import Contest, measure
from tensorcore._io.containers.gguf_types import TYPES

Matrix = NDArray[numpy.float32]

NAMES = (
    *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
    *("iq4_nl", "iq4_xs", "mxfp4", "nvfp4"),
)
MODEL, WEIGHT = "HuggingFaceTB/SmolLM2-135M", "model.layers.11.mlp.down_proj.weight"
SHAPE = (192, 1536)


class Ggml:
    def __init__(self, folder: Path) -> None:
        paths = [*folder.glob("libggml-base.*"), *folder.parent.glob("lib/libggml-base.*")]
        self.library = ctypes.CDLL(str(min(paths)))
        self.library.ggml_quantize_chunk.argtypes = (
            *(c_int, c_void_p, c_void_p),
            *(c_int64, c_int64, c_int64, c_void_p),
        )

    def quantize(self, name: str, x: Matrix, importance: Matrix | None) -> NDArray[numpy.uint8]:
        kind = TYPES[name]
        blocks = numpy.empty(x.size // kind.block * kind.nbytes, numpy.uint8)
        columns = None if importance is None else importance.ctypes.data
        self.library.ggml_quantize_chunk(
            kind.number, x.ctypes.data, blocks.ctypes.data, 0, *x.shape, columns
        )
        return blocks

    def restored(self, name: str, x: Matrix, importance: Matrix | None) -> Matrix:
        blocks, values = self.quantize(name, x, importance), numpy.empty_like(x)
        dequantize = getattr(self.library, f"dequantize_row_{name.replace('_k', '_K')}")
        dequantize(c_void_p(blocks.ctypes.data), c_void_p(values.ctypes.data), c_int64(x.size))
        return values


def cells(ggml: Ggml, name: str, samples: list[Matrix], importance: Matrix | None) -> list[str]:
    """The error on each sample, then the speeds on the last."""
    scheme = tc.scheme(name).replace(scale_rule="search", tensor_scale=False)
    ours = partial(tc.quantize, scheme=scheme, importance=importance)
    weights, row = 1 if importance is None else importance, [name]
    for x in samples:
        results = ours(x).dequantize().numpy(), ggml.restored(name, x, importance)
        mine, theirs = ((weights * (result - x) ** 2).sum(dtype="float64") for result in results)
        row.append(f"{mine / theirs:.3f}")
    peers = {"ggml": partial(ggml.quantize, name, x, importance)}
    seconds = measure(Contest(partial(ours, x), peers, turn_seconds=0.02), 3)
    rates = [f"{x.size / seconds[side] / 1e6:.3g}" for side in ("ours", "ggml")]
    return [*row, *rates, f"{seconds['ggml'] / seconds['ours']:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.encoders", description=__doc__)
    parser.add_argument("types", nargs="*", metavar="TYPE", help=f"any of: {', '.join(NAMES)}")
    parser.add_argument("--importance", action="store_true", help="log-normal, for both sides")
    arguments = parser.parse_args()
    if unknown := set(arguments.types) - set(NAMES):
        parser.error(f"no type is called {', '.join(unknown)}")
    program = shutil.which("llama-quantize") or parser.error("llama-quantize is not on PATH")
    ggml, rng = Ggml(Path(program).resolve().parent), numpy.random.default_rng(0)

    trained = tc.load(hf_hub_download(MODEL, "model.safetensors"))[WEIGHT][: SHAPE[0]]
    drawn = 0.02 * rng.standard_normal(SHAPE), 0.02 * rng.standard_t(3, SHAPE)
    samples = [*(x.astype(numpy.float32) for x in drawn), trained.astype("float32").numpy()]
    importance = rng.lognormal(size=SHAPE[1]).astype(numpy.float32)
    print(f"{tc.instruction_set()}, one thread. Speeds are in M values/s.\n")
    print("| Type | Error: normal | heavy-tailed | trained | Speed: ours | ggml | ratio |")
    print("|---" * 7 + "|")
    with tc.policy(threads=1):
        for name in arguments.types or NAMES:
            row = cells(ggml, name, samples, importance if arguments.importance else None)
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
