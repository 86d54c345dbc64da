"""`bert_tf.load` and the model that it returns. Neither imports training code, so ONNX loads without TensorFlow."""

import copy
import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from bert_tf import files, log
from bert_tf.api.inputs import Data, labelled, listed, to_predict
from bert_tf.checkpoints import resolving
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.destination import check_destination
from bert_tf.data.datasets.inputs import PAIR_SEPARATOR, features_row
from bert_tf.data.datasets.readers import TableReader, reader_for
from bert_tf.data.datasets.scored import of_frames
from bert_tf.data.tables.options import TableOptions
from bert_tf.distribute.options import SERVING_DTYPE
from bert_tf.evaluation.comparing import Contestant, baseline_prompts, check_comparable, compare
from bert_tf.evaluation.scoring import dev_set, eval_results
from bert_tf.modeling.config import Layer
from bert_tf.options import Option, take
from bert_tf.prediction import bert_score
from bert_tf.prediction.rows import predict_rows
from bert_tf.prediction.vectors import Vectors
from bert_tf.runtime import loading
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.base import RowFormat, Task
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.task import Embedding, embedding_of, shortened
from bert_tf.tasks.examples import Row
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.registry import scorable, task_of
from bert_tf.tasks.retrieval.task import PROMPT_OPTIONS
from bert_tf.tasks.supervised import SupervisedTask

_LOAD_OPTIONS = {
    "max_seq_length": Task.options()["max_seq_length"],
    "null_score_diff_threshold": QuestionAnswering.options()["null_score_diff_threshold"],
}
_BATCH_SIZE = Option("batch_size", int, 32, "The batch size.", at_least=1)
_DIMENSIONS = {"dimensions": Option("dimensions", int, None, "How many of a vector's numbers to keep.", at_least=1)}


class Predictor:
    """Runs a trained model on text, and returns labels, spans or vectors."""

    def __init__(self, model: Runner, batch_size: int = 32) -> None:
        self._model, self._batch_size = model, batch_size
        self._traced: dict[Embedding, Vectors] = {}

    def predict(self, rows: Data) -> list[Row]:
        """Runs the model's task on each row.

        Args:
            rows: Strings, tuples, dictionaries of the task's fields, or a DataFrame.

        Returns:
            A dictionary for each row, in order. Its keys depend on the task.

        >>> bert_tf.load("run").predict(["A lovely film."])
        [{'label': ..., 'scores': {...}}]
        """
        return list(predict_rows(self._model, to_predict(rows, reader_for(self._model.task)), self._batch_size))

    def evaluate(
        self, rows: Data | str, *, baseline: "files.PathLike | Predictor | None" = None, **options: Any
    ) -> dict[str, float]:
        """Scores the model on labelled rows. A model with no fine-tuned head is scored by its vectors.

        Args:
            rows: Rows, a DataFrame or a file's path.
            baseline: An older model to compare with, row by row: a name that `load` takes, or a loaded model.
            options: How to read a table, such as `text_column` or `encoding`, a classifier's `none_label`, and an
                embedding model's `dimensions`, `query_prompt` and `document_prompt`.

        Returns:
            The metrics, named as in eval_results.txt. With a baseline, `is_worse` is 1 if this model is worse beyond
            noise.

        >>> accuracy = bert_tf.load("run").evaluate("dev.csv")["eval_accuracy"]
        """
        table_options, task = TableOptions(**take(options, TableOptions.options())), scorable(self._model.task)
        task = task.with_options(take(options, {"none_label": Classification.options()["none_label"]}))
        prompts, dimensions = take(options, PROMPT_OPTIONS), take(options, _DIMENSIONS).get("dimensions")
        if options:
            raise TypeError(f"evaluate() has no option {next(iter(options))!r}.")
        task = shortened(task, dimensions, self._model.config)
        keeps_network = dimensions is None and type(task) is type(self._model.task)
        model = copy.copy(self._model) if keeps_network else self._model.with_task(task)
        if baseline is not None:
            return self._compare(model, task, baseline, rows, table_options, prompts)
        scored = labelled("rows", rows, reader_for(task, table_options))
        model.task = task = task.with_options(prompts, scored)
        dev = dev_set(task, scored, model.tokenizer, self._batch_size, "dev")
        return eval_results(model, dev.scores(model).results)

    def embed(
        self,
        texts: Data,
        pooling: str | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
    ) -> np.ndarray:
        """Computes a vector for each text from the last layer's hidden states.

        Args:
            texts: Texts, or rows as for `predict`.
            pooling: "mean", "cls", "max" or another sentence-transformers mode. By default, the model's or "mean".
                The model's normalization still applies, unless it has Dense modules, a stored cut or a default prompt:
                naming a pooling then gives the plain encoder's vectors.
            prompt: A prefix for each text, such as "query: ".
            prompt_name: The name of a prompt stored with the model.
            dimensions: Keep only each vector's first numbers, and normalize it again. This suits a model that was
                trained with a Matryoshka loss.

        Returns:
            A float32 array of shape [texts, vector size].

        >>> vectors = bert_tf.load("sentence-transformers/all-MiniLM-L6-v2").embed(["A film.", "A movie."])
        """
        task = embedding_of(self._model.task).with_pooling(pooling).with_prompt(prompt, prompt_name)
        dimensions = take({"dimensions": dimensions}, _DIMENSIONS).get("dimensions")
        short, vectors = task.with_dimensions(dimensions, self._model.config), self._vectors(task)
        if not isinstance(texts, os.PathLike):
            tokenizer = vectors.model.tokenizer
            texts = [
                features_row(t, tokenizer) if isinstance(t, str) and PAIR_SEPARATOR in t else t for t in listed(texts)
            ]
        rows = to_predict(texts, TableReader(RowFormat(may_pair=True, columns=self._model.task.row_format.columns)))
        parts = [(np.zeros((0, vectors.size), np.float32), 0), *vectors.texts(rows)]
        if cut := sum(count for _, count in parts):
            log.warning(f"{cut:,} texts were cut to the model's max_seq_length, {vectors.task.max_seq_length} tokens.")
        return np.concatenate([short.cut(part) for part, _ in parts])

    def score(
        self,
        candidates: Iterable[str],
        references: Iterable[str | Iterable[str]],
        *,
        layer: Layer | None = None,
        idf: bool = False,
    ) -> list[Row]:
        """Computes BERTScore, which compares each candidate's meaning with its references'.

        Args:
            candidates: The texts to score.
            references: A text or a list of texts for each candidate.
            layer: The layer to read, from 0: the bert-score package's `num_layers` minus 1. By default, the one at
                three quarters of the depth.
            idf: Whether to weight tokens by inverse document frequency in the references.

        Returns:
            A dictionary for each candidate.

        >>> bert_tf.load("google-bert/bert-base-uncased").score(["A good film."], ["A fine movie."])
        [{'precision': ..., 'recall': ..., 'f1': ...}]
        """
        model, cases = self._model, bert_score.as_cases(*of_frames(candidates, references))
        vectors = self._vectors(bert_score.scoring_task(model.config, layer, model.task.max_seq_length))
        return list(bert_score.scores(vectors, cases, bert_score.idf_weights(vectors, cases) if idf else None))

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, which `bert_tf.load` and transformers can open.

        Args:
            folder: The folder to write. A model that bert-tf saved there is replaced, unless it belongs to a run.

        >>> bert_tf.load("run").save("my-model")
        """
        check_destination(folder := os.path.expanduser(folder))
        self._model.save(folder)

    def _compare(
        self,
        model: Runner,
        task: SupervisedTask,
        baseline: "files.PathLike | Predictor",
        data: Data | str,
        options: TableOptions,
        prompts: dict[str, str],
    ) -> dict[str, float]:
        if not isinstance(baseline, Predictor):
            stored = task_of(resolving.complete(resolving.resolve(baseline)))
            check_comparable(task, scorable(stored))  # before it is loaded
            baseline = load(baseline)
        old_task = check_comparable(task, scorable(baseline._model.task))
        rows = labelled("rows", data, reader_for(task, options))
        has_head = old_task is baseline._model.task
        old_model = copy.copy(baseline._model) if has_head else baseline._model.with_task(old_task)
        model.task = task = task.with_options(prompts, rows)
        old_model.task = old_task = old_task.with_options(baseline_prompts(prompts, old_task), rows)
        new = Contestant("model", task, old_task, rows, model.tokenizer, self._batch_size)
        old = Contestant("baseline", old_task, task, rows, old_model.tokenizer, self._batch_size)
        model = new.run(model)
        comparison = compare(old.dev, old.run(old_model), new.dev, model)
        log.info(comparison.sentence)
        return eval_results(model, new.dev.scores(model).results) | comparison.results

    def _checkpoint(self) -> Checkpoint:
        return dataclasses.replace(self._model.as_checkpoint(), name="the loaded model")

    def _vectors(self, task: Embedding) -> Vectors:
        if task not in self._traced:
            self._traced[task] = Vectors(self._model, task, self._batch_size)
        return self._traced[task]


def load(
    name: files.PathLike,
    *,
    max_seq_length: int | None = None,
    null_score_diff_threshold: float | None = None,
    batch_size: int = 32,
    dtype: str = "float32",
) -> Predictor:
    """Loads a trained model for inference.

    Args:
        name: A hub name, a model folder, a run folder, an ONNX export or a Google checkpoint.
        max_seq_length: The most tokens in an example. By default, the model's.
        null_score_diff_threshold: In question answering, how far "no answer" must outscore the best span to win.
        batch_size: The number of examples that run at once.
        dtype: The precision to compute in, such as "bfloat16".

    Returns:
        A model with the methods `predict`, `evaluate`, `embed`, `score` and `save`.

    >>> model = bert_tf.load("run", batch_size=64)
    """
    given = {"max_seq_length": max_seq_length, "null_score_diff_threshold": null_score_diff_threshold}
    given, batch_size = take(given, _LOAD_OPTIONS), _BATCH_SIZE.from_python(batch_size)
    dtype, checkpoint = SERVING_DTYPE.from_python(dtype), resolving.complete(resolving.resolve(name))
    return Predictor(loading.trained(checkpoint, task_of(checkpoint, **given), dtype), batch_size)
