"""DeBERTa's reshaped scores and its convolution compile under JAX, and give transformers' states."""

import jax
import numpy as np
from numpy.testing import assert_allclose

import bert_tf
from tests import toys


def test_a_compiled_encoder_gives_transformers_states_at_the_positions_asked_for(oracle, tmp_path):
    oracle("released.make", family="DebertaV2", head="Model", folder=tmp_path, conv_kernel_size=3)
    inputs, positions = toys.inputs((20, 9), vocab_size=30), np.array([[19, 0], [3, 8]], "int32")
    theirs = np.array(oracle("hidden_states", model=tmp_path, inputs=inputs)[-1])
    encoder = bert_tf.BertEncoder.from_pretrained(tmp_path)
    ours = jax.jit(lambda given: encoder(given)["sequence_output"])(inputs | {"output_positions": positions})
    assert_allclose(ours, np.take_along_axis(theirs, positions[:, :, None], 1), atol=2e-5)
