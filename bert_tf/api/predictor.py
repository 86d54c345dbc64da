"""A trained model that answers in the user's terms: text in, labels and spans out."""

import copy
import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from bert_tf import files, log
from bert_tf.api.inputs import Data, labelled, listed, to_predict
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.datasets.inputs import PAIR_SEPARATOR, features_row
from bert_tf.data.datasets.readers import TableReader, reader_for
from bert_tf.data.datasets.scored import of_frames
from bert_tf.data.tables.options import TableOptions
from bert_tf.evaluation.scoring import dev_set, eval_results
from bert_tf.modeling.config import Layer
from bert_tf.options import take
from bert_tf.prediction import bert_score
from bert_tf.prediction.rows import predict_rows
from bert_tf.prediction.vectors import Vectors
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.embedding.task import Embedding, embedding_of
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import task_to_evaluate


class Predictor:
    """What `bert_tf.load` returns."""

    def __init__(self, model: Runner, batch_size: int = 32) -> None:
        self._model, self._batch_size = model, batch_size
        self._traced: dict[Embedding, Vectors] = {}

    def predict(self, rows: Data) -> list[Row]:
        """An answer for each row, in order. A row is a string, a tuple, or a dictionary of the task's fields."""
        return list(predict_rows(self._model, to_predict(rows, reader_for(self._model.task)), self._batch_size))

    def evaluate(self, rows: Data | str, **options: Any) -> dict[str, float]:
        """The scores on labelled rows, as eval_results.txt has them. `options` say how to read a table."""
        table_options, task = TableOptions(**take(options, TableOptions.options())), task_to_evaluate(self._model.task)
        if options:
            raise TypeError(f"evaluate() has no option {next(iter(options))!r}.")
        reader = reader_for(task, table_options)
        own, model = labelled("rows", rows, reader), copy.copy(self._model)
        model.task = task = task.replace(**task.evaluation_settings({}, own, {}))
        return eval_results(model, dev_set(task, own, model.tokenizer, self._batch_size, "dev").assess(model).results)

    def embed(
        self, texts: Data, pooling: str | None = None, *, prompt: str | None = None, prompt_name: str | None = None
    ) -> np.ndarray:
        """A vector for each text, [N, size], from the last block's states.

        `pooling` is "mean", "cls", "max" or another of sentence-transformers' modes. By default it is the one that
        the model records, or else "mean". A model that normalises its vectors does so with any pooling, unless it has
        Dense modules or a default prompt: naming a pooling then gives the encoder's plain vectors.

        `prompt` is put before each text, as in "query: ". `prompt_name` names one that the model records.
        """
        vectors = self._vectors(embedding_of(self._model.task).with_pooling(pooling).with_prompt(prompt, prompt_name))
        if not isinstance(texts, os.PathLike):
            tokenizer = vectors.model.tokenizer
            texts = [
                features_row(t, tokenizer) if isinstance(t, str) and PAIR_SEPARATOR in t else t for t in listed(texts)
            ]
        rows = to_predict(texts, TableReader(RowFormat(may_pair=True, columns=self._model.task.row_format.columns)))
        parts = [(np.zeros((0, vectors.size), np.float32), 0), *vectors.texts(rows)]
        if cut := sum(count for _, count in parts):
            log.warning(f"{cut:,} texts were cut to the model's max_seq_length, {vectors.task.max_seq_length} tokens.")
        return np.concatenate([part for part, _ in parts])

    def score(
        self,
        candidates: Iterable[str],
        references: Iterable[str | Iterable[str]],
        *,
        layer: Layer | None = None,
        idf: bool = False,
    ) -> list[Row]:
        """BERTScore's `precision`, `recall` and `f1` for each candidate.

        Args:
            references: For each candidate, a text or a list of texts.
            layer: 0 is the first block, so it is the bert-score package's `num_layers` less one. By default, three
                quarters of the way up.
            idf: Weigh tokens by how rare they are among these references.
        """
        model, cases = self._model, bert_score.as_cases(*of_frames(candidates, references))
        vectors = self._vectors(bert_score.scoring_task(model.config, layer, model.task.max_seq_length))
        return list(bert_score.scores(vectors, cases, bert_score.idf_weights(vectors, cases) if idf else None))

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, which `bert_tf.load` and transformers open."""
        self._model.save(folder)

    def _checkpoint(self) -> Checkpoint:
        return dataclasses.replace(self._model.as_checkpoint(), name="the loaded model")

    def _vectors(self, task: Embedding) -> Vectors:
        if task not in self._traced:
            self._traced[task] = Vectors(self._model, task, self._batch_size)
        return self._traced[task]
