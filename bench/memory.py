"""Prints the memory that each call needs besides its result. The target is 64 MiB. Linux only."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import tensorcore as tc

SIDE = 1 << 13  # a float32 copy of an input would take 256 MiB
TARGET_MIB = 64


@tc.fuse
def centred(x: Any) -> Any:
    return (x - x.mean(axis=-1, keepdims=True)).astype("float4_e2m1fn")


# Each takes a float4 matrix, and an MXFP4 one.
CALLS: dict[str, Callable[[Any, Any], Any]] = {
    "cast of float4": lambda x, q: x.astype("float8_e4m3fn"),
    "variance of MXFP4": lambda x, q: tc.var(q, axis=0),
    "64 rows by MXFP4": lambda x, q: x[:64] @ q.T,
    "search of float4": lambda x, q: tc.knn(x[:64], x, 10)[0],
    "fused call on float4": lambda x, q: centred(x),
    "fused call on one long row": lambda x, q: centred(x.reshape(-1)),
    "fused call on MXFP4": lambda x, q: centred(q),
    "logsumexp of MXFP4, down its columns": lambda x, q: tc.logsumexp(q, axis=0),
}


def peak_bytes() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def extra_mib(name: str) -> float:
    x = tc.ones((SIDE, SIDE), dtype="float4_e2m1fn")
    q = tc.QuantizedTensor(x, tc.ones((SIDE, SIDE // 32), dtype="float8_e8m0fnu"), "mxfp4")
    before = peak_bytes()
    result = CALLS[name](x, q)
    return (peak_bytes() - before - result.nbytes) / 2**20


def main() -> None:
    print("| Work | MiB besides the result |\n|---|---|")
    # A process's peak never falls, so each call gets a new one.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, extra in zip(CALLS, pool.map(extra_mib, CALLS), strict=True):
            print(f"| {name} | {extra:.0f}{' **missed**' * (extra > TARGET_MIB)} |")


if __name__ == "__main__":
    main()
