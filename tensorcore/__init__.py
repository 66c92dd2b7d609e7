"""Every number format at hardware speed, with precision set by scope."""

from importlib.util import find_spec as _find_spec

if _find_spec("tensorcore._tensor") is None:
    raise ImportError(
        f"the tensorcore in {__path__[0]} is a source checkout that is not built. Run "
        "`pip install -e .` in the folder above it; or, to use an installed tensorcore, start "
        "Python from another folder."
    )

from tensorcore._core.device import Device, device
from tensorcore._core.policy import Stream, current_stream, policy, set_default_device
from tensorcore._core.snapshot import Policy, current_policy
from tensorcore._cpu.runtime import empty_cache, instruction_set, instruction_sets, memory_stats
from tensorcore._dtypes.custom import register_float
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, iinfo
from tensorcore._dtypes.registry import dtype, dtypes
from tensorcore._interop import pickles as _pickles
from tensorcore._namespace.arrays import *
from tensorcore._namespace.creation import *
from tensorcore._namespace.distances import *
from tensorcore._namespace.elementwise import *
from tensorcore._namespace.exchange import *
from tensorcore._namespace.files import *
from tensorcore._namespace.products import *
from tensorcore._namespace.quantized import *
from tensorcore._namespace.reductions import *
from tensorcore._tensor import Tensor

__version__ = "0.1.0"

# tc.int4, tc.bfloat16 and the other built-in formats.
globals().update({_format.name: _format for _format in dtypes()})
