"""Every number format at hardware speed, with precision set by scope."""

import sys as _sys
import typing as _typing
from importlib.util import find_spec as _find_spec

if _find_spec("tensorcore._tensor") is None:
    raise ImportError(
        f"the tensorcore in {__path__[0]} is a source checkout that is not built. Run "
        "`pip install -e .` in the folder above it; or, to use an installed tensorcore, start "
        "Python from another folder."
    )

from tensorcore._core.device import Device as Device, device as device
from tensorcore._core.policy import (
    Stream as Stream,
    current_stream as current_stream,
    policy as policy,
    set_default_device as set_default_device,
)
from tensorcore._core.snapshot import Policy as Policy, current_policy as current_policy
from tensorcore._cpu.runtime import (
    empty_cache as empty_cache,
    instruction_set as instruction_set,
    instruction_sets as instruction_sets,
    memory_stats as memory_stats,
)
from tensorcore._dtypes.custom import register_float as register_float
from tensorcore._dtypes.descriptor import DType as DType
from tensorcore._dtypes.limits import finfo as finfo, iinfo as iinfo
from tensorcore._dtypes.registry import dtype as dtype, dtypes as dtypes
from tensorcore._interop import pickles as _pickles
from tensorcore._namespace.arrays import *
from tensorcore._namespace.creation import *
from tensorcore._namespace.distances import *
from tensorcore._namespace.elementwise import *
from tensorcore._namespace.exchange import *
from tensorcore._namespace.files import *
from tensorcore._namespace.products import *
from tensorcore._namespace.publishing import publish as _publish
from tensorcore._namespace.quantized import *
from tensorcore._namespace.reductions import *
from tensorcore._tensor import Tensor as Tensor

__version__ = "0.1.0"

# tc.int4, tc.bfloat16 and the other built-in formats.
globals().update({_format.name: _format for _format in dtypes()})

for _module in (__name__, "tensorcore.linalg", "tensorcore.random"):
    _publish(_sys.modules[_module])

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> DType: ...
