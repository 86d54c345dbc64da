"""Scores embeddings by search: where each query's matches rank among all the texts."""

from collections.abc import Sequence

import numpy as np

from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.evaluator import Evaluation, Evaluator, Metrics, RowResult
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.tasks.retrieval.search import Search


class RetrievalEvaluator(Evaluator):
    task: Embedding
    main_metric = "eval_ndcg_at_10"
    has_new_head = False

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Metrics:
        return self.evaluate(rows, examples, predictions).rescore(np.arange(len(rows)))

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        results = examples.metadata[0].results(predictions["embedding"], self.task.similarities)
        is_scored = np.array([result.rank is not None for result in results])
        scores = {name: np.array([result.scores.get(name, 0) for result in results]) for name in Search.metrics}

        def rescore(chosen: np.ndarray) -> Metrics:
            count = max(1, is_scored[chosen].sum())
            return {name: float(values[chosen].sum() / count) for name, values in scores.items()}

        row_results = [
            RowResult(row.get("text_pair") or str(row["label"]), result.nearest, (result.rank or 1) - 1)
            for row, result in zip(rows, results, strict=True)
        ]
        return Evaluation(rescore, {}, row_results)
