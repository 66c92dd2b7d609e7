"""Every number format at hardware speed, with precision set by scope."""

import typing as _typing
from functools import cache as _cache
from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec

if _find_spec("tensorcore._tensor") is None or _find_spec("tensorcore._tensor.tensor") is None:
    raise ImportError(
        f"the tensorcore in {__path__[0]} is a source checkout that is not built. Run "
        "`pip install -e .` in the folder above it; or, to use an installed tensorcore, start "
        "Python from another folder."
    )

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
from tensorcore._ops.memory_use import empty_cache as empty_cache, memory_stats as memory_stats
from tensorcore._ops.quantize.quantized import QuantizedTensor as QuantizedTensor
from tensorcore._quant.schemes import Scheme as Scheme, scheme as scheme, schemes as schemes
from tensorcore._tensor.tensor import Tensor as Tensor

__version__ = "0.1.0"

# tc.int4, tc.bfloat16 and the other built-in formats.
globals().update({_format.name: _format for _format in dtypes()})

_publish(__name__, globals().copy())

# Imported on first use, which keeps `import tensorcore` quick. A name is sought in this order.
_SUBMODULES = ("distributed", "linalg", "random")
_TOPICS = ("reductions", "products", "quantized", "arrays", "distances")

if _typing.TYPE_CHECKING:
    from tensorcore import distributed as distributed, linalg as linalg, random as random
    from tensorcore._namespace.arrays import *
    from tensorcore._namespace.distances import *
    from tensorcore._namespace.products import *
    from tensorcore._namespace.quantized import *
    from tensorcore._namespace.reductions import *

    def __getattr__(name: str) -> DType: ...

else:

    @_cache
    def _load(topic: str) -> None:
        module = _import_module(f"{__name__}._namespace.{topic}")
        members = {name: getattr(module, name) for name in module.__all__}
        _publish(__name__, members)  # before another thread can find one
        for name, member in members.items():
            globals().setdefault(name, member)

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _import_module(f"{__name__}.{name}")
        # `import *` asks for `__all__` and then takes the globals, which by then are complete.
        for topic in _TOPICS:
            _load(topic)
            if name in globals():
                return globals()[name]
        from tensorcore._interop.other_names import missing

        raise missing(__name__, name)

    def __dir__() -> list[str]:
        for topic in _TOPICS:
            _load(topic)
        return sorted({*globals(), *_SUBMODULES})
