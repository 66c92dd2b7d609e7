"""What the process's environment says about the policy. Variables are read once, at import."""

import os
import warnings

from tensorcore._core.resources import usable_cores

MAX_THREADS = 256


def _threads() -> tuple[str, int] | None:
    for variable in ("TENSORCORE_NUM_THREADS", "OMP_NUM_THREADS"):
        text = os.environ.get(variable, "").strip()
        # OpenMP lists a count for each level of nesting.
        outermost = text.partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            return variable, min(int(outermost), MAX_THREADS)
        if text:
            warnings.warn(f"ignoring {variable}={text!r}: not a positive integer", stacklevel=1)
    return None


def _tf32_override() -> str:
    text = os.environ.get("NVIDIA_TF32_OVERRIDE", "").strip()
    if text not in ("", "0", "1"):
        warnings.warn(f"ignoring NVIDIA_TF32_OVERRIDE={text!r}: it is 0 or 1", stacklevel=1)
    return text


USABLE_CORES = min(usable_cores(), MAX_THREADS)
THREADS = _threads()
_TF32_OVERRIDE = _tf32_override()
TF32_BY_DEFAULT = _TF32_OVERRIDE == "1"
TF32_FORBIDDEN = _TF32_OVERRIDE == "0"

# What threadpoolctl allows now, whatever the policy asks for.
thread_cap = MAX_THREADS
