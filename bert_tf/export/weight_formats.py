"""Writes weights without a graph, for google-research/bert ("the original") and for keras-hub."""

import dataclasses
import os
import unicodedata
from collections.abc import Callable

import numpy as np
from keras import tree

from bert_tf import InputError, files, log
from bert_tf.checkpoints import google, keras_hub, pooling_block
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.distribute.devices import for_serving
from bert_tf.export import checking, export_folder
from bert_tf.runtime.model import Model
from bert_tf.tasks.embedding.task import embedding_of
from bert_tf.tasks.examples import Arrays
from bert_tf.text.tokenizer import WordPieceTokenizer, require_wordpiece

# The heads of run_pretraining.py, run_classifier.py and run_squad.py, or none.
_ORIGINAL_HEADS = ("Model", "ForPreTraining", "ForMaskedLM", "ForSequenceClassification", "ForQuestionAnswering")
GELU_TOLERANCE = 0.01  # relative RMS error; see checking.Difference


def write_google(model: Model, folder: str) -> None:
    head = model.task.standard_head
    if embedding_of(model.task).dense_sizes:
        raise InputError(
            "The original has no Dense modules, such as the one that --rotate adds. Add --encoder_only to leave them "
            "out, or choose another --format."
        )
    if not head or head.kind not in _ORIGINAL_HEADS:
        raise InputError("The original has no such heads. Add --encoder_only, or choose another --format.")
    if head.problem_type not in (None, "single_label_classification"):
        raise InputError(
            f"The original's run_classifier.py takes a softmax, so it would misread this {model.task.name} head. "
            "Add --encoder_only, or choose another --format."
        )
    if model.network.windows:
        raise InputError(
            "This model reads a whole text in windows, but the original would read only the first. Choose another "
            "--format, or add --long_text=cut to accept that."
        )
    if (tokenizer := _wordpiece(model)) and not tokenizer.has_usual_rules:
        raise InputError(
            "The original's tokenizer treats accents or Chinese differently from this model's, so it would give the "
            "model other ids. Choose another --format."
        )
    stored = pooling_block.added(model.as_checkpoint())
    google.write(folder, stored.require_config(), stored.weights)
    export_folder.describe(model, folder)


def load_google(folder: str) -> Callable[[Arrays], Arrays]:
    """Loads the checkpoint into our network, since the original needs TensorFlow 1."""
    checkpoint = google.read(files.join(folder, google.PREFIX))
    return checking.runner(Model.trained(checkpoint, for_serving()))


def write_keras_hub(model: Model, folder: str) -> None:
    from keras_hub.models import BertTokenizer

    keras_hub.write(folder, model.config, model.weights(), _wordpiece(model))
    if model.has_tokenizer:
        theirs = BertTokenizer.from_preset(os.path.abspath(folder))
        # keras-hub's lowercasing also applies NFKC, so the tokenizers can agree only on NFKC text.
        for text in (unicodedata.normalize("NFKC", row["text"]) for row in checking.sample_rows(model)):
            if np.asarray(theirs(text)).tolist() != model.tokenizer.ids(text):
                raise InputError(f"keras-hub's tokenizer gives other ids for {text[:80]!r}. Choose another --format.")


def load_keras_hub(folder: str) -> Callable[[Arrays], Arrays]:
    from keras_hub.models import BertBackbone

    backbone = BertBackbone.from_preset(os.path.abspath(folder))  # a bare name could pass for a preset to download
    names = {"token_ids": "input_ids", "padding_mask": "input_mask", "segment_ids": "segment_ids"}
    return lambda inputs: tree.map_structure(np.asarray, backbone({k: inputs[ours] for k, ours in names.items()}))


def as_plain_bert(model: Model) -> Model:
    """Returns the model as both libraries would run it: a plain BERT with the tanh form of GELU."""
    tokenizer = _wordpiece(model)  # refuses any other tokenizer
    if not model.config.is_plain:
        raise InputError("This format holds only a plain BERT. Choose another --format.")
    if model.config.hidden_act != "gelu":
        return model
    config = dataclasses.replace(model.config, hidden_act="gelu_new")
    same = Checkpoint("the model", config, tokenizer, settings={"global_step": model.step}, read_weights=model.weights)
    twin = Model.trained(same, model.devices, model.task)
    found = checking.compare(model, checking.runner(twin))
    fact = (
        "This model uses the erf form of GELU, but the format has only the tanh form. On sample text that changes its "
        f"outputs by up to {found.largest:.1e} (a relative RMS error of {found.rms_relative:.2%}; the limit is "
        f"{GELU_TOLERANCE:.0%})."
    )
    if not found.rms_relative <= GELU_TOLERANCE:
        raise InputError(f"{fact} Choose another --format.")
    log.info(fact)
    return twin


def _wordpiece(model: Model) -> WordPieceTokenizer | None:
    fix = "Choose another --format."
    return require_wordpiece(model.tokenizer, "This format", fix) if model.has_tokenizer else None
