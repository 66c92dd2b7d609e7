"""Histograms, quantiles, and reductions that skip NaN."""

from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.reduce.histograms import bincount as bincount, histogram as histogram
from tensorcore._ops.reduce.nan_reductions import (
    nanargmax as nanargmax,
    nanargmin as nanargmin,
    nancumprod as nancumprod,
    nancumsum as nancumsum,
    nanmax as nanmax,
    nanmean as nanmean,
    nanmin as nanmin,
    nanprod as nanprod,
    nanstd as nanstd,
    nansum as nansum,
    nanvar as nanvar,
)
from tensorcore._ops.sort.quantiles import (
    median as median,
    nanmedian as nanmedian,
    nanquantile as nanquantile,
    quantile as quantile,
)

_publish("tensorcore", globals())
