"""Least squares, on a head with one output."""

import numpy as np
from keras import ops

from bert_tf.modeling.layers import Tensor
from bert_tf.tasks.batch import Tensors
from bert_tf.tasks.classification.network import WholeTextNetwork
from bert_tf.tasks.examples import Arrays


class RegressionNetwork(WholeTextNetwork):
    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        return ops.square(outputs["logits"][:, :, 0] - batch["targets"])

    def text_outputs(self, served: Tensors, inputs: Tensors) -> Tensors:
        return {"value": served["logits"][:, 0]}

    def text_difference(self, outputs: Arrays, readout: Arrays) -> float:
        return float(np.abs(outputs["value"] - readout["logits"][:, 0]).max())
