"""What the Array API standard lets a program ask about a namespace."""

from tensorcore._backend.base import all_backends
from tensorcore._core.device import Device
from tensorcore._core.policy.snapshot import current_policy
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.devices import require_backend
from tensorcore._ops.elementwise.type_functions import isdtype

STANDARD_DTYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float32", "float64", "complex64", "complex128"),
)


class __array_namespace_info__:
    """The standard's inspection functions. Defaults are those of the current policy."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional features of the standard, and the most axes that a tensor has."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> Device:
        """Where tensors are created now."""
        return current_policy().device

    def devices(self) -> tuple[Device, ...]:
        """The devices that can hold a tensor."""
        return tuple(one for backend in all_backends() for one in backend.usable_devices())

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """The formats that Python numbers and indices get now."""
        policy = current_policy(device)
        double = policy.float_dtype is dtype("float64")
        return {
            "real floating": policy.float_dtype,
            "complex floating": dtype("complex128" if double else "complex64"),
            "integral": policy.int_dtype,
            "indexing": dtype("int64"),
        }

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's own formats of a kind, by name. `tc.dtypes()` lists all formats."""
        require_backend(current_policy(device).device)
        formats = map(dtype, STANDARD_DTYPES)
        return {format.name: format for format in formats if kind is None or isdtype(format, kind)}
