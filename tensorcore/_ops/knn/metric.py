"""What is measured between two rows, and how."""

import math
import warnings
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real
from typing import Any

import numpy

from tensorcore._backend.plans.knn import MATMUL_METRICS, METRICS
from tensorcore._core.device import device
from tensorcore._core.policy.resolve import product_precision
from tensorcore._quant.schemes import Scheme

ALIASES = {
    "ip": "inner_product",
    "cos": "cosine",
    "euclidean": "l2",
    "sqeuclidean": "l2",
    "cityblock": "l1",
    "manhattan": "l1",
    "chebyshev": "linf",
    "minkowski": "lp",
    "russellrao": "russell_rao",
    "braycurtis": "bray_curtis",
    "jensenshannon": "jensen_shannon",
}


@dataclass(frozen=True, repr=False, eq=False)
class Metric:
    """A distance between rows. The `name` says what is measured, and the keywords say how.

    Names: l2, l1, linf, lp, cosine, correlation, inner_product, hamming, jaccard, dice,
    russell_rao, canberra, bray_curtis, hellinger, jensen_shannon, kl_divergence. SciPy's
    names work too, as do ip and cos, in any letter case.

    - `squared`: for l2, leave out the root.
    - `p`: the power of lp, above 0.
    - `fast`: whether a matmul may be used. Neighbours are the same either way.
    - `precision`, `allow_tf32`: how that matmul rounds its operands. None defers to the policy.
      A scheme counts as "float32": distances never quantize their operands.
    """

    name: str = "l2"
    _: KW_ONLY
    squared: bool = False
    fast: bool = True
    p: float | None = None
    precision: str | Scheme | None = None
    allow_tf32: bool | None = None

    def __post_init__(self) -> None:
        name, spelling = _known_name(self.name), self.name.lower()
        precision = product_precision(device("cpu"), self.precision, self.allow_tf32)
        settled = {
            "name": name,
            "squared": _checked_flag(self.squared, "squared") or spelling == "sqeuclidean",
            "precision": None if self.precision is None else precision,
            "fast": _checked_flag(self.fast, "fast"),
            "p": 2.0 if spelling == "minkowski" and self.p is None else _checked_power(self.p),
        }
        for field, value in settled.items():
            object.__setattr__(self, field, value)
        if name == "lp" and self.p is None:
            raise ValueError("lp needs a power: Metric('lp', p=3)")
        for keyword, is_given, users in (
            ("squared", self.squared, ("l2",)),
            ("p", self.p is not None, ("lp",)),
            ("precision", self.precision is not None, MATMUL_METRICS),
            ("allow_tf32", self.allow_tf32 is not None, MATMUL_METRICS),
        ):
            if is_given and name not in users:
                raise ValueError(f"{name} cannot use {keyword}, which is for {', '.join(users)}")
        if not self.fast and self.precision not in (None, "float32"):
            message = f"precision={self.precision!r} has no effect: fast=False forms no product"
            warnings.warn(message, stacklevel=3)

    def _keywords(self) -> dict[str, Any]:
        values = ((field, getattr(self, field.name)) for field in fields(self)[1:])
        return {field.name: value for field, value in values if value != field.default}

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            with suppress(ValueError):
                other = Metric(other)
        if not isinstance(other, Metric):
            return NotImplemented
        return self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        keywords = "".join(f", {name}={value!r}" for name, value in self._keywords().items())
        return f"Metric({self.name!r}{keywords})"

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, **self._keywords()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Metric.__init__(self, **state)


def as_metric(metric: object) -> Metric:
    return metric if isinstance(metric, Metric) else Metric(metric)  # type: ignore[arg-type]


def _known_name(spelling: object) -> str:
    if not isinstance(spelling, str):
        raise TypeError(f"a metric is a name or a Metric, not {type(spelling).__name__}")
    name = ALIASES.get(spelling.lower(), spelling.lower())
    if name not in METRICS:
        raise ValueError(f"unknown metric {spelling!r}; the metrics are {', '.join(METRICS)}")
    return name


def _checked_flag(value: object, keyword: str) -> bool:
    if not isinstance(value, bool | numpy.bool):
        raise TypeError(f"{keyword} is True or False, not {value!r}")
    return bool(value)


def _checked_power(p: object) -> float | None:
    if p is None:
        return None
    if isinstance(p, bool) or not isinstance(p, Real):
        raise TypeError(f"p is a number, not {p!r}")
    if not 0 < float(p) <= math.inf:
        raise ValueError(f"p must be above 0, not {p}")
    return float(p)
