"""What to say in place of a name from NumPy or torch that this library spells another way."""

from tensorcore._dtypes import registry, spellings
from tensorcore._quant.schemes import NAMED

_INSTEAD = {
    "array tensor as_tensor from_numpy": "tc.asarray",
    "ndarray": "tc.Tensor",
    "concatenate cat hstack vstack": "tc.concat",
    "transpose permute swapaxes": "tc.permute_dims, or x.T",
    "flatten ravel": "x.reshape(-1)",
    "unsqueeze": "tc.expand_dims",
    "gather": "tc.take_along_axis",
    "unique": "tc.unique_values",
    "dot mm bmm inner": "tc.matmul or tc.vecdot",
    "cumsum": "tc.cumulative_sum",
    "cumprod": "tc.cumulative_prod",
    "amax": "tc.max",
    "amin": "tc.min",
    "absolute": "tc.abs",
    "power": "tc.pow",
    "clamp": "tc.clip",
    "relu": "tc.maximum(x, 0)",
    "arcsin arccos arctan arctan2 arcsinh arccosh arctanh": "tc.asin, tc.atan2 and so on",
    "norm": "tc.linalg.vector_norm or tc.linalg.matrix_norm",
    "outer": "tc.linalg.outer",
    "trace": "tc.linalg.trace",
    "diag diagonal": "tc.linalg.diagonal",
    "cdist": "tc.pairwise_distance",
    "array_equal": "tc.all(a == b)",
    "scaled_dot_product_attention": "tc.attention",
    "index_add scatter_add": "tc.add_at",
    "scatter": "tc.put_along_axis",
    "chunk array_split": "tc.split",
    "percentile": "tc.quantile",
    "multinomial": "tc.random.choice",
    "rand": "tc.random.random(shape)",
    "randn": "tc.random.standard_normal(shape)",
    "randint": "tc.random.integers",
    "randperm shuffle": "tc.random.permutation",
    "manual_seed": "tc.random.seed",
    "dequantize": "q.dequantize()",
    "set_default_dtype autocast": "`with tc.policy(float_dtype=...)`, or a device's dtype_global",
    "set_num_threads": "`with tc.policy(threads=...)`, or a device's set_policy",
}
INSTEAD = {name: ours for names, ours in _INSTEAD.items() for name in names.split()}


def missing(module: str, name: str) -> AttributeError:
    ours = INSTEAD.get(name) or spellings.AMBIGUOUS.get(name)
    if name in NAMED:
        ours = f"tc.quantize(x, {name!r})"
    elif format := registry.find(name):
        is_built_in = format.code < registry.FIRST_REGISTERED_CODE
        ours = f"tc.{format}" if is_built_in else f"tc.dtype({format.name!r})"
    hint = f"; use {ours}" if ours else ""
    return AttributeError(f"module {module!r} has no attribute {name!r}{hint}")
