"""Fused functions, and the operations that are built on them."""

from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.fuse.functions import fuse as fuse
from tensorcore._ops.fuse.log_sums import log_softmax as log_softmax, logsumexp as logsumexp
from tensorcore._ops.fuse.norms import layer_norm as layer_norm, rms_norm as rms_norm

_publish("tensorcore", globals())
