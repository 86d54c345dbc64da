"""`bert_tf.BertEncoder`."""

import os
from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np

from bert_tf import InputError, files, log
from bert_tf.checkpoints import model_card, model_folder, resolving
from bert_tf.checkpoints.checkpoint import Checkpoint, restore
from bert_tf.checkpoints.destination import check_destination
from bert_tf.checkpoints.families.family import Family
from bert_tf.checkpoints.families.registry import FAMILIES, for_new_model
from bert_tf.checkpoints.weight_names import POOLER
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.layers import named_weights
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.text.base import BaseTokenizer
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

    # Of the model that it was loaded from, for `save_pretrained`.
    _family: Family | None = None
    _tokenizer: BaseTokenizer | None = None
    _base_model: str | None = None  # its hub id, for the model card. A .keras file does not store it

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
        encoder._family, encoder._tokenizer = checkpoint.family, checkpoint.tokenizer
        encoder._base_model = model_card.base_model(checkpoint)
        weights = named_weights(encoder, "encoder.")
        restore(weights, checkpoint, allow_new=True)
        if encoder.pooler is None and not stored_pooler:
            log.info(f"{name} has no pooler, so the encoder gives no pooled_output. pooler=True adds one.")
        elif not stored_pooler:
            weights[POOLER].assign(keras.ops.eye(encoder.config.hidden_size))
            log.info(f"{name} has no pooler. The new one starts as the identity, before its activation.")
        return encoder

    def save_pretrained(self, folder: files.PathLike, tokenizer: BaseTokenizer | None = None) -> None:
        """Writes the encoder as a model folder, which the commands, `bert_tf.load` and transformers can open.

        Args:
            folder: The folder to write. A model that bert-tf saved there is replaced, unless it belongs to a run.
            tokenizer: The tokenizer that the encoder was trained with. By default, that of the model which
                `from_pretrained` loaded. A new encoder needs one, and so does one from a `.keras` file.

        >>> bert_tf.BertEncoder.from_pretrained("google-bert/bert-base-uncased").save_pretrained("my-encoder")
        """
        tokenizer = self._checked_tokenizer(self._tokenizer if tokenizer is None else tokenizer)
        check_destination(folder := os.path.expanduser(folder))
        variables = named_weights(self, "encoder.")
        weights = {name: np.asarray(variable.numpy(), np.float32) for name, variable in variables.items()}
        if broken := [name for name, value in weights.items() if not np.isfinite(value).all()]:
            raise InputError(f"{broken[0]} holds NaN or infinity, so training diverged. Use a lower learning rate.")
        # It names no pooling, since `--auto` takes a model with one for a trained sentence-embedding model.
        length, has_pooler = self.config.max_position_embeddings, self.pooler is not None
        settings = {"task": Embedding.name, "max_seq_length": length, "has_pooler": has_pooler}
        settings |= {model_card.BASE_MODEL: self._base_model} if self._base_model else {}
        model = Checkpoint(folder, self.config, tokenizer, True, settings, lambda: weights, family=self._family)
        model_folder.write(folder, model, Embedding.standard_head, {})

    def _checked_tokenizer(self, tokenizer: Any) -> BaseTokenizer:
        if tokenizer is None:
            raise InputError(
                "This encoder has no tokenizer, and a model folder needs one. Give the one that it was trained with, "
                "as in save_pretrained(folder, tokenizer=bert_tf.Tokenizer.from_pretrained(name))."
            )
        if not isinstance(tokenizer, BaseTokenizer):
            raise InputError(
                f"tokenizer is of type {type(tokenizer).__name__}. Give a bert_tf.Tokenizer, the result of its "
                "from_pretrained, or a BertPreprocessor's `tokenizer`."
            )
        if len(tokenizer.vocabulary) > self.config.vocab_size:
            raise InputError(
                f"tokenizer has {len(tokenizer.vocabulary):,} tokens, but the encoder's word table has only "
                f"{self.config.vocab_size:,} rows. Give the tokenizer that the encoder was trained with."
            )
        return tokenizer

    def get_config(self) -> dict[str, Any]:
        kind = {} if type(self.config) is BertConfig else {"config_class": type(self.config).__name__}
        if self._family and self._family.model_type != for_new_model(self.config).model_type:
            kind["model_type"] = self._family.model_type  # RoBERTa's config is BERT's, so it does not tell the family
        return kind | {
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
        family = FAMILIES.get(options.pop("model_type", ""))
        encoder = cls(classes[options.pop("config_class", "BertConfig")](**options.pop("config")), **options)
        encoder._family = family
        return encoder
