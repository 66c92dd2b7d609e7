"""Attention and rotary position embeddings."""

from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.model.attention import attention as attention
from tensorcore._ops.model.rope import rope as rope

_publish("tensorcore", globals())
