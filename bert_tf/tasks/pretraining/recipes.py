"""Ways to pretrain, as changes to BERT's records, masks, shape, objective and training. `--recipe` names one."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

from bert_tf import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.modernbert_config import ModernBertConfig
from bert_tf.tasks.language_model.task import LanguageModel
from bert_tf.tasks.pretraining.task import Pretraining

_ALBERT_EMBEDDING_SIZE = 128
SINGLE_TOKENS = (1,)  # the `spans` of a recipe that masks tokens one by one

Pairs = Literal["next", "order"] | None  # next-sentence prediction, sentence-order prediction, or single segments


@dataclass(frozen=True)
class Recipe:
    name: str
    pairs: Pairs = None
    also_reads: tuple[Pairs, ...] = ()  # the other kinds of record that it can train on
    joins_documents: bool = False  # a record runs on from one document into the next
    spans: tuple[float, ...] = ()  # for dynamic masking: the odds of a span of 1, 2, 3... words
    span_boundary: bool = False  # SpanBERT's second objective
    context: str = "bidirectional"
    architecture: Literal["bert", "albert", "modernbert"] = "bert"  # of a new model
    sets_hyperparameters: bool = False  # it masks more, and gets the schedule of --auto even with --noauto

    @property
    def uses_stored_masks(self) -> bool:
        return self.context == "bidirectional" and not self.masks_dynamically

    @property
    def masks_dynamically(self) -> bool:
        return bool(self.spans)

    def task(self, length: int, pairs: bool) -> Pretraining | LanguageModel:
        if self.context == "bidirectional":
            return Pretraining(max_seq_length=length, next_sentence=pairs, span_boundary=self.span_boundary)
        return LanguageModel(max_seq_length=length, both_ways=self.context == "recurrent")

    def adapt_config(self, config: BertConfig) -> BertConfig:
        changes: dict[str, Any] = {"context": self.context}
        if self.architecture == "albert":
            size = config.embedding_size or min(_ALBERT_EMBEDDING_SIZE, config.hidden_size // 2)
            changes |= {"share_blocks": True, "embedding_size": size}
        if self.context == "recurrent":
            changes |= {"embedding_size": config.hidden_size // 2}
        if self.architecture == "modernbert" and config.is_plain:
            config = ModernBertConfig.like(config)
        return replace(config, **changes)

    def check(self, config: BertConfig, model_name: str) -> None:
        advice = "Choose another recipe, or start a new model with --model_size."
        if self.architecture == "modernbert" and not isinstance(config, ModernBertConfig):
            raise InputError(f"{model_name} is not a ModernBERT. {advice}")
        if config.context != self.context:
            raise InputError(
                f"{model_name} is a {config.context} model, but --recipe={self.name} trains a {self.context} one. "
                + advice
            )


# Liu et al. 2019. ModernBERT (Warner et al. 2024) has the same records and objective.
_ROBERTA = Recipe("roberta", joins_documents=True, spans=SINGLE_TOKENS)
RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("bert", pairs="next", also_reads=(None,)),
        Recipe("fast", pairs="next", also_reads=(None,), spans=SINGLE_TOKENS, sets_hyperparameters=True),
        replace(
            _ROBERTA,
            name="modernbert",
            also_reads=("next", "order"),
            architecture="modernbert",
            sets_hyperparameters=True,
        ),
        _ROBERTA,
        Recipe("albert", pairs="order", spans=(1, 1 / 2, 1 / 3), architecture="albert"),  # Lan et al. 2020
        Recipe("spanbert", spans=tuple(0.8**n for n in range(10)), span_boundary=True),  # Joshi et al. 2020
        Recipe("gpt", context="left_to_right"),  # Radford et al. 2018
        Recipe("elmo", context="recurrent"),  # Peters et al. 2018
    )
}


def for_records(name: str | None, made_for: Collection[str], has_pairs: bool) -> Recipe:
    """Returns the named recipe, or else the one that the records were made for. It must suit the records."""
    if unknown := {name or "bert", *made_for} - RECIPES.keys():
        raise InputError(f"This release does not know the recipe {unknown.pop()!r}. Upgrade bert-tf.")
    origin = f"The records were made for {' and '.join(sorted(made_for))}"
    if len(made_for) > 1 and not name:
        raise InputError(f"{origin}. Choose one with --recipe.")
    recipe = RECIPES[name or min(made_for)]
    pairs = {RECIPES[other].pairs for other in made_for} if has_pairs else {None}
    if not pairs <= {recipe.pairs, *recipe.also_reads}:
        raise InputError(f"{origin}, and do not suit --recipe={recipe.name}. Prepare them with --recipe={recipe.name}.")
    return recipe
