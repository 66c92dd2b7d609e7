"""Distances and nearest neighbours."""

from tensorcore import distributed
from tensorcore._ops.distances import knn, pairwise_distance
from tensorcore._ops.flat_index import FlatIndex
from tensorcore._ops.metric import Metric

__all__ = ["FlatIndex", "Metric", "distributed", "knn", "pairwise_distance"]
