"""The arithmetic of each loss in models/losses.py."""

import tensorflow as tf

from bertsmith.engines.packing import PackedBatch
from bertsmith.engines.tensorflow.operations import int64
from bertsmith.models.losses import LossName


def unreduced_loss(
    name: LossName, logits: tf.Tensor, targets: tf.Tensor, batch: PackedBatch
) -> tf.Tensor:
    cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits
    match name:
        case "class":
            return cross_entropy(targets, logits)
        case "binary":
            return tf.nn.sigmoid_cross_entropy_with_logits(targets, logits)
        case "squared":
            return tf.square(logits - targets)
        case "span":
            positions = int64(tf.range(tf.shape(batch.slot_row)[1]))[None, :]
            real = positions < int64(batch.lengths)[:, None]
            by_row = tf.gather(logits, tf.where(real, int64(batch.starts)[:, None] + positions, 0))
            by_row = tf.where(real[:, :, None], by_row, -1e9)
            return tf.reduce_mean(cross_entropy(targets, tf.transpose(by_row, [0, 2, 1])), axis=1)
