"""How to train. Each field has a flag of the same name."""

import dataclasses
import math
from typing import Any

from bert_tf.errors import InputError

OPTIMIZERS = ("adamw", "bert_adam", "lamb")
_MAY_BE_ZERO = ("num_warmup_steps", "warmup_proportion", "weight_decay", "dropout", "seed", "unfreeze_steps")
_HIGHEST = {"warmup_proportion": 1, "layer_rate_decay": 1, "dropout": 0.99, "seed": 2**31 - 1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    # The length, in steps or else in epochs; the warm-up, in steps or else as a share of the length.
    num_train_steps: int | None = None
    num_train_epochs: float = 3.0
    num_warmup_steps: int | None = None
    warmup_proportion: float = 0.1

    train_batch_size: int = 32
    learning_rate: float = 5e-5
    optimizer: str = "adamw"
    weight_decay: float = 0.01
    dropout: float | None = None  # by default, the config's
    seed: int = 12345
    layer_rate_decay: float = 1.0  # each layer's rate is this much of the rate of the one above
    unfreeze_steps: int = 0  # the heads start alone, and one more layer joins them after each such stretch

    # These change time and memory, but not what is learned, so a resumed run may have others.
    gradient_accumulation_steps: int = 1
    recompute: bool = False
    save_checkpoints_steps: int = 1000
    iterations_per_loop: int = 1000
    eval_steps: int | None = None

    # With any of these, the result is the model that scored best, not the last one.
    keep_best: bool = False
    best_metric: str | None = None
    early_stopping_patience: int | None = None

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if type(value) in (int, float):
                _check_range(name, value)
        if self.optimizer not in OPTIMIZERS:
            raise InputError(f"--optimizer is {self.optimizer!r}. It must be one of {', '.join(OPTIMIZERS)}.")
        if self.gradient_accumulation_steps > self.train_batch_size:
            raise InputError(
                f"--gradient_accumulation_steps={self.gradient_accumulation_steps} splits a batch of only "
                f"{self.train_batch_size} examples. --train_batch_size counts the whole update: raise it."
            )

    @property
    def chooses_best(self) -> bool:
        return bool(self.keep_best or self.best_metric or self.early_stopping_patience)

    def steps(self, num_examples: int | None) -> tuple[int, int]:
        """The total and the warm-up, rounded down as in the original."""
        total = self.num_train_steps or max(1, int((num_examples or 0) / self.train_batch_size * self.num_train_epochs))
        return total, int(total * self.warmup_proportion) if self.num_warmup_steps is None else self.num_warmup_steps

    def lasting(self) -> dict[str, Any]:
        """Those that must stay the same for the whole of a run."""
        warmup = "warmup_proportion" if self.num_warmup_steps is None else "num_warmup_steps"
        names = (warmup, "train_batch_size", "learning_rate", "optimizer", "weight_decay", "seed", "best_metric")
        return {name: getattr(self, name) for name in (*names, "layer_rate_decay", "unfreeze_steps")}


def _check_range(name: str, value: float) -> None:
    may_be_zero = name in _MAY_BE_ZERO
    if not (math.isfinite(value) and 0 <= value <= _HIGHEST.get(name, value) and (value or may_be_zero)):
        highest = f" and at most {_HIGHEST[name]}" if name in _HIGHEST else ""
        raise InputError(f"--{name} is {value}. It must be {'at least' if may_be_zero else 'above'} 0{highest}.")
