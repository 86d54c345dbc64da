"""K-BERT's sentence tree (Liu et al. 2020): facts that hang from the words of an example.

A fact's positions go on from its word's, and it sees only itself and that word. The encoder knows order from positions
alone, so the facts can lie at the example's end, and every token of the text keeps its place.

    branches   [R, T]   0 for the text, and a number of its own for each fact
    anchors    [R, T]   a number that a word shares with its facts; 0 elsewhere
"""

import dataclasses
from typing import ClassVar, Self

import numpy as np

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.examples import Examples
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.knowledge import Knowledge
from bert_tf.text.tokenizer import WordPieceTokenizer, require_wordpiece

_COLUMNS = ("input_ids", "segment_ids", "position_ids", "branches", "anchors")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskWithFacts(SupervisedTask):
    """A task that may be given `knowledge`."""

    shaping: ClassVar[tuple[str, ...]] = (*SupervisedTask.shaping, "knowledge")
    knowledge: Knowledge | None = None

    def for_model(self, config: BertConfig, tokenizer: BaseTokenizer) -> Self:
        if self.knowledge and config.context != "bidirectional":
            raise InputError(f"A {config.context} model cannot look ahead to a word's facts. Drop --knowledge_file.")
        return super().for_model(config, tokenizer)

    @property
    def opens_in_transformers(self) -> bool:
        return super().opens_in_transformers and not self.knowledge

    @property
    def export_obstacle(self) -> str | None:
        if self.knowledge:
            return "An export takes plain token ids, so it would miss this model's facts. Use `predict`."
        return None

    def with_facts(self, examples: Examples, tokenizer: BaseTokenizer) -> Examples:
        if not self.knowledge or not len(examples):
            return examples
        tokenizer = require_wordpiece(tokenizer, "knowledge_file")
        texts = zip(examples.split("input_ids"), examples.split("segment_ids"), strict=True)
        trees = [_tree(ids, segments, self.knowledge, tokenizer, self.max_seq_length) for ids, segments in texts]
        tokens = dict(zip(_COLUMNS, np.concatenate(trees).T.copy(), strict=True))
        return dataclasses.replace(examples, tokens=tokens, lengths=np.array(list(map(len, trees)), np.int32))

    def describe(self, examples: Examples) -> str:
        if not self.knowledge:
            return super().describe(examples)
        added = np.array([np.count_nonzero(branches) for branches in examples.split("branches")])
        facts = f"{(added > 0).mean():.0%} got facts from the triples"
        return f"{self._describe_length((examples.lengths - added).mean())}; {facts}"


def _tree(
    ids: np.ndarray, segments: np.ndarray, knowledge: Knowledge, tokenizer: WordPieceTokenizer, limit: int
) -> np.ndarray:
    """[tokens, _COLUMNS]. Facts get up to `limit` tokens besides the text's, and positions below `limit`."""
    tree = [[token, segments[place], place, 0, 0] for place, token in enumerate(ids)]
    for word, facts in knowledge.matches(ids.tolist(), tokenizer):
        for fact in facts:
            if max(word.stop, len(tree) - len(ids)) + len(fact) <= limit:
                branch = len(tree)
                tree += [[token, segments[word[0]], word.stop + i, branch, word.stop] for i, token in enumerate(fact)]
        for place in word:
            tree[place][-1] = word.stop
    return np.array(tree, np.int32)
