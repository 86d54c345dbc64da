"""The signatures that take raw text: what each task answers there, and how that compares with `predict`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from bert_tf.errors import InputError
from bert_tf.export import checking, extras
from bert_tf.model import Model
from bert_tf.prediction.predictor import Predictor
from bert_tf.prediction.vectors import Vectors
from bert_tf.progress import log
from bert_tf.tasks.base import Task
from bert_tf.tasks.batch import Tensors
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.classification.whole_text import WholeTextTask
from bert_tf.tasks.embedding.task import Embedding, embedding_of
from bert_tf.tasks.examples import Row
from bert_tf.tasks.language_model.task import LanguageModel
from bert_tf.tasks.pretraining.task import Pretraining
from bert_tf.tasks.relation.task import Relation
from bert_tf.text.tokenizer import WordPieceTokenizer, require_wordpiece

if TYPE_CHECKING:
    from bert_tf.export.graph_tokenizer import GraphTokenizer


def is_encoder(task: Task) -> bool:
    """Those who export a pretrained model mostly want its vectors."""
    return isinstance(task, Embedding | Pretraining | LanguageModel)


def fields_of(model: Model) -> dict[str, tuple[str, ...]]:
    """The inputs of each text signature that suits the model."""
    task = model.task
    if is_encoder(task):
        return {"serving_text": ("text",)}
    if not isinstance(task, WholeTextTask) or isinstance(task, Relation):
        return {}
    # A model from elsewhere does not say whether it reads pairs, and a signature cannot have an optional input.
    either = task.pairs is None and model.config.type_vocab_size > 1
    return {"serving_text": task.fields} | ({"serving_text_pair": ("text", "text_pair")} if either else {})


def gets_text_signature(model: Model, wanted: bool | None) -> bool:
    """With `wanted` None, if it can, and the log says why not."""
    if wanted is False:
        return False
    if not fields_of(model):
        fact = f"A model for {model.task.name.replace('_', ' ')} has no text signature"
        if wanted:
            raise InputError(f"{fact}. Drop --text_signature.")
        log.info(f"{fact}: its export takes token ids.")
        return False
    if (lack := _lack(model)) and wanted:
        raise InputError(f"--text_signature needs {lack}")
    if lack:
        log.warning(f"The export takes token ids only. To take text too, it needs {lack}")
    return not lack


def _lack(model: Model) -> str | None:
    tokenizer = checking.tokenizer_of(model)
    if unsupported := embedding_of(model.task).unsupported:
        return f"{unsupported}, which bert-tf cannot run. The encoder alone does not give this model's vectors."
    if not tokenizer:
        return "a vocabulary. Give --vocab_file."
    if not isinstance(tokenizer, WordPieceTokenizer):
        return f"a WordPiece vocabulary, but this model has {tokenizer.kind}."
    return extras.missing("text")


def graph_tokenizer(model: Model) -> "GraphTokenizer":
    from bert_tf.export.graph_tokenizer import GraphTokenizer  # here, since it needs tensorflow-text

    return GraphTokenizer(require_wordpiece(model.tokenizer, "The text signature"))


def trace(
    task: Task, tokenizer: "GraphTokenizer", network: Callable[[Tensors], Tensors], fields: tuple[str, ...]
) -> tf.types.experimental.ConcreteFunction:
    @tf.function(autograph=False)
    def serve_text(**texts: tf.Tensor) -> Tensors:
        if embedding_of(task).lower_case:
            texts = {name: tf.strings.lower(text, "utf-8") for name, text in texts.items()}
        inputs = tokenizer.encode([texts[name] for name in fields], task.max_seq_length)
        return _answers(task, network(inputs), inputs["input_mask"])

    return serve_text.get_concrete_function(**{name: tf.TensorSpec([None], tf.string, name) for name in fields})


def _answers(task: Task, outputs: Tensors, mask: tf.Tensor) -> Tensors:
    if is_encoder(task):
        lengths = tf.reduce_sum(mask, 1, keepdims=True)  # [B, 1]: a row has one slot
        batch = {"input_mask": mask, "lengths": lengths, "starts": tf.zeros_like(lengths)}
        return {"embedding": embedding_of(task).with_pooling(None).pool(batch, outputs["sequence_output"])[:, 0]}
    if isinstance(task, MultiLabel):  # a signature's outputs are rectangular, so a label that does not apply is ""
        probabilities = tf.sigmoid(outputs["logits"])
        return {"labels": tf.where(probabilities > 0.5, task.labels, ""), "probabilities": probabilities}
    if isinstance(task, Classification):
        probabilities = tf.nn.softmax(outputs["logits"])
        return {"label": tf.gather(task.labels, tf.argmax(probabilities, 1)), "probabilities": probabilities}
    return {"value": outputs["logits"][:, 0]}


def difference(model: Model, signature: Callable[..., Tensors], rows: list[Row]) -> float:
    """The largest between the signature's numbers and the model's own; infinite if a label is wrong."""
    task = model.task
    served = signature(**{name: tf.constant([row[name] for row in rows]) for name in rows[0]})
    if is_encoder(task):  # as `embed`, without its warning about the samples that are meant to be too long
        vectors, _ = next(Vectors(model, embedding_of(task), len(rows)).texts(rows))
        return float(np.abs(served["embedding"] - vectors).max())
    answers = Predictor(model).predict(rows)
    if not isinstance(task, Classification):
        return float(np.abs(served["value"] - [answer["value"] for answer in answers]).max())

    # Labels are held to the signature's own probabilities, since rounding may break a near tie either way.
    probabilities, names = served["probabilities"].numpy(), np.array([label.encode() for label in task.labels])
    if isinstance(task, MultiLabel):
        right = served["labels"].numpy() == np.where(probabilities > 0.5, names, b"")
    else:
        right = served["label"].numpy() == names[probabilities.argmax(1)]
    expected = [[answer["scores"][label] for label in task.labels] for answer in answers]
    return float(np.abs(probabilities - expected).max()) if right.all() else math.inf
