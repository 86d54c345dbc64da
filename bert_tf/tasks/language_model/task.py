"""Predicting each token from those before it, as GPT does, and for ELMo also from those after it."""

from collections.abc import Sequence
from typing import Any

from bert_tf import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.options import option
from bert_tf.tasks.base import SupervisedTask, Task
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.tasks.wrapper import Wrapper
from bert_tf.text.base import BaseTokenizer


class LanguageModel(Task):
    name = "language_model"
    main_metric = "loss"
    network_class = "bert_tf.tasks.language_model.network:LanguageModelNetwork"
    head_kind = "LMHeadModel"

    both_ways: bool = False  # for a recurrent model, whose states have a half for each direction

    def metrics(self, losses: dict[str, float], predictions: Arrays) -> dict[str, float]:
        return {"loss": sum(losses.values())} | {f"{name}_loss": loss for name, loss in losses.items()}

    @property
    def sample(self) -> Row | None:
        return None

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        raise InputError("A language model has no answers to give. Fine-tune it first, or take its vectors.")

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        raise NotImplementedError


class WithNextTokenLoss(Wrapper):
    """GPT goes on predicting the next token while it is fine-tuned."""

    setting = "language_model_weight"

    language_model_weight: float = option(
        0.5, "Of a left-to-right model's next-token loss; by default 0.5.", at_least=0, fixed_for="model", inferred=True
    )

    @classmethod
    def around(cls, task: SupervisedTask, config: BertConfig, given: float | None) -> SupervisedTask:
        can = config.is_causal and not task.reads_layers and not task.freeze_encoder
        if given and not can:
            raise InputError("language_model_weight must be above 0, and is for fine-tuning a left-to-right model.")
        if given is not None:
            return cls(task=task, language_model_weight=given).as_task()
        return cls(task=task).as_task() if can else task

    def network(self, encoder: Any) -> Any:
        from bert_tf.tasks.language_model.network import NextTokenLossNetwork  # here, since it loads Keras

        return NextTokenLossNetwork(self, encoder) if self.language_model_weight else self.task.network(encoder)
