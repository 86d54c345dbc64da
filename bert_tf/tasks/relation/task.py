"""The relation between two entities of a text, read at the markers that open them (Soares et al. 2019).

[CLS] the <e1> company </e1> makes <e2> chairs </e2> [SEP]
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf import InputError, log
from bert_tf.options import setting
from bert_tf.tasks.base import RowFormat, length_option
from bert_tf.tasks.classification.classes import ClassTask
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import Arrays, Examples, Row, with_cuts_marked
from bert_tf.tasks.relation.evaluator import RelationEvaluator
from bert_tf.tasks.relation.marked_text import TAGS, choose_markers, mark, marked_text
from bert_tf.tasks.supervised import LONGEST, SupervisedTask, TrainingSetup
from bert_tf.text.base import BaseTokenizer, spaced


class Relation(ClassTask):
    name = "relation"
    network_class = "bert_tf.tasks.relation.network:RelationNetwork"
    reader_class = "bert_tf.data.datasets.classifier_data:RelationReader"
    row_format = RowFormat(example={"text": "The <e1>company</e1> makes <e2>chairs</e2>."})

    max_seq_length: int = length_option(128, at_least=8)  # two marked entities need that many
    marker_ids: tuple[int, ...] = setting((), shapes_head=True)  # for <e1>, </e1>, <e2> and </e2>

    @property
    def evaluator(self) -> Evaluator:
        return RelationEvaluator(self)

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        if setup.checkpoint.require_config().is_causal:
            raise InputError("In a left-to-right model, the markers do not see the entities. Start from another model.")
        marker_ids = choose_markers(setup.checkpoint.require_tokenizer())
        return super().for_training(setup.with_settings(marker_ids=marker_ids))

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        """Leaves room for every row's entities, with their markers, [CLS] and [SEP]."""
        choices, checkpoint = super().auto_settings(setup), setup.checkpoint
        texts = (marked_text(row, f"Row {number}") for number, row in enumerate(setup.rows, 1))
        entities = (spaced(text[edges[i] : edges[i + 1]]) for text, edges in texts for i in (0, 2))
        sizes = np.array([len(ids) for ids in checkpoint.require_tokenizer().batch_ids(entities)]).reshape(-1, 2)
        needed = max(choices["max_seq_length"], int(sizes.sum(1).max()) + len(TAGS) + 2)
        return choices | {"max_seq_length": min(needed, LONGEST, checkpoint.require_config().max_position_embeddings)}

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

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        return self.featurize(rows, tokenizer).with_fields(targets=self.targets(rows))

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        return with_cuts_marked(self.answers(predictions["logits"]), examples.metadata)
