"""The same values in each peer's own array type, and each peer's result back in NumPy."""

from typing import Any

import jax
import ml_dtypes
import numkong
import numpy
import torch
from numpy.typing import NDArray

import tensorcore as tc

NUMKONG_NAMES = {
    "float32": "float32",
    "bfloat16": "bfloat16",
    "float16": "float16",
    "float8_e4m3fn": "e4m3",
    "float6_e3m2fn": "e3m2",
    "int8": "int8",
}


def numpy_dtype(name: str) -> numpy.dtype[Any]:
    return numpy.dtype(getattr(ml_dtypes, name, name))


def normal(shape: int | tuple[int, ...], name: str = "float32", seed: int = 0) -> NDArray[Any]:
    values = numpy.random.default_rng(seed).standard_normal(shape, dtype=numpy.float32)
    return values.astype(numpy_dtype(name))


def to_tensorcore(values: NDArray[Any]) -> tc.Tensor:
    return tc.asarray(values, copy=True)


def to_torch(values: NDArray[Any]) -> torch.Tensor:
    raw = torch.from_numpy(values.view(f"int{8 * values.itemsize}"))
    return raw.view(getattr(torch, values.dtype.name)).clone()


def to_jax(values: NDArray[Any]) -> jax.Array:
    return jax.numpy.array(values).block_until_ready()


def to_numkong(values: NDArray[Any]) -> Any:
    return numkong.astype(values.astype(numpy.float32), NUMKONG_NAMES[values.dtype.name])


def jitted(function: Any, *arguments: Any) -> Any:
    compiled = jax.jit(function)
    return lambda: jax.block_until_ready(compiled(*arguments))


def to_float32(result: Any) -> NDArray[Any]:
    if isinstance(result, torch.Tensor):
        return result.float().numpy()
    if isinstance(result, numkong.Tensor):
        return numpy.asarray(result.astype("float32"))
    return numpy.asarray(result).astype(numpy.float32)
