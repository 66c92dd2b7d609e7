"""Distances and nearest neighbours."""

from tensorcore._index.flat_index import FlatIndex as FlatIndex
from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.knn.functions import knn as knn, pairwise_distance as pairwise_distance
from tensorcore._ops.knn.graph import knn_graph as knn_graph
from tensorcore._ops.knn.metric import Metric as Metric

_publish("tensorcore", globals())
