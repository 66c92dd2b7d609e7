"""Quantizing. Its classes are imported eagerly, since a file or a pickle can bring one."""

from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.quantize.encode import quantize as quantize

_publish("tensorcore", globals())
