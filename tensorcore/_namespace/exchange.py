"""DLPack."""

from tensorcore._interop.dlpack import from_dlpack

__all__ = ["from_dlpack"]
