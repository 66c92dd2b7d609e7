"""How our objects pickle.

A pickle stores public names, and of private ones only this module's and its `restore_` functions'.
So none of them may be moved or renamed, and each must keep taking the arguments it takes now.
The same holds for the classes of GGUF's metadata, in `_io/containers/gguf_values.py`.
"""

import copyreg
from dataclasses import fields
from pickle import PickleBuffer
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_buffer
from tensorcore._core.device import Device, device
from tensorcore._core.policy.layer import FIELDS
from tensorcore._core.policy.resolve import snapshot_scope
from tensorcore._core.policy.snapshot import Policy
from tensorcore._dtypes import custom, registry
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import FloatInfo, IntInfo, finfo, iinfo
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.exchange.exporting import to_bytes
from tensorcore._ops.exchange.importing import get_tensor_class
from tensorcore._ops.quantize.quantized import QuantizedTensor
from tensorcore._quant.schemes import Scheme


def restore_dtype(name: str, lanes: int, definition: tuple[Any, ...] | None) -> DType:
    scalar = custom.restore_float(name, *definition) if definition else registry.dtype(name)
    return scalar.with_lanes(lanes)


def restore_device(name: str) -> Device:
    return device(name)


def restore_policy(subject: Device, values: dict[str, Any], sources: dict[str, str]) -> Policy:
    try:
        snapshot_scope(subject, values)  # checks each value
        labels = tuple((name, sources[name]) for name in FIELDS)
        return Policy(**values, _subject=subject, _sources=labels)
    except (TypeError, ValueError, LookupError) as error:
        raise ValueError(f"damaged pickle of a policy: {error}") from None


def restore_tensor(dtype: DType, shape: tuple[int, ...], data: Any, place: str = "cpu") -> Array:
    """Shares `data`, unless it is `bytes`: what was pickled in band comes back writable."""
    try:
        array = view_of_buffer(get_tensor_class(), data, registry.dtype(dtype), tuple(shape), 0)
        if array.nbytes != memoryview(data).nbytes:
            raise ValueError(f"the shape {shape} of {dtype} takes only {array.nbytes} of its bytes")
    except (TypeError, ValueError, BufferError) as error:
        raise ValueError(f"damaged pickle of a tensor: {error}") from None
    if place != "cpu":
        return moved(array, device(place))
    return copied(array) if isinstance(data, bytes) else array


def restore_scheme(settings: dict[str, Any]) -> Scheme:
    return Scheme(**settings)


def restore_quantized(parts: dict[str, Any]) -> QuantizedTensor:
    return QuantizedTensor(**parts)


def restore_result(function: str, parts: dict[str, Any]) -> Any:
    from tensorcore._interop.result_pickles import RESULTS

    if function not in RESULTS:
        raise ValueError(f"damaged pickle: {function!r:.80} is no function with a named result")
    return RESULTS[function](**parts)


def reduce_tensor(array: Array, protocol: int) -> tuple[Any, ...]:
    view = to_bytes(array)
    data = PickleBuffer(view) if protocol >= 5 else view.tobytes()
    place = () if array.device.type == "cpu" else (str(array.device),)
    return restore_tensor, (array.dtype, array.shape, data, *place)


def _reduce_scheme(scheme: Scheme) -> tuple[Any, ...]:
    # Fields that are off are left out, but for two, so that a simple scheme's bytes stay the same.
    settings = {field.name: getattr(scheme, field.name) for field in fields(scheme)}
    kept = ("zero_point", "tensor_scale")
    return restore_scheme, (
        {k: v for k, v in settings.items() if v is not None and (v is not False or k in kept)},
    )


def _reduce_quantized(tensor: QuantizedTensor) -> tuple[Any, ...]:
    # These keys are always present and in this order, so that a pickle's bytes stay the same.
    keys = dict.fromkeys(("codes", "scales", "scheme", "axis", "zero_points", "tensor_scale"))
    arguments = {**keys, **tensor.planes(), "scheme": tensor.scheme, "axis": tensor.axis}
    return restore_quantized, (arguments,)


def _reduce_dtype(dtype: DType) -> tuple[Any, ...]:
    registered = dtype._definition if dtype.code >= registry.FIRST_REGISTERED_CODE else None
    return restore_dtype, (dtype.scalar.name, dtype.lanes, registered and tuple(registered[:5]))


def _reduce_policy(policy: Policy) -> tuple[Any, ...]:
    values = {name: getattr(policy, name) for name in FIELDS}
    return restore_policy, (policy._subject, values, dict(policy._sources))


copyreg.pickle(FloatInfo, lambda info: (finfo, (info.dtype,)))
copyreg.pickle(IntInfo, lambda info: (iinfo, (info.dtype,)))
copyreg.pickle(DType, _reduce_dtype)
copyreg.pickle(Device, lambda place: (restore_device, (str(place),)))
copyreg.pickle(Policy, _reduce_policy)
copyreg.pickle(Scheme, _reduce_scheme)
copyreg.pickle(QuantizedTensor, _reduce_quantized)
