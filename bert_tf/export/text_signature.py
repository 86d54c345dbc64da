"""Traces the SavedModel signatures that take raw text. The task's network defines their outputs."""

from collections.abc import Callable

import tensorflow as tf

from bert_tf import InputError, log
from bert_tf.export import extras, graph_windows
from bert_tf.export.graph_tokenizer import GraphTokenizer
from bert_tf.modeling.layers import Tensors
from bert_tf.prediction.rows import run_in_chunks
from bert_tf.runtime.model import Model
from bert_tf.tasks.embedding.task import embedding_of
from bert_tf.tasks.examples import Row
from bert_tf.text.tokenizer import WordPieceTokenizer


def _served_model(model: Model) -> Model:
    return model.with_task(embedding_of(model.task)) if model.network.exports_vectors else model


def fields_of(model: Model) -> dict[str, tuple[str, ...]]:
    signature = _served_model(model).network.text_signature()
    return signature.inputs if signature else {}


def gets_text_signature(model: Model, wanted: bool | None) -> bool:
    """Decides whether the export takes text. If it cannot, `wanted=True` raises an error and None logs the reason."""
    if wanted is False:
        return False
    if not fields_of(model):
        fact = f"A model for {model.task.name.replace('_', ' ')} has no text signature"
        if wanted:
            raise InputError(f"{fact}. Drop --text_signature.")
        log.info(f"{fact}: its export takes token ids.")
        return False
    if (missing := _missing_requirement(model)) and wanted:
        raise InputError(f"--text_signature needs {missing}")
    if missing:
        log.info(f"The export takes token ids only. To take text too, it needs {missing}")
    return not missing


def _missing_requirement(model: Model) -> str | None:
    if unsupported := embedding_of(model.task).unsupported:
        return f"{unsupported}, which bert-tf cannot run. The encoder alone does not give this model's vectors."
    if not model.has_tokenizer:
        return "a vocabulary. Give --vocab_file."
    if not isinstance(model.tokenizer, WordPieceTokenizer):
        return f"a WordPiece vocabulary, but this model has {model.tokenizer.kind}."
    return extras.missing("text")


def trace(
    model: Model, tokenizer: GraphTokenizer, serve: Callable[[Tensors], Tensors], fields: tuple[str, ...]
) -> tf.types.experimental.ConcreteFunction:
    signature = _served_model(model).network.text_signature()
    assert signature

    @tf.function(autograph=False)
    def serve_text(**texts: tf.Tensor) -> Tensors:
        if prompt := embedding_of(model.task).prompt:
            texts["text"] = prompt + texts["text"]
        if embedding_of(model.task).lower_case:
            texts = {name: tf.strings.lower(text, "utf-8") for name, text in texts.items()}
        parts, length = [texts[name] for name in fields], model.task.max_seq_length
        if windows := model.network.windows:
            inputs, rows = graph_windows.encode(tokenizer, parts, length)
            return signature.outputs(graph_windows.pooled(windows, serve, inputs, rows), inputs)
        inputs = tokenizer.encode(parts, length)
        return signature.outputs(serve(inputs), inputs)

    return serve_text.get_concrete_function(**{name: tf.TensorSpec([None], tf.string, name) for name in fields})


def difference(model: Model, exported: Callable[..., Tensors], rows: list[Row]) -> float:
    """Returns the largest difference between a signature's outputs and the model's, or infinity for a wrong label."""
    model = _served_model(model)
    signature, (_, examples, predictions) = model.network.text_signature(), next(run_in_chunks(model, rows, len(rows)))
    assert signature
    if windows := model.network.windows:
        _, predictions = windows.by_row(examples, predictions)
    outputs = exported(**{name: tf.constant([row[name] for row in rows]) for name in rows[0]})
    return signature.difference({name: values.numpy() for name, values in outputs.items()}, predictions)
