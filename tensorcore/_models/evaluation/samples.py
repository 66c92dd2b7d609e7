"""Trials on a few of a weight's rows. This module needs no torch."""

import numpy

import tensorcore as tc
from tensorcore._models.chunks import read_values
from tensorcore._models.roles import ModelTensor
from tensorcore._ops.quantize.covariance import Covariance

_TRIAL_ROWS, _TRIAL_SCHEME = 128, "int4:32:f32"


def share_left(tensor: ModelTensor, covariance: Covariance, inputs: numpy.ndarray) -> float:
    """How much of a layer's squared output error on `inputs` remains with error feedback.

    One scheme stands for all. The factor's pivots would not do: they include the damping, and so
    miss that the error of a few huge inputs can be cancelled almost wholly.
    """
    count = tensor.size // tensor.blocked_shape[tensor.axis]
    sample = read_rows(tensor, numpy.arange(0, count, -(-count // _TRIAL_ROWS))).astype(tc.float32)

    def output_error(q: tc.QuantizedTensor) -> float:
        errors = q.dequantize("float32").numpy() - sample.numpy()
        return float(numpy.square(inputs @ errors.T).sum())

    plain = output_error(tc.quantize(sample, _TRIAL_SCHEME))
    fitted = output_error(tc.quantize(sample, _TRIAL_SCHEME, covariance=covariance))
    return fitted / plain if 0 < fitted < plain else 1.0


def read_rows(tensor: ModelTensor, numbers: numpy.ndarray) -> tc.Tensor:
    """Every index but that of the blocked axis counts towards a row's number."""
    values, axis = read_values(tensor.stored, tensor.blocked_shape), tensor.axis
    others = numpy.unravel_index(numbers, (*values.shape[:axis], *values.shape[axis + 1 :]))
    places = zip(*(index.tolist() for index in others), strict=True)
    rows = [tc.asarray(values[(*at[:axis], slice(None), *at[axis:])]) for at in places]
    sample = tc.stack(rows)
    tensor.stored.release()
    return sample
