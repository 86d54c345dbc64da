"""Layers a run's settings: first the defaults, then what `--auto` chooses, and last the flags that the user gave."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from bert_tf import log
from bert_tf.training.options import TrainingOptions
from bert_tf.training.run_folder import RunFolder

Choices = dict[str, Any]  # values by the name of their flag
OptionsT = TypeVar("OptionsT", bound=TrainingOptions)


def not_given(options: TrainingOptions, choices: Mapping[str, Any]) -> Choices:
    overridden = options.given | ({"num_train_epochs"} if "num_train_steps" in options.given else set())
    return {name: value for name, value in choices.items() if name not in overridden}


def apply_choices(
    options: OptionsT, choices: Mapping[str, Any], run: RunFolder, chooser: str = "--auto"
) -> tuple[OptionsT, Choices]:
    """Records the choices in the run, so that resuming does not choose again, and logs those that take effect.

    Returns the options with those choices applied, and the choices that are not fields of `options`.
    """
    run.choices |= choices
    if effective := not_given(options, choices):
        log.info(f"{chooser} chose {as_flags(effective)}")
    fields = {name: effective.pop(name) for name in options.options() if name in effective}
    return dataclasses.replace(options, **fields), effective


def as_flags(choices: Mapping[str, Any]) -> str:
    def flag(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return f"--{name}" if value else f"--no{name}"
        return f"--{name}={','.join(map(str, value)) if isinstance(value, tuple | list) else value}"

    return " ".join(flag(name, value) for name, value in choices.items())
