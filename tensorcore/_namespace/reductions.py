"""Reductions and scans."""

from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.reduce.functions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    softmax as softmax,
    std as std,
    sum as sum,
    var as var,
)

_publish("tensorcore", globals())
