"""The relation between two entities of a text, read at the markers that open them (Soares et al. 2019).

[CLS] the <e1> company </e1> makes <e2> chairs </e2> [SEP]
"""

import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks import metrics
from bert_tf.tasks.base import RowFormat, Settings, length_option
from bert_tf.tasks.classification.classes import ClassTask
from bert_tf.tasks.evaluator import Evaluation
from bert_tf.tasks.examples import Arrays, Examples, Row, with_cuts_marked
from bert_tf.tasks.relation.marked_text import TAGS, choose_markers, mark, marked_text
from bert_tf.text.base import BaseTokenizer, spaced

_NO_RELATION = ("other", "no_relation", "na", "none", "其他", "无")
_DIRECTION = re.compile(r"\s*\(e[12], ?e[12]\)$")


class Relation(ClassTask):
    name = "relation"
    reader_class = "bert_tf.data.datasets.classifier_data:RelationReader"
    network_class = "bert_tf.tasks.relation.network:RelationNetwork"
    head_settings = ("labels", "marker_ids")
    main_metric = "eval_macro_f1"
    link = None  # a vector of the whole text does not say which entities are meant
    row_format = RowFormat(kind="entities")

    max_seq_length: int = length_option(128, at_least=8)  # two marked entities need that many
    marker_ids: tuple[int, ...] = ()  # for <e1>, </e1>, <e2> and </e2>

    def for_model(self, config: BertConfig, tokenizer: BaseTokenizer) -> Self:
        if config.is_causal:
            raise InputError("In a left-to-right model, the markers do not see the entities. Start from another model.")
        return self.replace(marker_ids=choose_markers(tokenizer))

    def suited_settings(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Settings:
        """Room for every row's entities, with their markers, [CLS] and [SEP]."""
        texts = (marked_text(row, f"Row {number}") for number, row in enumerate(rows, 1))
        entities = (spaced(text[edges[i] : edges[i + 1]]) for text, edges in texts for i in (0, 2))
        sizes = np.array([len(ids) for ids in tokenizer.batch_ids(entities)]).reshape(-1, 2)
        return {"max_seq_length": max(self.max_seq_length, int(sizes.sum(1).max()) + len(TAGS) + 2)}

    @property
    def sample(self) -> Row | None:
        return {"text": "The <e1>company</e1> makes <e2>chairs</e2>."}

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        names = [tokenizer.vocabulary[index] for index in self.marker_ids if 0 <= index < len(tokenizer.vocabulary)]
        if len(names) != len(TAGS) or not all(re.fullmatch(r"\[.+]|<.+>", name) for name in names):
            raise InputError(
                f"The entity markers {list(self.marker_ids)} are {names} in this vocabulary, but must be four entries "
                "that no text gives, such as [unused1]. Use the vocabulary that the model was trained with."
            )
        for number, row in enumerate(rows, first_number):
            if row.get("text_pair"):
                raise InputError(f"Row {number} has a text_pair, but a relation lies within one text. Drop it.")
        texts = [marked_text(row, f"Row {number}") for number, row in enumerate(rows, first_number)]
        marked = mark(texts, tokenizer, self.marker_ids, self.max_seq_length - 2)
        if count := sum(one.entity_cut for one in marked):
            log.info(f"In {count:,} rows the entities alone exceed {self.max_seq_length} tokens, so they are cut too.")
        starts = 1 + np.array([one.starts for one in marked], np.int32).reshape(-1, 2)  # after [CLS]
        cut = [one.cut for one in marked]
        return Examples.from_ids(tokenizer, [[one.ids] for one in marked], {"entity_starts": starts}, cut, sum(cut))

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        return with_cuts_marked(self.answers(predictions["logits"]), examples.metadata)

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        return relation_scores(self.labels, *metrics.class_counts(self.confusion(examples, predictions)))

    def judge(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        judgement = super().judge(rows, examples, predictions)
        texts = (marked_text(row, "A row").with_tags() for row in rows)
        return judgement._replace(verdicts=[v._replace(text=t) for v, t in zip(judgement.verdicts, texts, strict=True)])


def relation_scores(
    labels: Sequence[str], hits: np.ndarray, predicted: np.ndarray, true: np.ndarray
) -> dict[str, float]:
    """From counts for each label. `macro_f1` is SemEval-2010 Task 8's official score, and `f1` its micro average.

    A relation's two directions are scored as one class, in which the wrong direction is no hit. Other is left out.
    """
    undirected = np.array([_DIRECTION.sub("", label) for label in labels])
    relations = np.array([name for name in np.unique(undirected) if name.casefold() not in _NO_RELATION], str)
    counts = np.stack([hits, predicted, true]) @ (undirected[:, None] == relations)  # [3, relations]
    return {
        "accuracy": float(hits.sum() / true.sum()),
        "f1": float(metrics.precision_recall_f1(*counts.sum(1))[2]),
        "macro_f1": metrics.macro_f1(*counts[:, counts[2] > 0]),  # over the relations that the answer key has
    }
