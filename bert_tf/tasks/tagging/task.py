"""A tag for every word: named entities, parts of speech and the like. A word is tagged at its first token.

With targets, a batch has:

    targets   [R, T]   1 + the label's index at a word's first piece, in the one window that tags it; elsewhere 0
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.options import option, setting
from bert_tf.tasks import starting_models
from bert_tf.tasks.base import RowFormat, from_imported_head
from bert_tf.tasks.examples import Arrays, Examples, Row, UnknownLabelsError
from bert_tf.tasks.facts import TaskWithFacts, add_facts
from bert_tf.tasks.supervised import HeadTask, SupervisedTask, TrainingSetup
from bert_tf.tasks.tagging import joints, tag_schemes, tag_words
from bert_tf.tasks.tagging.evaluator import TaggingEvaluator
from bert_tf.tasks.tagging.splitting import Splitter, tags_for
from bert_tf.tasks.tagging.tag_words import FROM_SPANS, Sentence
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.labels import log_spellings

_HEAD = StandardHead("ForTokenClassification")
_SINGLE_CHARACTERS = 0.99  # of the words, in data that is tagged by character; a few are garbled or emoji


class Tagging(TaskWithFacts):
    name = "tagging"
    network_class = "bert_tf.tasks.tagging.network:TaggingNetwork"
    reader_class = "bert_tf.data.datasets.tagged:TaggingReader"
    # For prediction, a row may have a text in place of its words, which `tag_words` then splits.
    row_format = RowFormat(
        ("words",), label_fields=("tags",), example={"text": "Marie Curie moved from Warsaw to Paris."}
    )

    labels: tuple[str, ...] = option(
        (), "The tags, in order. By default, those of the training data.", shapes_head=True
    )
    # With by_character, a row's `words` are also joined without spaces.
    by_character: bool = option(False, "Tag each character of raw text. By default, as the data does.", inferred=True)
    document_context: bool = option(False, "Add the neighbouring sentences to each example, as context.")
    lstm_layers: int = option(
        0, "Layers of a BiLSTM between the encoder and the head.", at_least=0, fixed_for="model", shapes_head=True
    )
    lstm_size: int = option(
        384, "The BiLSTM's width in each direction.", at_least=1, fixed_for="model", shapes_head=True
    )
    word_joints: tuple[str, ...] = setting((), fixed_for=None)  # see `joints`
    word_cuts: tuple[str, ...] = ()  # see `cuts`
    cuts_characters: bool = False  # in scripts without spaces, each character is a word
    tags_spaces: bool = False  # with `by_character`, a space is a word too
    # In raw text, an added token such as [URL] is one word. Off for data labelled by span or by character.
    keeps_added_tokens: bool = False

    @property
    def evaluator(self) -> TaggingEvaluator:
        return TaggingEvaluator(self)

    # Settings.

    @classmethod
    def starting_models(cls, rows: Sequence[Row], has_accelerator: bool) -> dict[str, str]:
        return starting_models.FOR_TAGS

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        rows, settings = setup.rows, setup.settings
        splitter = _learned_splitter(rows, settings.get("by_character"))
        written = _on_words_of(splitter, rows, _written_tags(rows))
        given = tuple(settings.get("labels", setup.resumed_as(cls.name).get("labels", ())))
        names = tag_schemes.spellings(Counter(itertools.chain.from_iterable(written)), given)
        log_spellings(names)
        labels = given or tuple(sorted(set(names.values()), key=lambda tag: (tag != tag_schemes.OUTSIDE, tag)))
        if len(set(labels)) < max(2, len(labels)):
            raise InputError(f"Training needs two tags or more, all different, but they are {list(labels)}.")
        odd = [tag for tag in labels if not tag_schemes.is_entity_tag(tag)]
        if odd and not given and tag_schemes.marks_entities(labels):
            first = next(number for number, tags in enumerate(written, 1) if any(names[tag] in odd for tag in tags))
            raise InputError(
                f"The tags {odd[:10]}, first in sentence {first}, are neither O nor like B-PER, so they would mark no "
                f"entity. Mend them or, if they are meant, give --labels={','.join(labels)}."
            )
        if "lstm_size" in settings and not settings.get("lstm_layers"):
            raise InputError("lstm_size is given, but there is no LSTM. Add --lstm_layers=2, or drop it.")
        if settings.get("document_context") and all(row.get("document") is None for row in rows):
            raise InputError(
                "document_context needs to know where documents begin. Mark them with -DOCSTART- or `# newdoc` "
                "lines, or give each row a 'document'."
            )
        return super().for_training(setup.with_settings(labels=labels).with_defaults(**dataclasses.asdict(splitter)))

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        """The length must suit a sentence by itself, without the context or the facts that fill an example up."""
        return HeadTask.auto_settings(self.replace(document_context=False, knowledge_file=None), setup)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        imported = from_imported_head(cls, checkpoint, _HEAD)
        return imported.replace(keeps_added_tokens=True) if imported else super().from_checkpoint(checkpoint)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"task": self.name + "+cuts" * self.splitter.cuts_words}

    @property
    def splitter(self) -> Splitter:
        return Splitter(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Splitter)})

    @property
    def finds_entities(self) -> bool:
        return tag_schemes.marks_entities(self.labels)

    @property
    def standard_head(self) -> StandardHead | None:
        is_standard = not (self.lstm_layers or self.reads_layers or self.knowledge_file)
        return _HEAD._replace(labels=self.labels) if is_standard else None

    # From rows to examples.

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        sentences = tag_words.sentences(rows, tokenizer, self.splitter, first_number)
        windows = list(tag_words.windows(sentences, self.max_seq_length - 2, self.document_context))
        examples = Examples.from_ids(tokenizer, [[ids] for ids, _ in windows], {}, [window for _, window in windows])
        return add_facts(examples, self, tokenizer)

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        if training and self.by_character and not self.cuts_characters:  # a run that 0.1.0 began keeps its words
            rows = [row | {FROM_SPANS: False} for row in rows]
        true, numbers = self.true_tags(rows), {label: number for number, label in enumerate(self.labels, 1)}
        if unknown := sorted({tag for tags in true for tag in tags} - numbers.keys()):
            fault = f"The data has tags that the model lacks: {unknown[:10]}. Its tags are {list(self.labels[:20])}."
            if training:
                raise UnknownLabelsError(f"{fault} Add them to its labels.")
            log.warning(f"{fault} They count in the scores, though the model cannot give them, but not in the loss.")
        if not training:
            log.info(self.evaluator.description(true))
        needs_text = self.splitter.cuts_words  # which shows where the spaces are
        examples = self.featurize(
            [row if needs_text or row.get(FROM_SPANS) else row | {"text": None} for row in rows], tokenizer
        )
        targets, starts = np.zeros_like(examples.tokens["input_ids"]), examples.lengths.cumsum() - examples.lengths
        places = [place for start, w in zip(starts, examples.metadata, strict=True) for place in start + w.positions]
        targets[places] = [numbers.get(tag, 0) for tags in true for tag in tags]
        return examples.with_tokens(targets=targets)

    def true_tags(self, rows: Sequence[Row]) -> list[list[str]]:
        """Returns the tag of each word that the model sees, spelled as in `labels`."""
        return self._spelled(_on_words_of(self.splitter, rows, _written_tags(rows)))

    def written_tags(self, rows: Sequence[Row]) -> list[list[str]]:
        """Returns the tag of each word as the row gives it, spelled as in `labels`."""
        return self._spelled(_written_tags(rows))

    def _spelled(self, written: list[list[str]]) -> list[list[str]]:
        names = tag_schemes.spellings(Counter(itertools.chain.from_iterable(written)), self.labels)
        return [[names[tag] for tag in tags] for tags in written]

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        if self.finds_entities:
            return [[entity.label for entity in tag_schemes.entities(tags)] for tags in self.true_tags(rows)]
        return self.true_tags(rows)

    def group_keys(self, rows: Sequence[Row]) -> Sequence[Hashable]:
        pairs = zip(rows, super().group_keys(rows), strict=True)
        return [str(row["document"]) if self.document_context and "document" in row else key for row, key in pairs]

    # From predictions to tags and entities.

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        return {"best": outputs["logits"].argmax(2)} | (outputs if "targets" in examples.tokens else {})

    def tagged(self, examples: Examples, predictions: Arrays) -> list[tuple[Sentence, list[str]]]:
        """Returns each row's sentence, with the predicted tag of each word."""
        tagged, pairs = [], zip(examples.metadata, predictions["best"], strict=True)
        for _, group in itertools.groupby(pairs, lambda pair: pair[0].row):
            windows = list(group)
            tags = [self.labels[index] for window, best in windows for index in best[window.positions]]
            tagged.append((windows[0][0].sentence, tags))
        return tagged

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        answers, finds_entities = [], self.finds_entities
        for sentence, tags in self.tagged(examples, predictions):
            spans = tag_words.labelled_spans(sentence.spans, tags) if finds_entities else []
            entities = [{"text": sentence.text[a:b], "label": label, "start": a, "end": b} for a, b, label in spans]
            answers.append({"words": sentence.words, "tags": tags, "entities": entities})
        return answers


def _learned_splitter(rows: Sequence[Row], by_character: bool | None) -> Splitter:
    """Returns a splitter that splits raw text as the training rows are split, with a boundary at each span's ends."""
    written = _written_tags(rows)
    words = [word for row in rows for word in row["words"]]
    if by_character is None:
        by_character = sum(len(word) == 1 for word in words) >= _SINGLE_CHARACTERS * len(words)
        if by_character:
            log.info("The words are single characters, so the model will tag raw text a character at a time.")
    tags_spaces = by_character and any(word.isspace() for word in words)
    splitter = Splitter(by_character, joints.learn(row["words"] for row in rows), tags_spaces=tags_spaces)
    labelled = ((row, tags) for row, tags in zip(rows, written, strict=True) if row.get(FROM_SPANS))
    texts = [(row["text"], [span[:2] for span in tag_words.given_spans(row, tags)]) for row, tags in labelled]
    return dataclasses.replace(splitter.fitted_to(texts), keeps_added_tokens=not (texts or by_character))


def _on_words_of(splitter: Splitter, rows: Sequence[Row], written: list[list[str]]) -> list[list[str]]:
    """Returns each row's tags. Tags that came from spans are realigned to the splitter's words."""
    return [
        tags_for(splitter.split(row["text"]), tag_words.given_spans(row, tags)) if row.get(FROM_SPANS) else tags
        for row, tags in zip(rows, written, strict=True)
    ]


def _written_tags(rows: Sequence[Row]) -> list[list[str]]:
    return [tag_words.tags_of(row, f"Row {number}") for number, row in enumerate(rows, 1)]
