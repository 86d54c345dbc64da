"""What classification and regression share: one linear head gives one answer for a whole text or pair."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.modeling.config import BertConfig
from bert_tf.options import option, setting
from bert_tf.tasks import starting_models
from bert_tf.tasks.base import RowFormat, from_imported_head
from bert_tf.tasks.classification.windows import Windows, rows_of
from bert_tf.tasks.examples import Arrays, Examples, Row, encode_texts, text_ids, with_cuts_marked
from bert_tf.tasks.facts import TaskWithFacts, add_facts
from bert_tf.tasks.supervised import HeadTask, LinearProblem, SupervisedTask, TrainingSetup, uncut_lengths
from bert_tf.text.base import BaseTokenizer

_HEAD = "ForSequenceClassification"
_MANY_ROWS = 5000  # a guess at where a larger masked LM overtakes a sentence encoder
_MOST_TRUNCATED = 0.2  # of the tokens; beyond it, --auto reads texts in windows. A guess
_WINDOW = 128  # tokens: the length that BERT was mostly pretrained at
_LANGUAGE_MODEL_WEIGHT = 0.5  # GPT's (Radford et al. 2018)


class WholeTextTask(TaskWithFacts):
    problem_type: ClassVar[str]  # as transformers names it
    link: ClassVar[str]  # from the logits to the answer: softmax, sigmoid or identity
    label_fields: ClassVar[tuple[str, ...]] = ("label",)

    mean_pooling: bool = option(
        False, "Feed the pooler the mean of the tokens' states, in place of [CLS].", fixed_for="model", inferred=True
    )
    language_model_weight: float | None = option(
        None,
        "The weight of the next-token loss that a causal model keeps in fine-tuning, as GPT did. By default, 0.5.",
        at_least=0,
        fixed_for="model",
    )
    long_text: str = option(
        "cut",
        "What to do with a text that is too long: truncate it, or read all of it in windows.",
        choices=("cut", "windows"),
        fixed_for="model",
    )
    pairs: bool | None = None  # None for a model that another library trained, which does not say
    columns: tuple[str, ...] = setting((), fixed_for=None)  # see `RowFormat`

    @property
    @abc.abstractmethod
    def outputs(self) -> tuple[str, ...]:
        """A name for each logit."""

    @abc.abstractmethod
    def targets(self, rows: Sequence[Row]) -> np.ndarray: ...

    @abc.abstractmethod
    def answers(self, logits: np.ndarray) -> list[Row]: ...

    # Settings.

    @classmethod
    def starting_models(cls, rows: Sequence[Row], has_accelerator: bool) -> dict[str, str]:
        needs_larger = any(row.get("text_pair") for row in rows) or (len(rows) >= _MANY_ROWS and has_accelerator)
        return starting_models.GENERAL if needs_larger else starting_models.FOR_SINGLE_TEXTS

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        given, config = setup.settings, setup.checkpoint.require_config()
        reads_layers = given.get("layers") or given.get("mix_layers")
        if setup.checkpoint.settings.get("mean_pooling") and not reads_layers:
            setup = setup.with_defaults(mean_pooling=True)
        if config.is_causal and not reads_layers and not given.get("freeze_encoder"):
            setup = setup.with_defaults(language_model_weight=_LANGUAGE_MODEL_WEIGHT)
        elif given.get("language_model_weight"):
            raise InputError(
                "--language_model_weight is for fine-tuning the whole of a causal (left-to-right) model. Drop it."
            )
        task = super().for_training(setup.with_settings(pairs=any(r.get("text_pair") is not None for r in setup.rows)))
        assert isinstance(task, WholeTextTask)
        task._check_fits(config)
        return task

    def _check_fits(self, config: BertConfig) -> None:
        if self.mean_pooling and self.reads_layers:
            raise InputError("--mean_pooling feeds the pooler, which --layers and --mix_layers bypass. Drop either.")
        if self.mean_pooling and not config.allows_mean_pooling:
            raise InputError(
                "transformers could not run --mean_pooling on this architecture. Drop it, or give --layers=-1 for a "
                "mean-pooled head that only bert-tf and its exports run."
            )
        if self.windows and (self.knowledge_file or config.is_causal):
            raise InputError("--long_text=windows takes neither --knowledge_file nor a left-to-right model. Drop it.")

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        plain, config = self.replace(long_text="cut", knowledge_file=None), setup.checkpoint.require_config()
        choices, lengths = HeadTask.auto_settings(plain, setup), uncut_lengths(plain, setup)
        truncated = np.maximum(lengths - choices["max_seq_length"], 0)
        may_choose = "long_text" not in setup.settings and not config.is_causal and not self.knowledge_file
        if self.windows or (may_choose and truncated.sum() > _MOST_TRUNCATED * lengths.sum()):
            choices |= {"long_text": "windows", "max_seq_length": min(_WINDOW, config.max_position_embeddings)}
        return choices

    @property
    def linear_problem(self) -> LinearProblem:
        vector: str | None = "mean_pooler" if self.mean_pooling else "pooler"
        if self.reads_layers:
            vector = "mean" if self.layers == (-1,) and not self.mix_layers else None
        return LinearProblem(self.link, vector, self.outputs, self.targets, self._probe_sequences)

    def _probe_sequences(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> tuple[Examples, np.ndarray]:
        if not self.windows:
            return encode_texts(rows, tokenizer, self.max_seq_length, self.pairs), np.arange(len(rows))
        windows = self.windows.split(text_ids(rows, tokenizer, self.pairs), tokenizer)
        return windows, rows_of(windows)

    # From rows to answers.

    @property
    def row_format(self) -> RowFormat:
        fields = ("text", "text_pair") if self.pairs else ("text",)
        return RowFormat(fields, may_pair=self.pairs is None, columns=self.columns, label_fields=self.label_fields)

    @property
    def windows(self) -> Windows | None:
        # Calibration divides each window's logits by the temperature. With this sharpness, the pooled ones follow.
        sharpness = 0.0 if self.link == "identity" else self.temperature
        return Windows(self.max_seq_length, len(self.outputs), sharpness) if self.long_text == "windows" else None

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        if self.windows:
            return self.windows.sections(text_ids(rows, tokenizer, self.pairs, first_number), tokenizer)
        return add_facts(encode_texts(rows, tokenizer, self.max_seq_length, self.pairs, first_number), self, tokenizer)

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        if not self.windows:
            return self.featurize(rows, tokenizer).with_fields(targets=self.targets(rows))
        documents, targets = text_ids(rows, tokenizer, self.pairs), self.targets(rows)
        sections = self.windows.sections(documents, tokenizer, targets if training and self.link == "softmax" else None)
        return sections.with_fields(targets=targets[rows_of(sections)])

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        return self.windows.by_section(examples, outputs) if self.windows else outputs

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        if self.windows:
            examples, predictions = self.windows.by_row(examples, predictions)
        return with_cuts_marked(self._row_answers(predictions), examples.metadata)

    def _row_answers(self, predictions: Arrays) -> list[Row]:
        return self.answers(predictions["logits"].astype(float))

    # Saving and loading.

    @property
    def standard_head(self) -> StandardHead | None:
        return (
            None if self.reads_layers or self.knowledge_file else StandardHead(_HEAD, self.outputs, self.problem_type)
        )

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"task": f"{self.name}+windows"} if self.windows else {"long_text": None})

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        head = StandardHead(_HEAD, problem_type=cls.problem_type)
        return super().from_checkpoint(checkpoint) or from_imported_head(cls, checkpoint, head)

    def keeps_heads(self, checkpoint: Checkpoint) -> bool:
        """A classifier that was trained on another vector, such as a cross-encoder's modules give, is of no use."""
        stored = checkpoint.settings
        reads_same_vector = self.mean_pooling == stored.get("mean_pooling", False) and not stored.get("head_pooling")
        return reads_same_vector and super().keeps_heads(checkpoint)
