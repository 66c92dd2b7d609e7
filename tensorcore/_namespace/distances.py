"""Distances and nearest neighbours."""

from tensorcore._ops.search.distances import knn, pairwise_distance
from tensorcore._ops.search.flat_index import FlatIndex
from tensorcore._ops.search.metric import Metric

__all__ = ["FlatIndex", "Metric", "knn", "pairwise_distance"]
