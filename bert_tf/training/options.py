"""The options of training. Each is both a flag and a keyword argument."""

import dataclasses
import functools
import re

from bert_tf import InputError
from bert_tf.options import Options, option

OPTIMIZERS = ("adamw", "bert_adam", "lamb", "muon", "scaled_muon")
# Only `classify` has the flags of these options.
CLASSIFY_OPTIONS = ("refit_head", "use_label_names", "self_training", "num_to_label")
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_free = functools.partial(option, fixed_for=None)  # a resumed run may change it


class TrainingOptions(Options):
    auto: bool = _free(
        True, "Choose every setting that is not given from the model and the data. --noauto uses the defaults shown."
    )
    num_train_steps: int | None = _free(None, "Total updates. Raise it to continue a finished run.", at_least=1)
    num_train_epochs: float = _free(3.0, "Passes over the data, unless --num_train_steps is given.", above=0)
    time_limit: str | None = _free(None, "End by then, as in 90s, 10m or 2h. The steps are chosen to fit.")
    num_warmup_steps: int | None = option(None, "Warm-up steps. Overrides --warmup_proportion.", at_least=0)
    warmup_proportion: float = option(0.1, "The fraction of all steps spent on warm-up.", at_least=0, at_most=1)
    decay_proportion: float = option(1.0, "The final fraction of steps in which the rate decays.", above=0, at_most=1)
    earlier_plans: tuple[str, ...] = option(
        (), "Repeats a --time_limit run. Each STEP:TOTAL says that until STEP, the schedule aimed at TOTAL steps."
    )

    train_batch_size: int = option(32, "Examples in an update, over all replicas and accumulation steps.", at_least=1)
    learning_rate: float = option(5e-5, "The peak learning rate, reached at the end of warm-up.", above=0)
    optimizer: str = option("adamw", "The optimizer. bert_adam is exactly google-research/bert's.", choices=OPTIMIZERS)
    weight_decay: float = option(0.01, "Decoupled weight decay, on all weights but norms and biases.", at_least=0)
    seed: int = option(12345, "Seeds new weights, the data order and dropout.", at_least=0, at_most=2**31 - 1)
    layer_rate_decay: float = option(1.0, "A layer's learning rate relative to the one above.", above=0, at_most=1)
    unfreeze_steps: int = option(0, "If N > 0, train the heads first and unfreeze a layer every N steps.", at_least=0)
    freeze_layers: int = option(0, "If N > 0, do not train the embeddings and the first N layers.", at_least=0)

    # These two change the model's config, which a resumed run checks instead.
    dropout: float | None = _free(None, "Overrides hidden and attention dropout.", at_least=0, at_most=0.99)
    num_layers: int | None = _free(None, "Keep only the first N layers of --init_checkpoint.", at_least=1)

    # These change time and memory, but not what is learned.
    gradient_accumulation_steps: int = _free(1, "Split each update into this many parts, to save memory.", at_least=1)
    recompute: bool = _free(False, "Gradient checkpointing: save memory by rerunning layers in the backward pass.")
    save_checkpoints_steps: int = _free(1000, "Steps between checkpoints.", at_least=1)
    iterations_per_loop: int = _free(1000, "The most steps in one call of the compiled loop.", at_least=1)
    eval_batch_size: int = _free(32, "Examples in an evaluation step.", at_least=1)
    eval_steps: int | None = _free(None, "Steps between evaluations (default: each epoch or checkpoint).", at_least=1)

    # With any of these, the result is the model that scored best, not the last one.
    keep_best: bool = _free(False, "Keep the model that evaluates best, not the last one.")
    best_metric: str | None = option(None, "The metric for --keep_best, such as eval_loss. By default, the task's.")
    early_stopping_patience: int | None = _free(None, "Stop after this many evaluations with no new best.", at_least=1)

    overwrite: bool = _free(False, "Delete the run in --output_dir and start again.")

    given: frozenset[str] = dataclasses.field(default=frozenset(), metadata={"fixed_for": None})  # the user set these
    # Set for a google-research/bert command line, which keeps an overlong warm-up, and float32 on a CPU.
    is_originals_line: bool = dataclasses.field(default=False, metadata={"fixed_for": None})

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.time_limit_seconds, self.plans  # which raise if their text is wrong
        if self.gradient_accumulation_steps > self.train_batch_size:
            raise InputError(
                f"--gradient_accumulation_steps={self.gradient_accumulation_steps} splits a batch of only "
                f"{self.train_batch_size} examples. --train_batch_size counts the whole update: raise it."
            )

    @property
    def time_limit_seconds(self) -> float | None:
        if self.time_limit is None:
            return None
        text = str(self.time_limit).lower().replace(" ", "")
        parts = re.findall(r"(\d*\.?\d+)([hms])", text)
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
        if not seconds or "".join(map("".join, parts)) != text:
            raise InputError(f"--time_limit is {self.time_limit!r}. Give a time with its unit: 90s, 10m, 2h or 1h30m.")
        return seconds

    @property
    def plans(self) -> tuple[tuple[int, int], ...]:
        """`earlier_plans`, as numbers."""
        found = [re.fullmatch(r"(\d+):(\d+)", str(plan)) for plan in self.earlier_plans]
        plans = tuple((int(match[1]), int(match[2])) for match in found if match and int(match[1]) < int(match[2]))
        if len(plans) < len(found) or list(plans) != sorted(plans):
            raise InputError("--earlier_plans must list STEP:TOTAL in order, as a run with --time_limit logs them.")
        return plans

    @property
    def chooses_best(self) -> bool:
        return bool(self.keep_best or self.best_metric or self.early_stopping_patience)

    @property
    def loss_factors(self) -> dict[str, float]:
        """The weight in the objective of each named loss whose weight is not 1."""
        return {}

    def steps(self, num_examples: int | None) -> tuple[int, int]:
        """Returns the total and the warm-up steps, rounded down as in google-research/bert."""
        total = self.num_train_steps or max(1, int((num_examples or 0) / self.train_batch_size * self.num_train_epochs))
        first_total = self.plans[0][1] if self.plans else total
        return total, int(
            first_total * self.warmup_proportion
        ) if self.num_warmup_steps is None else self.num_warmup_steps


class FineTuningOptions(TrainingOptions):
    dev_fraction: float | None = _free(
        None, "With no dev file, hold out this share of the rows.", at_least=0, at_most=0.9
    )
    retrain: bool = _free(False, "After evaluating on the --dev_fraction rows, train again on all rows.")
    refit_head: bool = option(False, "In place of --retrain, fit only the classifier again on all rows, in seconds.")
    group_by_length: bool = option(False, "Batch examples of similar length: less random, but faster on a CPU.")
    probe: bool = option(False, "Start a classifier's head from a linear probe on the frozen model's vectors.")
    calibrate: bool = _free(False, "Calibrate the probabilities by temperature scaling on the dev data.")
    use_label_names: bool = option(False, "Train on each class's name or description, as one more row of the class.")
    self_training: bool = option(False, "Guess the classes of the unlabelled texts, and train on the surest guesses.")
    num_to_label: int = _free(
        150, "How many of the unlabelled texts to list in to_label.csv.", at_least=0, at_most=5000
    )

    # The official metric, if the data is a public benchmark. --auto then tunes nothing on its dev set.
    benchmark_metric: str | None = dataclasses.field(default=None, metadata={"fixed_for": None})


class DistillationOptions(FineTuningOptions):
    augment: int | None = _free(None, "Augmented copies per text. By default, more for small data.", at_least=0)
