"""Cross-entropies, computed from logits. Each gives a loss for each example."""

import numpy as np

from autotape._core import ArgumentError, ShapeError
from autotape._core.shapes import same_shape
from autotape._core.types import Array, ArrayLike
from autotape._ops.elementwise import refuse_where, where
from autotape._ops.structure import cast
from autotape.nn._activations import floats, log_softmax, softplus
from autotape.numpy._conversion import array


def _one_hot(labels: Array, count: int) -> Array:
    message = f"with {count} classes, labels must be from 0 to {count - 1}"
    labels = refuse_where(labels, (labels < 0) | (labels >= count), message=message)
    return labels[..., None] == np.arange(count)


def cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """The cross-entropy of `softmax(logits)`, whose last axis runs over the classes.

    `labels` holds the number of each example's class, or, with the shape of `logits`, the
    probability of each class.

    >>> at.nn.cross_entropy(np.zeros((2, 4)), [3, 0]) / np.log(4)
    array([1., 1.])
    """
    logits, labels = floats(logits), array(labels)
    if logits.ndim and same_shape(labels.shape, logits.shape):
        logs = log_softmax(logits)
        logs = where((labels == 0) & (logs == -np.inf), 0, logs)  # 0 log 0 is 0
        return -np.sum(cast(labels, logs.dtype) * logs, axis=-1)
    if not logits.ndim or not same_shape(labels.shape, logits.shape[:-1]):
        raise ShapeError(
            f"logits of shape {logits.shape} need class numbers of shape {logits.shape[:-1]} or "
            f"probabilities of their own shape, but the labels have shape {labels.shape}"
        )
    if labels.dtype.kind not in "biu":
        raise ArgumentError(f"class numbers must be integers, not {labels.dtype}; use .astype(int)")
    return -np.sum(where(_one_hot(labels, int(logits.shape[-1])), log_softmax(logits), 0), axis=-1)


def binary_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """The cross-entropy of `sigmoid(logits)`, given `labels` from 0 to 1 of the same shape."""
    logits, labels = floats(logits), array(labels)
    if labels.ndim and not same_shape(labels.shape, logits.shape):
        raise ShapeError(
            f"logits of shape {logits.shape} need labels of that shape, not {labels.shape}"
        )
    labels = cast(labels, logits.dtype)
    return labels * softplus(-logits) + (1 - labels) * softplus(logits)
