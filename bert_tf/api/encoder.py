"""`bert_tf.BertEncoder`."""

from collections.abc import Mapping
from typing import Any, Self

import keras

from bert_tf import files, log
from bert_tf.checkpoints import resolving
from bert_tf.checkpoints.checkpoint import restore
from bert_tf.checkpoints.families.registry import FAMILIES
from bert_tf.checkpoints.weight_names import POOLER
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.layers import named_weights
from bert_tf.training.options import TrainingOptions


@keras.saving.register_keras_serializable("bert_tf")
class BertEncoder(Encoder):
    """BERT's encoder as a `keras.Model` with random weights.

    It takes a dictionary of `input_ids` and optionally `input_mask`, `segment_ids` and `position_ids`, each [B, T].
    It returns `sequence_output` [B, T, H] and `pooled_output` [B, H]. The base class, `Encoder`, lists the rest.

    Args:
        config: A `BertConfig`.
        pooler: Whether to include the pooler and its `pooled_output`.
        recompute: Whether to save memory by gradient checkpointing.
        kwargs: Keras's arguments, such as `dtype`.

    >>> encoder = bert_tf.BertEncoder(bert_tf.BertConfig.named("tiny", vocab_size=8000))
    >>> encoder({"input_ids": np.array([[2, 57, 3]])})["sequence_output"].shape
    TensorShape([1, 3, 128])
    """

    @classmethod
    def from_pretrained(cls, name: files.PathLike, *, num_layers: int | None = None, **options: Any) -> Self:
        """Loads a pretrained encoder.

        Args:
            name: A hub name, a model folder, a run folder or a Google checkpoint.
            num_layers: Keep only this many layers, from the first.
            options: The constructor's arguments. `pooler` defaults to whether the checkpoint has one.

        Returns:
            The encoder. A pooler that the checkpoint lacks is initialized to the identity.

        >>> encoder = bert_tf.BertEncoder.from_pretrained("google-bert/bert-base-uncased", num_layers=2)
        """
        num_layers = None if num_layers is None else TrainingOptions.options()["num_layers"].from_python(num_layers)
        checkpoint = resolving.complete(resolving.resolve(name)).with_first_layers(num_layers)
        stored_pooler = POOLER in checkpoint.weights
        encoder = cls(checkpoint.require_config(), **{"pooler": stored_pooler} | options)
        weights = named_weights(encoder, "encoder.")
        restore(weights, checkpoint, allow_new=True)
        if encoder.pooler is None and not stored_pooler:
            log.info(f"{name} has no pooler, so the encoder gives no pooled_output. pooler=True adds one.")
        elif not stored_pooler:
            weights[POOLER].assign(keras.ops.eye(encoder.config.hidden_size))
            log.info(f"{name} has no pooler. The new one starts as the identity, before its activation.")
        return encoder

    def get_config(self) -> dict[str, Any]:
        class_name = {} if type(self.config) is BertConfig else {"config_class": type(self.config).__name__}
        return class_name | {
            "config": self.config.fields(),
            "pooler": self.pooler is not None,
            "recompute": self.recompute,
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        options = dict(config)
        classes = {family.config_class.__name__: family.config_class for family in FAMILIES.values()}
        return cls(classes[options.pop("config_class", "BertConfig")](**options.pop("config")), **options)
