"""A trained model that answers in the user's terms: text in, labels and spans out."""

from collections.abc import Iterable

import numpy as np

from bert_tf import files, log
from bert_tf.model import Model
from bert_tf.modeling.config import Layer
from bert_tf.prediction import bert_score
from bert_tf.prediction.rows import Rows, predictions
from bert_tf.prediction.vectors import Vectors
from bert_tf.tasks.embedding.task import Embedding, embedding_of
from bert_tf.tasks.examples import Row


class Predictor:
    """What `bert_tf.load` returns."""

    def __init__(self, model: Model, batch_size: int = 32) -> None:
        self._model, self._batch_size = model, batch_size
        self._traced: dict[Embedding, Vectors] = {}

    def predict(self, rows: Rows) -> list[Row]:
        """An answer for each row, in order. A row is a string, or a dictionary with the fields that the task reads."""
        return list(predictions(self._model, rows, self._batch_size))

    def embed(self, texts: Rows, pooling: str | None = None) -> np.ndarray:
        """A vector for each text, [N, size], from the last block's states.

        `pooling` is "mean", "cls", "max" or another of sentence-transformers' modes. By default it is the one that
        the model records, or else "mean". A model that normalises its vectors does so with any pooling.
        """
        vectors = self._vectors(embedding_of(self._model.task).with_pooling(pooling))
        parts = [(np.zeros((0, vectors.size), np.float32), 0), *vectors.texts(texts)]
        if cut := sum(count for _, count in parts):
            log.warning(
                f"{cut:,} texts were cut to {vectors.task.max_seq_length} tokens. `load` takes a max_seq_length."
            )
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
        model, cases = self._model, bert_score.as_cases(candidates, references)
        vectors = self._vectors(bert_score.scoring_task(model.config, layer, model.task.max_seq_length))
        return list(bert_score.scores(vectors, cases, bert_score.idf_weights(vectors, cases) if idf else None))

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, which `bert_tf.load` and transformers open."""
        self._model.save(folder)

    def _vectors(self, task: Embedding) -> Vectors:
        if task not in self._traced:
            self._traced[task] = Vectors(self._model, task, self._batch_size)
        return self._traced[task]
