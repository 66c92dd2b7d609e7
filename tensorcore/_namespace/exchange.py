"""DLPack."""

from tensorcore._interop.dlpack import from_dlpack as from_dlpack
