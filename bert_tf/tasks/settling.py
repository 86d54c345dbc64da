"""Settles a fine-tuning run's task, from the options that were given, the data and the model."""

from collections.abc import Sequence
from typing import cast

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.errors import InputError
from bert_tf.options import Option
from bert_tf.progress import log
from bert_tf.tasks import facts
from bert_tf.tasks.base import Settings, SupervisedTask
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import task_of


def all_options(kind: type[SupervisedTask]) -> dict[str, Option]:
    """Its own, and those of the wrappers that it takes."""
    return {name: option for owner in (kind, *kind.wrappers) for name, option in owner.options().items()}


def new_task(
    kind: type[SupervisedTask], given: Settings, start: Checkpoint, train: Sequence[Row], dev: Sequence[Row]
) -> SupervisedTask:
    config, own = start.require_config(), dict(given)
    wrapped = {wrapper: own.pop(name, None) for wrapper in kind.wrappers for name in wrapper.options()}
    if config.is_recurrent and not own.get("layers") and "mix_layers" not in own:  # as ELMo is meant to be used
        own = {"freeze_encoder": True, "mix_layers": True} | own
        frozen = "it stays frozen and " if own["freeze_encoder"] else ""
        log.info(f"The model is recurrent, so {frozen}the head reads a learned mix of its layers.")

    task = kind.from_rows(train, dev, **own).for_model(config, start.require_tokenizer())
    for wrapper, value in wrapped.items():
        task = wrapper.around(task, config, value)
    facts.warn_if_dropped(start, task)
    return task


def trained_task(kind: type[SupervisedTask], given: Settings, start: Checkpoint, dev: Sequence[Row]) -> SupervisedTask:
    """For a run that only scores and answers."""
    task = cast(SupervisedTask, task_of(start))
    if task.name != kind.name:
        raise InputError(
            f"{start.name} was not trained for {kind.name.replace('_', ' ')}, so its answers would be random. "
            "Add --do_train and --train_file, or name another model."
        )
    fixed = [name for name, option in all_options(kind).items() if option.fixed_for == "model"]
    for name in (name for name in fixed if name in given):
        if (given[name] or None) != ((own := getattr(task, name, None)) or None):  # off, however it is written
            raise InputError(
                f"--{name} is {given[name]}, but the model was trained with {own}. Drop it, or train anew."
            )
    free = {name: value for name, value in given.items() if name not in fixed}
    return task.replace(**task.evaluation_settings(free, dev, start.settings))
