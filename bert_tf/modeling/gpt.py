"""GPT's causal attention (Radford et al. 2018), which a config calls left_to_right."""

from collections.abc import Mapping

from keras import ops

from bert_tf.modeling.encoder import attention_bias
from bert_tf.modeling.layers import Tensor


def causal_attention_bias(inputs: Mapping[str, Tensor]) -> Tensor:
    places = ops.arange(ops.shape(inputs["input_ids"])[1])
    earlier = ops.expand_dims(ops.cast(ops.expand_dims(places, 1) >= places, "float32"), 0)  # [1, T, T]
    return attention_bias({**inputs, "attention_mask": earlier * ops.cast(inputs.get("attention_mask", 1), "float32")})
