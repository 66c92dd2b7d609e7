"""Every number format at hardware speed, with precision set by scope."""

import typing as _typing
from importlib.util import find_spec as _find_spec

if _find_spec("tensorcore._tensor") is None or _find_spec("tensorcore._tensor.tensor") is None:
    raise ImportError(
        f"the tensorcore in {__path__[0]} is a source checkout that is not built. Run "
        "`pip install -e .` in the folder above it; or, to use an installed tensorcore, start "
        "Python from another folder."
    )

import lazy_loader as _lazy_loader

from tensorcore._backend.cpu.runtime import (
    instruction_set as instruction_set,
    instruction_sets as instruction_sets,
)
from tensorcore._core.device import Device as Device, device as device
from tensorcore._core.policy.resolve import (
    Stream as Stream,
    current_stream as current_stream,
    policy as policy,
    set_default_device as set_default_device,
)
from tensorcore._core.policy.snapshot import Policy as Policy, current_policy as current_policy
from tensorcore._dtypes.custom import register_float as register_float
from tensorcore._dtypes.descriptor import DType as DType
from tensorcore._dtypes.limits import finfo as finfo, iinfo as iinfo
from tensorcore._dtypes.registry import dtype as dtype, dtypes as dtypes
from tensorcore._interop import pickles as _pickles
from tensorcore._interop.publishing import publish as _publish
from tensorcore._namespace.creation import *
from tensorcore._namespace.elementwise import *
from tensorcore._namespace.exchange import *
from tensorcore._namespace.files import *
from tensorcore._namespace.formats import *
from tensorcore._ops.memory_use import empty_cache as empty_cache, memory_stats as memory_stats
from tensorcore._ops.quantize.quantized import QuantizedTensor as QuantizedTensor
from tensorcore._quant.schemes import Scheme as Scheme, scheme as scheme, schemes as schemes
from tensorcore._tensor.tensor import Tensor as Tensor

__version__ = "0.1.0"

_publish(__name__, globals().copy())

# Imported on first use, which keeps `import tensorcore` quick.
_SUBMODULES = ("distributed", "fft", "linalg", "random")
_TOPICS = {
    "arrays": """
        __array_api_version__ __array_namespace_info__ add_at allclose argsort astype
        broadcast_arrays broadcast_shapes broadcast_to concat diff e expand_dims flip inf isclose
        isin matrix_transpose meshgrid moveaxis nan newaxis nonzero one_hot pad permute_dims pi
        put_along_axis repeat reshape roll searchsorted sort split squeeze stack take
        take_along_axis tile topk tril triu unique_all unique_counts unique_inverse unique_values
        unstack""",
    "distances": "FlatIndex Metric knn knn_graph pairwise_distance",
    "fused": "fuse layer_norm log_softmax logsumexp rms_norm",
    "model": "attention rope",
    "products": "einsum matmul tensordot vecdot",
    "quantized": "quantize",
    "reductions": """
        all any argmax argmin count_nonzero cumulative_prod cumulative_sum max mean min prod
        softmax std sum var""",
    "statistics": """
        bincount histogram median nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian
        nanmin nanprod nanquantile nanstd nansum nanvar quantile""",
}

if _typing.TYPE_CHECKING:
    from tensorcore import (
        distributed as distributed,
        fft as fft,
        linalg as linalg,
        random as random,
    )
    from tensorcore._models.functions import compare as compare, convert as convert
    from tensorcore._namespace.arrays import *
    from tensorcore._namespace.arrays import (
        __array_api_version__ as __array_api_version__,
        __array_namespace_info__ as __array_namespace_info__,
    )
    from tensorcore._namespace.distances import *
    from tensorcore._namespace.fused import *
    from tensorcore._namespace.model import *
    from tensorcore._namespace.products import *
    from tensorcore._namespace.quantized import *
    from tensorcore._namespace.reductions import *
    from tensorcore._namespace.statistics import *

else:  # Type checkers would accept any misspelt name if they saw a `__getattr__`.
    _load, _, _LAZY = _lazy_loader.attach(
        __name__,
        _SUBMODULES,
        {f"_namespace.{topic}": names.split() for topic, names in _TOPICS.items()}
        | {"_models.functions": ["compare", "convert"]},
    )
    __all__ = sorted(name for name in {*globals(), *_LAZY} - {*_SUBMODULES} if name[0] != "_")

    def __getattr__(name: str) -> object:
        if name in _LAZY:
            return _load(name)
        from tensorcore._interop.other_names import missing

        raise missing(__name__, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
