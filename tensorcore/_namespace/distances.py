"""Distances and nearest neighbours."""

from tensorcore._index.flat_index import FlatIndex
from tensorcore._ops.knn.functions import knn, pairwise_distance
from tensorcore._ops.knn.metric import Metric

__all__ = ["FlatIndex", "Metric", "knn", "pairwise_distance"]
