"""Cuts a model's vocabulary, and its word table, to what a sample of text needs. The other weights stay as they are."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tokenizers

from bert_tf import files, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.model_folder import KNOWLEDGE
from bert_tf.checkpoints.tokenizer_files import COMBINED, OPTIONS
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.text import subwords
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.json_tokenizer import JsonTokenizer
from bert_tf.text.tokenizer import require_wordpiece
from bert_tf.text.trimming import entries_to_keep

_BY_WORD = ("embeddings.words", "masked_lm.bias", "span_boundary.scorer.bias")  # the ends of such weights' names
_ID_SETTINGS = ("marker_ids",)


def trimmed(checkpoint: Checkpoint, sample: Iterable[str], new_task: Mapping[str, Any] = {}) -> Checkpoint:
    """Returns a model that reads the sample as this one does, but under other ids.

    `new_task` is the settings of a task that it is about to be trained for, which may bring prompts.
    """
    config, old = checkpoint.require_config(), checkpoint.require_tokenizer()
    settings = {**checkpoint.settings, **new_task}
    with_ids = id_settings(checkpoint)
    read = str.lower if settings.get("lower_case") else str
    own_ids = itertools.chain(*with_ids.values(), *old.batch_ids(map(read, _own_texts(checkpoint, settings))))
    kept = entries_to_keep(old, map(read, sample), own_ids)
    new_ids = {index: place for place, index in enumerate(kept)}

    def read_weights() -> Weights:
        return {name: value[kept] if name.endswith(_BY_WORD) else value for name, value in checkpoint.weights.items()}

    smaller = dataclasses.replace(config, vocab_size=len(kept))
    log.info(
        f"Keeping {len(kept):,} of the {len(old.vocabulary):,} tokens of {checkpoint.name}, which leaves "
        f"{smaller.size / config.size:.0%} of its weights."
    )
    return dataclasses.replace(
        checkpoint,
        config=smaller,
        tokenizer=_tokenizer(old, new_ids),
        settings=checkpoint.settings | {name: [new_ids[index] for index in ids] for name, ids in with_ids.items()},
        read_weights=read_weights,
    )


def id_settings(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """Returns those of its task's settings that hold token ids."""
    return {name: tuple(checkpoint.settings[name]) for name in _ID_SETTINGS if name in checkpoint.settings}


def _own_texts(checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Iterator[str]:
    """Yields what the model adds to a user's text: its prompts, and the facts of a knowledge graph."""
    yield from (settings.get("prompt") or "", *(settings.get("prompts") or ()))
    if settings.get("knowledge") and (path := checkpoint.locate(KNOWLEDGE)):
        yield from files.read_lines(path)


def _tokenizer(old: BaseTokenizer, new_ids: Mapping[int, int]) -> BaseTokenizer:
    if not isinstance(old, JsonTokenizer):
        return require_wordpiece(old, "Trimming").with_vocabulary([old.vocabulary[index] for index in new_ids])
    new = old.with_description(description := subwords.renumbered(old.description, new_ids))
    options = json.loads(old.stored_files[OPTIONS])
    if added := options.get("added_tokens_decoder"):
        options["added_tokens_decoder"] = {new_ids[int(index)]: token for index, token in added.items()}
    # tokenizer.json alone describes it, so files such as merges.txt are left out.
    combined = tokenizers.Tokenizer.from_str(json.dumps(description)).to_str()
    new.stored_files = {COMBINED: combined, OPTIONS: json.dumps(options)}
    return new
