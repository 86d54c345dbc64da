"""K-BERT's sentence tree (Liu et al. 2020): facts from a knowledge graph, attached to the words of an example.

A fact's position ids continue from its word's, and it attends only to itself and that word. The encoder knows order
only from position ids, so the facts can be stored at the end of the example, and the text's tokens keep their places.

    branches   [R, T]   0 for the text, and a distinct number for each fact
    anchors    [R, T]   a number that a word shares with its facts; 0 elsewhere
"""

import dataclasses
from typing import Any, Self

import numpy as np

from bert_tf import InputError, files, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.model_folder import KNOWLEDGE
from bert_tf.options import option
from bert_tf.tasks.examples import Examples
from bert_tf.tasks.supervised import HeadTask, SupervisedTask, TrainingSetup
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.knowledge import Knowledge
from bert_tf.text.tokenizer import WordPieceTokenizer, require_wordpiece

EXPORT_OBSTACLE = "An export takes plain token ids, so it would miss this model's facts. Use `predict`."
_FINGERPRINT = "knowledge"  # the key in bert_tf.json; the facts themselves are in a file
_COLUMNS = ("input_ids", "segment_ids", "position_ids", "branches", "anchors")


class TaskWithFacts(HeadTask):
    """Has the option, and stores the facts with the model. A subclass passes its examples through `add_facts`."""

    knowledge_file: Knowledge | None = option(
        None,
        "Facts to read beside the words that they are about, as in K-BERT: a subject, predicate and object on each "
        "line, with tabs between.",
        kind=str,
        fixed_for="model",
    )

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        """A model that was trained with facts goes on with them, unless the user names others or none."""
        checkpoint, facts = setup.checkpoint, setup.settings.get("knowledge_file")
        began_without = setup.resumed_as(cls.name).get(_FINGERPRINT, "") is None
        if checkpoint.settings.get(_FINGERPRINT) and "knowledge_file" not in setup.settings and not began_without:
            facts, name = _stored_facts(checkpoint), checkpoint.name
            log.info(f"{name} was trained with facts, so this run goes on with them. --knowledge_file= drops them.")
        if facts and not (config := checkpoint.require_config()).is_bidirectional:
            raise InputError(f"A {config.context} model cannot look ahead to a word's facts. Drop --knowledge_file.")
        if facts and not checkpoint.require_config().takes_any_positions:
            raise InputError("This architecture cannot put a fact at its word's position. Drop --knowledge_file.")
        return super().for_training(setup.with_settings(knowledge_file=facts or None))

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        task = super().from_checkpoint(checkpoint)
        has_facts = checkpoint.settings.get(_FINGERPRINT) is not None
        return task.replace(knowledge_file=_stored_facts(checkpoint)) if task and has_facts else task

    def keeps_heads(self, checkpoint: Checkpoint) -> bool:
        """Facts change what the encoder reads, and not what the head is for."""
        return HeadTask.keeps_heads(self.replace(knowledge_file=None), checkpoint)

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        facts = settings.pop("knowledge_file")
        return settings | {_FINGERPRINT: facts and facts.fingerprint}

    def stored_files(self) -> dict[str, str]:
        return {KNOWLEDGE: self.knowledge_file.text} if self.knowledge_file else {}


def log_if_facts_are_dropped(checkpoint: Checkpoint, task: SupervisedTask) -> None:
    if checkpoint.settings.get(_FINGERPRINT) and _FINGERPRINT not in task.settings():
        log.info(f"{checkpoint.name} was trained with facts. This task reads none, so it takes only the encoder.")


def _stored_facts(checkpoint: Checkpoint) -> Knowledge:
    knowledge = Knowledge("".join(files.read_lines(path)) if (path := checkpoint.locate(KNOWLEDGE)) else "")
    if knowledge.fingerprint != checkpoint.settings[_FINGERPRINT]:
        raise InputError(f"{checkpoint.name} lacks the {KNOWLEDGE} that it was trained with. Copy all of it again.")
    return knowledge


def add_facts(examples: Examples, task: TaskWithFacts, tokenizer: BaseTokenizer) -> Examples:
    if not task.knowledge_file or not len(examples):
        return examples
    tokenizer = require_wordpiece(tokenizer, "knowledge_file")
    texts = zip(examples.split("input_ids"), examples.split("segment_ids"), strict=True)
    trees = [_tree(ids, segments, task.knowledge_file, tokenizer, task.max_seq_length) for ids, segments in texts]
    tokens = dict(zip(_COLUMNS, np.concatenate(trees).T.copy(), strict=True))
    lengths = np.array(list(map(len, trees)), np.int32)
    summary = (
        f"{examples.lengths.mean():.0f} tokens on average, of {task.max_seq_length} allowed; "
        f"{(lengths > examples.lengths).mean():.0%} got facts from the triples"
    )
    return dataclasses.replace(examples, tokens=tokens, lengths=lengths, summary=summary)


def _tree(
    ids: np.ndarray, segments: np.ndarray, knowledge: Knowledge, tokenizer: WordPieceTokenizer, limit: int
) -> np.ndarray:
    """Returns [tokens, _COLUMNS]. The facts add up to `limit` tokens, and their position ids stay below `limit`."""
    tree = [[token, segments[place], place, 0, 0] for place, token in enumerate(ids)]
    for word, facts in knowledge.matches(ids.tolist(), tokenizer):
        for fact in facts:
            if max(word.stop, len(tree) - len(ids)) + len(fact) <= limit:
                branch = len(tree)
                tree += [[token, segments[word[0]], word.stop + i, branch, word.stop] for i, token in enumerate(fact)]
        for place in word:
            tree[place][-1] = word.stop
    return np.array(tree, np.int32)
