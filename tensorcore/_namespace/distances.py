"""Distances and nearest neighbours."""

from tensorcore._ops.distances import knn, pairwise_distance
from tensorcore._ops.flat_index import FlatIndex
from tensorcore._ops.metric import Metric

__all__ = ["FlatIndex", "Metric", "knn", "pairwise_distance"]
